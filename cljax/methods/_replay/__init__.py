"""Methods that train on stored examples."""
