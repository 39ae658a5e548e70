"""Methods that learn how to learn while they learn."""
