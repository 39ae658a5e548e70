"""Methods that hold old weights or old outputs still."""
