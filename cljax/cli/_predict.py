"""`cljax predict`."""

import argparse
import csv
import re
import sys
from typing import Any

from cljax._errors import InputError
from cljax._predictor import reading
from cljax._predictor.folder import ModelFolder
from cljax._spelling import spreadsheet_cell
from cljax.cli._own_code import allowed_model
from cljax.cli._values import assignments


def predict_command(args: argparse.Namespace) -> int:
    folder, given = ModelFolder(args.folder), assignments(args.set)
    if others := given.keys() - {"model"}:
        raise InputError(f"The model has its own settings. Leave {min(others)} out.")
    model = folder.load(network=allowed_model(folder.described()["config"], given, args))
    inputs = reading.unlabelled(args.data, model.columns)
    predictions = model.predictions(model.scores(inputs, args.task, sys.stderr.isatty()))
    rows = predictions.reshape(len(predictions), -1).tolist()
    if model.settings.is_regression:  # with no more digits than were computed
        rows = [[float(f"{x:.9g}") for x in row] for row in rows]
    titles = ["prediction", *(f"prediction_{i + 1}" for i in range(1, len(rows[0])))]
    if isinstance(inputs, list):
        titles.insert(0, "file")
        rows = [[str(file), *row] for file, row in zip(inputs, rows, strict=True)]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in [titles, *rows])
    return 0


def _cell(value: Any) -> Any:
    """A label such as -1 is written as its file had it, since a number is no formula."""
    return value if re.fullmatch(r"[-+]?\d+(\.\d+)?", str(value)) else spreadsheet_cell(value)
