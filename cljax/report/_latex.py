"""A comparison as LaTeX tables that can go into a paper as they are."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cljax._spelling import GREEK, one_line
from cljax.report._compare import Group
from cljax.report._documents import scores_of, table_notes, table_rows
from cljax.report._results import Run

_HIGHER_IS_BETTER = ["accuracy", "pooled", "incremental", "learning", "online", "anytime"]
_HIGHER_IS_BETTER += ["backward", "forward", "R²"]  # in all other columns, lower is
_SPELLED = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "²": "$^2$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    **{special: f"\\{special}" for special in "&%$#_{}"},
}
# pdfLaTeX has Greek only as mathematics, and names such as "EWC, λ = 100" are common.
_SPELLED |= {letter: f"$\\{name}$" for letter, name in GREEK.items()}


def latex(groups: Sequence[Group]) -> str:
    tables = (_table(group, f"tab:report-{i}") for i, group in enumerate(groups, 1))
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *tables]) + "\n"


def _table(group: Group, label: str) -> str:
    columns = {title: list(cells) for title, *cells in zip(*table_rows(group), strict=True)}
    seeds = columns.pop("seeds")[0] if len(set(columns["seeds"])) == 1 else "the"
    units, *notes = table_notes(group, f"{seeds} seeds")
    units = "Percent, from one seed." if seeds == "1" else units
    means = _means(group, columns)
    for title in _idle_columns(means):
        del columns[title], means[title]
    best = _best_cells(means, group)
    legend = " The best of each column is bold." if best else ""
    if best and not all(map(_competes, group.runs.values())):
        legend += " Joint training and starred rows do not compete."

    def cell(title: str, row: int) -> str:
        text = columns[title][row]
        text = _escaped(text if title == "run" else re.sub(r"^-(?=\d)", "−", text))
        # Plain braces keep a row that starts with [ or * from being read as part of \\.
        return rf"\textbf{{\boldmath {text}}}" if (title, row) in best else f"{{{text}}}"

    body = (" & ".join(cell(title, row) for title in columns) for row in range(len(group.runs)))
    kind = "table*" if len(columns) > 4 else "table"  # more would not fit one of two columns
    lines = [rf"\begin{{{kind}}}", r"\centering\small"]
    lines += [
        rf"\caption{{{_escaped(f'{group.heading}. {units}{legend}')}}}",
        rf"\label{{{label}}}\smallskip",
    ]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}", r"\toprule"]
    lines += [" & ".join(map(_escaped, columns)) + r" \\", r"\midrule"]
    lines += [*(row + r" \\" for row in body), r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines.append(rf"\par\smallskip\raggedright\footnotesize {_escaped(' '.join(notes))}")
    return "\n".join([*lines, rf"\end{{{kind}}}"])


def _means(group: Group, titles: Iterable[str]) -> dict[str, np.ndarray]:
    """Gives those of the columns that hold scores. A run that lacks one has NaN."""
    rows = [scores_of(run) for run in group.runs.values()]
    return {
        title: np.array([row[title].mean if title in row else np.nan for row in rows])
        for title in titles
        if any(title in row for row in rows)
    }


def _idle_columns(means: dict[str, np.ndarray]) -> list[str]:
    """Forward transfer is 0 in Class-IL, and backward transfer is often forgetting, negated."""
    idle = []
    if "forward" in means and not np.nan_to_num(means["forward"]).any():
        idle.append("forward")
    both = "backward" in means and "forgetting" in means
    if both and np.array_equal(means["backward"], -means["forgetting"], equal_nan=True):
        idle.append("backward")
    return idle


def _competes(run: Run) -> bool:
    """Joint training is a bound and no rival, and a marked figure may mean nothing."""
    is_joint = len(run["schedule"]) == 1 and len(run["schedule"][0]) > 1
    return not is_joint and not run["warnings"]


def _best_cells(means: dict[str, np.ndarray], group: Group) -> set[tuple[str, int]]:
    """Finds each column's winners. Those of the first have their names marked too."""
    best: set[tuple[str, int]] = set()
    competing = list(map(_competes, group.runs.values()))
    for place, (title, column) in enumerate(means.items()):
        scores = np.where(competing, column if title in _HIGHER_IS_BETTER else -column, np.nan)
        if np.isfinite(scores).sum() > 1:
            rows = np.flatnonzero(scores == np.nanmax(scores)).tolist()
            best |= {(name, row) for name in ([title] if place else [title, "run"]) for row in rows}
    return best


def _escaped(text: str) -> str:
    spelled = "".join(_SPELLED.get(letter, letter) for letter in one_line(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", spelled)  # or two hyphens would become a dash
