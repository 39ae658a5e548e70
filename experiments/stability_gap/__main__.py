"""The stability gap and the learning rate, on MNIST rotated by 0°, 80° and 160°."""

from experiments.common import command
from experiments.stability_gap import methods, report, study
from experiments.stability_gap.whole import PAPER

PARTS: command.Parts = {
    "search": study.tune,
    "table": study.table,
    "rates": study.rates,
    "report": report.main,
    "methods": methods.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS, PAPER)
