"""Writes all of a report's files, from the results that some folders hold."""

import logging
from collections.abc import Sequence
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import locate
from cljax._store.loading import find_results, load_results
from cljax.report import _documents
from cljax.report._compare import compare
from cljax.report._latex import latex
from cljax.report._naming import ordered, renamed
from cljax.report._tensorboard import remove_events, require_tensorboard, save_events


def write_report(
    folders: Sequence[str],
    out: epath.Path,
    names: Sequence[Sequence[str]],
    order: Sequence[str],
    tensorboard: bool,
) -> str:
    """Gives the tables as text. `names` and `order` are as in `renamed` and `ordered`."""
    from cljax.report._figure_files import remove_figures
    from cljax.report._plot import save_figures

    if tensorboard:
        require_tensorboard()
    runs = _read(folders)
    unfinished = [name for name, run in runs.items() if not run["finished"]]
    if len(unfinished) == len(runs):
        raise InputError(f"No run has finished, not {unfinished[0]} either.")
    for name in unfinished:
        logging.getLogger("cljax").warning("%s has not finished, and is left out.", name)
    found = compare({name: run for name, run in runs.items() if run["finished"]})
    groups = ordered(renamed(found, names), order, found)

    out.mkdir(parents=True, exist_ok=True)
    figures = [save_figures(g.runs, out, f"report-{i}-") for i, g in enumerate(groups, 1)]
    before = page.read_bytes() if (page := out / "report.md").exists() else b""
    shown = _documents.figures_in(before.decode("utf-8", "replace"))
    remove_figures(out, "report-*", [stem for own in figures for stem in own], shown)
    remove_events(out / "tensorboard")
    page.write_text(_documents.markdown(groups, figures, unfinished), "utf-8")
    (out / "report.tex").write_text(latex(groups), "utf-8")
    (out / "report.csv").write_text(_documents.spreadsheet(groups), "utf-8")
    if tensorboard:
        save_events(groups, out / "tensorboard")
    return _documents.text(groups)


def _read(folders: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Reads results by their files' names, each once."""
    files: dict[epath.Path, epath.Path] = {}
    for given in map(locate, folders):
        if not (found := list(find_results(given))):
            raise InputError(f"{given} holds no results.json.")
        files |= {file.resolve(): file for file in found}
    return {str(file): load_results(file) for file in files.values()}
