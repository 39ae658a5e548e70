"""Training with no mechanism, between whose results every other method's should lie."""

from cljax.methods import Entry

ENTRIES = [
    Entry("sgd", "plain training on each task in turn: the lower bound"),
    Entry(
        "joint",
        "all tasks at once: the upper bound",
        defaults={"schedule": "joint"},
        fixed=("schedule",),
    ),
]
