"""One timing of an estimator, after the imports."""

import sys
import time

import numpy as np
from sklearn.neural_network import MLPClassifier

from cljax import estimators


def adding_classes(folder: str, file: str) -> float:
    """The seconds of a `partial_fit` whose programs are compiled."""
    for _ in range(2):
        model, start = estimators.load(folder), time.perf_counter()
        model.partial_fit(file)
    return time.perf_counter() - start


def rows_a_second(side: str, table: str) -> float:
    """Two hidden layers of 100 ReLUs learn one row at a time, by Adam at 0.001."""
    cells = np.loadtxt(table, delimiter=",", skiprows=1)
    x, y = cells[:, :-1], cells[:, -1].astype(int)
    ours = estimators.Classifier("sgd", learning_rate=1e-3, boundaries=False, batch_size=1)
    model = MLPClassifier((100, 100), alpha=0, shuffle=False) if side == "scikit-learn" else ours
    start, size = time.perf_counter(), len(y) if side == "one call" else 1
    model.partial_fit(x[:size], y[:size], classes=[0, 1])
    for row in range(size, len(y)):
        model.partial_fit(x[row : row + 1], y[row : row + 1])
    return len(y) / (time.perf_counter() - start)


if __name__ == "__main__":
    kind, *files = sys.argv[1:]
    print(adding_classes(*files) if kind == "classes" else rows_a_second(kind, *files))
