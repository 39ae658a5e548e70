"""The search behind each method's default settings."""

from experiments.common import command
from experiments.defaults import tune

PARTS: command.Parts = {
    "tune": tune.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
