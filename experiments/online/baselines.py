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
SEEDS = {"er": 10, "gdumb": 3, "si": 3, "gem": 3, "agem": 1}


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = CELLS,
    seeds: int | None = None,
) -> None:
    """Each at its whole size, with nothing tuned. By default the slower ones have fewer seeds."""
    streams, table = Streams(data_dir), []
    for method in rows:
        benchmark, scenario, theirs = CELLS[method]
        count = seeds or SEEDS[method]
        config = recipes.configure(method, benchmark, scenario, preset="avalanche", seeds=count)
        runs = metrics_by_seed(out.records(f"baselines/{method}"), config, streams)
        where = f"{benchmark}, {scenario.capitalize()}-IL"
        table.append(
            [f"`{method}`", where, str(count), percent(runs, "average_accuracy"), f"{theirs:.0f}"]
        )
    print_table(["", "stream", "seeds", "cljax", "Avalanche"], table)
