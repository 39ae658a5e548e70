"""Runs all of a paper's parts at one size, and ends with our results beside the paper's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common.records import Output

SIZES = {
    "quick": "minutes on a CPU, to see that it all runs; its figures say little",
    "documented": "the manual's, whose results are stored, so that it only prints them",
    "full": "the paper's, for an accelerator",
}


class Paper(NamedTuple):
    """What a folder's command does when no part is named."""

    sizes: Mapping[str, Sequence[Callable[..., Any]]]  # parts, with their flags bound
    conclude: Callable[[Output], None]  # prints the stored results beside the paper's
    figures: Sequence[str] = ()

    def run(self, out: Output, size: str, data_dir: str | None) -> None:
        for part in self.sizes[size]:
            reads = "data_dir" in inspect.signature(part).parameters
            part(out, **{"data_dir": data_dir} if reads else {})
            print(flush=True)
        print(f"Ours, at the {size} size, beside the paper's:\n")
        self.conclude(out)
        drawn = [str(file) for file in map(out.figure_file, self.figures) if file.exists()]
        print(f"\nResults: {out.results}", *(f"Figure: {file}" for file in drawn), sep="\n")
