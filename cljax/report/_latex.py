"""A comparison as LaTeX tables that can go into a paper as they are."""

import re
from collections.abc import Sequence

import numpy as np

from cljax._spelling import GREEK, one_line
from cljax.report._compare import Group
from cljax.report._documents import table_notes, table_rows
from cljax.report._doubts import MARK, Run, doubts_of

_HIGHER_IS_BETTER = ["accuracy", "pooled", "incremental", "learning", "online", "anytime"]
_HIGHER_IS_BETTER += ["backward", "forward"]
_NO_SCORE = "run", "seeds", "paper"  # in all other columns, lower is better
_SPELLED = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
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
    columns = {title: cells for title, cells in columns.items() if _says_something(title, columns)}
    best = _best_cells(columns, group)
    legend = " The best of each column is bold." * bool(best)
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


def _says_something(title: str, columns: dict[str, list[str]]) -> bool:
    """Forward transfer is 0 in Class-IL, and backward transfer is often forgetting, negated."""
    if title == "forward":
        return bool(np.nan_to_num(_means(columns[title])).any())
    if title == "backward" and "forgetting" in columns:
        backward, forgetting = _means(columns[title]), _means(columns["forgetting"])
        return not np.array_equal(backward, -forgetting, equal_nan=True)
    return True


def _competes(run: Run) -> bool:
    """Joint training is a bound and no rival, and a marked figure may mean nothing."""
    is_joint = len(run["schedule"]) == 1 and len(run["schedule"][0]) > 1
    return not is_joint and not doubts_of(run)


def _best_cells(columns: dict[str, list[str]], group: Group) -> set[tuple[str, int]]:
    """As they are printed, so that equal figures tie. The first score's winner has its name too."""
    best: set[tuple[str, int]] = set()
    scores = [title for title in columns if title not in _NO_SCORE]
    for title in scores:
        means = _means(columns[title]) * (1 if title in _HIGHER_IS_BETTER else -1)
        means = np.where(list(map(_competes, group.runs.values())), means, np.nan)
        if np.isfinite(means).sum() > 1:
            rows = np.flatnonzero(means == np.nanmax(means)).tolist()
            marked = [title, "run"] if title == scores[0] else [title]
            best |= {(name, row) for name in marked for row in rows}
    return best


def _means(cells: Sequence[str]) -> np.ndarray:
    words = (cell.split()[0].rstrip(MARK) for cell in cells)
    return np.array([np.nan if word in ("", "-") else float(word) for word in words])


def _escaped(text: str) -> str:
    spelled = "".join(_SPELLED.get(letter, letter) for letter in one_line(text))
    return re.sub(r"([-',])(?=\1)", r"\1{}", spelled)  # or two hyphens would become a dash
