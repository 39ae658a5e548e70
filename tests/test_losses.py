import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from helpers import close

from cljax import losses


@pytest.mark.parametrize("tau", [1.0, 0.01])
def test_inactive_classes_get_no_gradient_and_make_none_nan(tau):
    """Peer fault 17, with the temperature applied before the mask and after it."""
    logits, active, label = jnp.array([0.0, 0, 5, 5]), jnp.arange(4) < 2, jnp.array(0)
    for loss in (
        lambda z, tau: losses.cross_entropy(z / tau, label, active),
        lambda z, tau: losses.cross_entropy(losses.mask_logits(z, active) / tau, label),
    ):
        found = jax.value_and_grad(loss, (0, 1))(logits, tau)
        close(found, (np.log(2), (np.array([-0.5, 0.5, 0, 0]) / tau, 0)), 1e-6)


def test_a_label_that_is_not_active_is_nan():
    labels = jnp.array([0, 2, 3, -1])
    loss = losses.cross_entropy(jnp.zeros((4, 3)), labels, jnp.array([True, True, False]))
    assert np.isnan(loss).tolist() == [False, True, True, True]


def test_distillation_picks_the_old_classes_before_the_softmax():
    """Peer fault 7."""
    teacher, student = jnp.array([np.log(3), 0, 5]), jnp.array([0.0, 0, -5])
    found = jax.value_and_grad(losses.distillation)(student, teacher, jnp.arange(3) < 2)
    close(found, (0.130812, np.array([-0.25, 0.25, 0])), 1e-6)


def test_distillation_equals_scipys_divergence():
    student, teacher = np.random.default_rng(0).normal(size=(2, 6, 5))
    p, q = (scipy.special.softmax(z[:, 1:] / 3, -1) for z in (teacher, student))
    found = losses.distillation(student, teacher, jnp.arange(5) > 0, 3.0)
    close(found, 9 * scipy.special.rel_entr(p, q).sum(-1), 1e-5)
