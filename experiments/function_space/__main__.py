"""Measuring and regularising networks in function space."""

from experiments.common import command
from experiments.function_space import sequential_mnist, trajectories, working_memory
from experiments.function_space.whole import PAPER

PARTS: command.Parts = {
    "trajectories": trajectories.main,
    "working-memory": working_memory.main,
    "lstm": sequential_mnist.train,
    "lstm-time": sequential_mnist.timing,
    "lstm-report": sequential_mnist.report,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS, PAPER)
