"""Spreads work over devices and processes."""
