import jax
import numpy as np
import optax
import pytest
from helpers import KEY, close

from cljax import data, methods, models, training
from examples import oml


def test_omls_gradient_goes_through_the_inner_step(x64):
    """With f = w r, a step at 0.5 gives w = r / 2. The loss ½ (r² / 2 − 1)² has the slope −0.5.

    A first-order gradient would be −0.25.
    """
    head = models.from_function(lambda key: 0.0, lambda w, r: w * r)
    method = methods.learner(head, optax.sgd(0.5), loss=lambda f, y, _: ((f - y) ** 2).sum(1) / 2)

    def loss(r):
        tested = np.ones((2, 1)), np.arange(2.0)
        stream = data.from_tasks([(r, np.ones(1))], [tested], regression=True)
        return (method.predict(training.train(method, stream, KEY).state, r)[0, 0] - 1) ** 2 / 2

    close(jax.jit(jax.grad(loss))(np.ones((1, 1))), np.array([[-0.5]]))


@pytest.mark.slow
def test_omls_features_help_on_classes_that_it_never_saw(monkeypatch):
    monkeypatch.setattr(oml, "STEPS", 100)
    before, after = oml.main()
    assert after > before + 0.2
