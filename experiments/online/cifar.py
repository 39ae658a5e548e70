"""ER-ACE beside ER, in one pass over CIFAR-10 with no boundaries."""

from collections.abc import Collection

from cljax import recipes
from cljax.recipes._stream import Streams
from experiments.common.records import Output, print_table
from experiments.common.runs import Settings
from experiments.online.seeds import metrics_by_seed, percent

# Caccia et al., Table 1, with 20 examples a class: the final and the anytime accuracy.
PAPER = {"er": (26.7, 45.2), "er-ace": (42.6, 58.0)}
PROTOCOL: Settings = {
    "model": "resnet18",
    "filters": 20,
    "boundaries": False,
    "active_classes": "all",
}
PROTOCOL |= {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 10, "epochs": 1}
PROTOCOL |= {"buffer_size": 200, "strength": 1.0, "eval_examples": 200}


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = PAPER,
    seeds: int = 1,
    every: int = 100,
) -> None:
    """The reduced ResNet-18 with a memory of 200, at the paper's rate. Nothing is tuned.

    The paper has --seeds 10 --every 10.
    """
    streams, table = Streams(data_dir), []
    for method in rows:
        config = recipes.configure(
            method, "split-cifar10", seeds=seeds, eval_every=every, **PROTOCOL
        )
        runs = metrics_by_seed(out.records(f"cifar/{method}"), config, streams)
        final, anytime = (percent(runs, f"{kind}_accuracy") for kind in ("average", "anytime"))
        paper = list(map(str, PAPER[method]))
        table.append(
            [f"`{method}`", final, paper[0], anytime, paper[1], percent(runs, "online_accuracy")]
        )
    print_table(["", "final", "paper", "anytime", "paper", "online"], table)
