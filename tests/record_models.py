"""Saves small models in today's format, for later releases to open: record_models.py FILE.tar.gz"""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cljax import estimators

SMALL = {"width": 4, "depth": 1, "epochs": 1, "holdout": 1, "buffer_size": 5}


def write(file, month, regression):
    rng = np.random.default_rng(month)
    y = rng.normal(size=20) if regression else 2 * month + np.arange(20) % 2
    if file.suffix == ".npz":
        return np.savez(file, x=rng.integers(256, size=(20, 3, 3, 3), dtype=np.uint8), y=y)
    columns = {"seconds": 1.7e9 + rng.normal(size=20), "kind": rng.choice([*"abc"], 20), "label": y}
    return pd.DataFrame(columns).to_csv(file, index=False)


with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:gz") as archive:
    models = {
        "table": estimators.Classifier("ewc+derpp", **SMALL),
        "images": estimators.Classifier("icarl", **SMALL | {"buffer_size": 8}),
        "regression": estimators.Regressor("er", **SMALL),
    }
    for name, model in models.items():
        file = Path(folder, f"{name}-inputs.{'npz' if name == 'images' else 'csv'}")
        for month in range(2):
            write(file, month, name == "regression")
            model.partial_fit(file).save(Path(folder, name))
        write(file, 2, name == "regression")
        outputs = model.predict if name == "regression" else model.decision_function
        np.save(Path(folder, f"{name}.npy"), outputs(file))
    archive.add(folder, ".")
