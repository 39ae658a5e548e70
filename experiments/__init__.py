"""The scripts and results behind the manual's figures: `python -m experiments.FOLDER --help`."""
