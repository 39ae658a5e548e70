"""Carries a command's requests out: builds and checks each run, trains it, and stores it."""
