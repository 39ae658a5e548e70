"""`cljax report`."""

import argparse
import logging
import shlex
from collections.abc import Iterator
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import locate
from cljax.cli._earlier import earlier
from cljax.report import _documents
from cljax.report._compare import compare
from cljax.report._latex import latex
from cljax.report._naming import ordered, renamed
from cljax.report._results import is_from_python, load
from cljax.report._tensorboard import remove_events, require_tensorboard, save_events


def report_command(args: argparse.Namespace) -> int:
    from cljax.report._figure_files import remove_figures
    from cljax.report._plot import save_figures

    if args.tensorboard:
        require_tensorboard()
    runs = _read(args.runs)
    unfinished = [name for name, run in runs.items() if not run["finished"]]
    if len(unfinished) == len(runs):
        raise InputError(f"No run has finished, not {unfinished[0]} either.")
    for name in unfinished:
        logging.getLogger("cljax").warning("%s has not finished, and is left out.", name)
    found = compare({name: run for name, run in runs.items() if run["finished"]})
    groups = ordered(renamed(found, args.name), args.order, found)

    (out := locate(args.out)).mkdir(parents=True, exist_ok=True)
    figures = [save_figures(g.runs, out, f"report-{i}-") for i, g in enumerate(groups, 1)]
    before = page.read_bytes() if (page := out / "report.md").exists() else b""
    shown = _documents.figures_in(before.decode("utf-8", "replace"))
    remove_figures(out, "report-*", [stem for own in figures for stem in own], shown)
    remove_events(out / "tensorboard")
    page.write_text(_documents.markdown(groups, figures, unfinished), "utf-8")
    (out / "report.tex").write_text(latex(groups), "utf-8")
    (out / "report.csv").write_text(_documents.spreadsheet(groups), "utf-8")
    print(f"{_documents.text(groups)}\n\nTables and figures: {out}")
    if args.tensorboard:
        save_events(groups, out / "tensorboard")
        print(f"To explore them: tensorboard --logdir {shlex.quote(str(out / 'tensorboard'))}")
    return 0


def _read(folders: list[str]) -> dict[str, dict[str, Any]]:
    """Results by their files' names, each once."""
    files: dict[epath.Path, epath.Path] = {}
    for given in map(locate, folders):
        if not (found := list(_results(given))):
            raise InputError(f"{given} holds no results.json.")
        files |= {file.resolve(): file for file in found}
    return {str(file): _upgraded(load(file)) for file in files.values()}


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
