"""The preset `avalanche`, beside the figures that Avalanche publishes for it."""

from collections.abc import Collection

from cljax import recipes
from cljax.recipes._presets import PRESETS
from cljax.recipes._stream import Streams
from experiments.common.records import Output, print_table
from experiments.online.seeds import metrics_by_seed, percent

CELLS = {
    method: (*where, cell.mean)
    for where, cells in PRESETS["avalanche"].cells.items()
    for method, cell in cells.items()
}
SEEDS = {"er": 10, "agem": 10}  # and 3 for the others, which vary less


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = CELLS,
    seeds: int | None = None,
) -> None:
    """Each at its whole size, with nothing tuned."""
    streams, table = Streams(data_dir), []
    for method in rows:
        benchmark, scenario, theirs = CELLS[method]
        count = seeds or SEEDS.get(method, 3)
        config = recipes.configure(method, benchmark, scenario, preset="avalanche", seeds=count)
        runs = metrics_by_seed(out.records(f"baselines/{method}"), config, streams)
        where = f"{benchmark}, {scenario.capitalize()}-IL"
        table.append(
            [f"`{method}`", where, str(count), percent(runs, "average_accuracy"), f"{theirs:.0f}"]
        )
    print_table(["", "stream", "seeds", "cljax", "Avalanche"], table)
