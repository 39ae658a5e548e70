import numpy as np
import pytest
from helpers import close

from cljax import metrics

NAN = np.nan


def test_forgetting_counts_every_old_task_and_not_the_newest():
    """Peer fault 8."""
    three = [[0.9, NAN, NAN], [0.95, 0.8, NAN], [0.5, 0.6, 0.7]]
    close(metrics.forgetting(three), 0.325, 1e-6)
    close(metrics.backward_transfer(three), -0.3, 1e-6)
    close(metrics.average_accuracy(three), 0.6, 1e-6)
    close(metrics.forgetting([[0.9, NAN], [0.6, 0.8]]), 0.3, 1e-6)


def test_accuracy_from_before_a_task_began_is_transfer_and_not_forgotten():
    accuracy = [[0.9, 0.99, 0.3], [0.9, 0.8, 0.5], [0.9, 0.7, 0.9]]
    close(metrics.forgetting(accuracy), 0.05, 1e-6)
    close(metrics.forward_transfer(accuracy, [0.1, 0.19, 0.3]), 0.5, 1e-6)


def test_tasks_that_come_back_or_never_come():
    trained = np.eye(4, dtype=bool)[[0, 1, 0, 2]]
    accuracy = [[0.9, 0.2, 0.1, 0], [0.5, 0.8, 0.3, 0], [0.7, 0.6, 0.4, 0], [0.6, 0.3, 0.9, 0]]
    close(metrics.average_accuracy(accuracy, trained), 0.6, 1e-6)
    close(metrics.forgetting(accuracy, trained), (0.3 + 0.5) / 2, 1e-6)
    close(metrics.backward_transfer(accuracy, trained), (-0.1 - 0.5) / 2, 1e-6)
    close(metrics.forward_transfer(accuracy, np.full(4, 0.1), trained), (0.1 + 0.3) / 2, 1e-6)


def test_one_stage_has_no_forgetting_or_transfer():
    accuracy, trained = [[0.5, 0.7]], [[True, True]]
    close(metrics.average_accuracy(accuracy, trained), 0.6, 1e-6)
    assert np.isnan(metrics.forgetting(accuracy, trained))
    assert np.isnan(metrics.backward_transfer(accuracy, trained))
    assert np.isnan(metrics.forward_transfer(accuracy, [0, 0], trained))


def test_seeds_stay_apart_and_the_deviation_is_the_samples():
    values = metrics.forgetting([[[a, 0], [0.5, 1]] for a in (0.6, 0.7, 0.8)])
    close(metrics.mean_and_std(values), (0.2, 0.1), 1e-6)


@pytest.mark.parametrize("shape", [(3, 2), (1, 2)])
def test_a_matrix_that_is_not_square_needs_its_schedule(shape):
    with pytest.raises(ValueError, match="pass `trained`"):
        metrics.average_accuracy(np.ones(shape))
