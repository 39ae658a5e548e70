"""The regressor, in its targets' own units."""

import numpy as np
import pytest

from cljax import InputError, estimators

SMALL = {"learning_rate": 0.01, "width": 32, "depth": 1}


def stretch(start, rows=150):
    x = np.random.default_rng(0).uniform(start, start + 1, (rows, 1))
    return x, 5e4 + 1e3 * np.sin(2 * x[:, 0])


def test_replay_keeps_an_earlier_stretch_and_reports_its_errors():
    model = estimators.Regressor("er", holdout=1, epochs=60, **SMALL).fit(*stretch(-1))
    model.partial_fit(*stretch(0))
    assert min(model.score(*stretch(start, 400)) for start in (-1, 0)) > 0.9
    held = model._predictor.history.held
    errors = abs(model.predict(held.x) - held.y[:, 0])[held.tasks == 0]
    scores = model.held_out_["earlier tasks"]
    assert scores["examples"] == 10 and scores["MAE before"] < 100
    np.testing.assert_allclose(
        [scores["MAE"], scores["RMSE"] ** 2], [errors.mean(), (errors**2).mean()], 1e-3
    )


def test_targets_keep_their_shape_through_a_save(tmp_path):
    x, y = stretch(0)
    for targets in (y, y[:, None], np.c_[y, -y / 1e6]):
        model = estimators.Regressor("sgd", **SMALL).fit(x, targets)
        model.save(tmp_path)
        np.testing.assert_array_equal(estimators.load(tmp_path).predict(x), model.predict(x))
        assert model.predict(x).shape == targets.shape and model.score(x, targets) > 0.8
    with pytest.raises(InputError, match="predicts 2 targets, not 1"):
        model.partial_fit(x, y)


def test_single_rows_are_scaled_by_more_than_the_first():
    (x, y), model = stretch(0, 300), estimators.Regressor("sgd", **SMALL)
    for i in range(len(y)):
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    assert model.score(x, y) > 0.8
