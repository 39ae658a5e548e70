"""Streams without boundaries: Avalanche's baselines, one-pass CIFAR-10, and loss of plasticity."""

from experiments.common import command
from experiments.online import baselines, cifar, plasticity

PARTS: command.Parts = {
    "baselines": baselines.main,
    "cifar": cifar.main,
    "plasticity": plasticity.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
