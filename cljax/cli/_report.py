"""`cljax report`."""

import argparse
import logging
from collections.abc import Iterator
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import locate
from cljax.cli._earlier import earlier
from cljax.report import _documents
from cljax.report._compare import compare
from cljax.report._results import is_from_python, load


def report_command(args: argparse.Namespace) -> int:
    from cljax.report._plot import (
        by_stage,
        save_curves,
        save_losses,
        save_matrices,
        save_plot,
        save_stages,
    )

    files: dict[epath.Path, epath.Path] = {}
    for given in map(locate, args.runs):
        if not (found := list(_results(given))):
            raise InputError(f"{given} holds no results.json.")
        files |= {file.resolve(): file for file in found}
    runs = {str(file): _upgraded(load(file)) for file in files.values()}
    unfinished = [name for name, run in runs.items() if not run["finished"]]
    if len(unfinished) == len(runs):
        raise InputError(f"No run has finished, not {unfinished[0]} either.")
    for name in unfinished:
        logging.getLogger("cljax").warning("%s has not finished, and is left out.", name)
    groups = compare({name: run for name, run in runs.items() if run["finished"]})

    out, figures = locate(args.out), []
    out.mkdir(parents=True, exist_ok=True)
    for i, group in enumerate(groups, 1):
        watched = {label: run for label, run in group.runs.items() if run["curves"]}
        plots = {"accuracy": (save_plot, group.runs), "matrix": (save_matrices, group.runs)}
        plots |= {"curves": (save_curves, watched)} if watched else {}
        if all("loss" in run for run in group.runs.values()):
            plots["loss"] = save_losses, group.runs
        if any(map(by_stage, group.runs.values())):
            plots["stages"] = save_stages, group.runs
        figures.append([f"report-{i}-{name}.png" for name in plots])
        for name, (save, shown) in zip(figures[-1], plots.values(), strict=True):
            save(shown, out / name)
    (out / "report.md").write_text(_documents.markdown(groups, figures, unfinished), "utf-8")
    (out / "report.tex").write_text(_documents.latex(groups), "utf-8")
    (out / "report.csv").write_text(_documents.spreadsheet(groups), "utf-8")
    print(f"{_documents.text(groups)}\n\nTables and figures: {out}")
    return 0


def _upgraded(results: dict[str, Any]) -> dict[str, Any]:
    """So that a setting which one run predates does not seem to set it apart."""
    if is_from_python(results):
        return results
    return results | {"config": earlier(results["config"], None, None).config}


def _results(path: epath.Path) -> Iterator[epath.Path]:
    if not path.is_dir():
        yield from [path] if path.exists() else []
        return
    for entry in sorted(path.iterdir()):
        inside = entry.is_dir() and not (entry / "run.json").exists()  # not a checkpoint
        yield from _results(entry) if inside or entry.name == "results.json" else ()
