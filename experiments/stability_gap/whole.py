"""The poster on the stability gap at three sizes."""

from functools import partial
from pathlib import Path

from experiments.common.paper import Paper
from experiments.common.records import Output
from experiments.stability_gap import methods, report, study


def adopt_the_stored_search(out: Output) -> None:
    for family, points in Output(Path(__file__).parent / "results").records("search").items():
        out.records("search").save(family, points)


PAPER = Paper(
    {
        "quick": [
            adopt_the_stored_search,
            partial(study.table, seeds=1, examples=256, every=25, rows=tuple(report.POSTER)),
            report.table,
        ],
        "documented": [study.tune, study.table, study.rates, methods.main, report.main],
        "full": [
            study.tune,
            partial(study.table, seeds=20, examples=2048, every=1),
            partial(study.rates, seeds=20, examples=2048, every=1),
            partial(methods.main, width=400, seeds=20),
            report.main,
        ],
    },
    report.beside_the_poster,
    ["gap-curves", "gap-rates", "gap-methods"],
)
