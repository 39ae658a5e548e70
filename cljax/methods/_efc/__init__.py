"""Equilibrium Fisher Control."""
