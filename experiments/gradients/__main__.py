"""Gradients through whole runs."""

from experiments.common import command
from experiments.gradients import hypergradient

PARTS: command.Parts = {
    "tune": hypergradient.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
