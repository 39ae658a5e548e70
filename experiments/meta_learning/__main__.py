"""Learning to learn continually."""

from experiments.common import command
from experiments.meta_learning import efc, estimators, la_maml

PARTS: command.Parts = {
    "estimators": estimators.main,
    "la-maml": la_maml.main,
    "efc": efc.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
