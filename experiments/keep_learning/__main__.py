"""A model that keeps learning: five updates beside one run, and Electricity beside River."""

from experiments.common import command
from experiments.keep_learning import electricity, updates

PARTS: command.Parts = {"updates": updates.main, "electricity": electricity.main}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
