"""The search behind each method's default settings, and their test."""

from experiments.common import command
from experiments.defaults import check, tune

PARTS: command.Parts = {
    "tune": tune.main,
    "check": check.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
