"""Results files, tables and plots, for the command. Nothing here is public."""
