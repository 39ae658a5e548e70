"""Prototype-augmented hypernetworks on Split-CIFAR100."""

from experiments.common import command
from experiments.pah import ablations, cures, study, table
from experiments.pah.whole import PAPER

PARTS: command.Parts = {
    "study": study.main,
    "ablations": ablations.main,
    "cures": cures.main,
    "table": table.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS, PAPER)
