"""One of River's learners on Electricity. It prints each window's online accuracy."""

import json
import sys
from typing import Any

import numpy as np


def learner(name: str, point: dict[str, Any], seed: int) -> Any:
    from river import forest, linear_model, naive_bayes, optim, preprocessing, tree

    if name == "logistic regression":
        regression = linear_model.LogisticRegression(
            optim.SGD(point["rate"]), intercept_lr=point["rate"]
        )
        return preprocessing.StandardScaler() | regression
    if name == "Hoeffding adaptive tree":
        return tree.HoeffdingAdaptiveTreeClassifier(**point, seed=seed)
    if name == "adaptive random forest":
        return forest.ARFClassifier(**point, seed=seed)
    return tree.HoeffdingTreeClassifier(**point) if "tree" in name else naive_bayes.GaussianNB()


def main() -> None:
    name, point, windows, seed = json.loads(sys.argv[2])
    model, accuracies = learner(name, point, seed), []
    for window in list(np.load(sys.argv[1]).values())[:windows]:
        right = 0
        for *cells, label in window.tolist():
            x, y = {f"x{i}": cell for i, cell in enumerate(cells)}, bool(label)
            right += model.predict_one(x) == y
            model.learn_one(x, y)
        accuracies.append(right / len(window))
    print(json.dumps(accuracies))


if __name__ == "__main__":
    main()
