import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cljax import metrics

NAN = np.nan


def same(actual, expected):
    np.testing.assert_allclose(np.array(actual, float), expected, rtol=1e-5, atol=1e-6)


# height, time to the minimum, time to recover, width, area, slope down, slope up, recovered
@pytest.mark.parametrize(
    ("curve", "options", "expected"),
    [
        pytest.param([9, 9, 6, 3, 5, 7, 10], {}, [6, 2, 3, 5, 15, -3, 7 / 3, 1], id="a V"),
        pytest.param([9, 9, 9, 9], {}, [0, 0, 0, 0, 0, 0, 0, 1], id="flat"),
        pytest.param([1, 2, 4, 3], {}, [-1, 0, 0, 0, 0, 0, 0, 1], id="still rising"),
        pytest.param([9, 9, 5, 7, 8], {}, [4, 1, NAN, NAN, 6.5, -4, NAN, 0], id="no recovery"),
        pytest.param([9, 9, 9, 9, 3], {}, [6, 3, NAN, NAN, 3, -2, NAN, 0], id="last step"),
        pytest.param(
            [9] * 7 + [3], {"smoothing": 5}, [6, 6, NAN, NAN, 3, -1 / 3, NAN, 0], id="last, smooth"
        ),
        pytest.param([9, 9, 8, 9, 5, 9], {}, [4, 3, 1, 4, 5, -4 / 3, 4, 1], id="two dips"),
        pytest.param([9, 9, 8, 9, 5, 9], {"window": 2}, [1, 1, 1, 2, 1, -1, 1, 1], id="window"),
        pytest.param([9, 9, 5, 9], {"window": 1}, [4, 1, NAN, NAN, 2, -4, NAN, 0], id="cut short"),
        pytest.param(
            [0, 9, 5, 9], {"steps": [0, 1, 3, 11]}, [4, 2, 8, 10, 20, -2, 0.5, 1], id="uneven"
        ),
        pytest.param([9, 9, 5, NAN, 9], {}, [NAN] * 7 + [0], id="diverged"),
        pytest.param([NAN, 9, 5, 9], {}, [4, 1, 1, 2, 4, -4, 4, 1], id="unread before"),
    ],
)
def test_shapes_worked_by_hand(curve, options, expected):
    same(jax.jit(lambda x: metrics.gap(x, 1, **options))(np.array(curve)), expected)


def by_the_definition(counts, switch, smoothing):
    """In whole numbers, so that no tie is lost to rounding. 60 is a multiple of 1 to 5."""
    base, after = (
        60 * sum(counts[switch - smoothing + 1 : switch + 1]) // smoothing,
        counts[switch + 1 :],
    )
    near = [after[max(i - smoothing // 2, 0) : i + smoothing // 2 + 1] for i in range(len(after))]
    smooth = [60 * sum(part) // len(part) for part in near]
    bottom = smooth.index(min(smooth))
    back = [i for i in range(bottom, len(after)) if smooth[i] >= base]
    width = 0 if min(smooth) >= base else back[0] + 1 if back else NAN
    return base / 60 - after[bottom], width


@pytest.mark.parametrize("smoothing", [1, 3, 5])
def test_noisy_counts_with_many_ties_follow_the_definition(smoothing):
    counts = 900 + np.random.default_rng(0).integers(0, 6, (300, 16))
    found = jax.jit(lambda x: metrics.gap(x, 5, smoothing=smoothing))(counts / 1000)
    height, width = np.transpose([by_the_definition(c, 5, smoothing) for c in counts.tolist()])
    assert np.isnan(width).any() and (width == 0).any() and (width > 0).any()
    same(found.height, height / 1000)
    same(found.width, width)
    assert (found.recovered == ~np.isnan(width)).all()


@pytest.mark.slow
def test_the_height_and_area_have_gradients():
    curve = jnp.array([9.0, 9.0, 5.0, 7.0, 10.0])
    same(jax.grad(lambda x: metrics.gap(x, 1).height)(curve), [0, 1, -1, 0, 0])
    same(jax.grad(lambda x: metrics.gap(x, 1).area)(curve), [0, 2, -1, -1, 0])


def test_windowed_forgetting_and_plasticity():
    curve = [90, 60, 70, 85]
    same(metrics.windowed_forgetting(curve, 2), [0, 30, 30, 30])
    same(metrics.windowed_plasticity(curve, 2), [0, 0, 10, 15])
    same(metrics.windowed_plasticity(curve, 3), [0, 0, 10, 25])
    same(metrics.windowed_forgetting([1, 2, 3]), [0, 0, 0])
    same(metrics.windowed_forgetting([3, 3, 1], 2), [0, 0, 2])
    same(metrics.windowed_forgetting([3, 2, NAN, 3], 2), [0, 1, NAN, NAN])


@pytest.mark.parametrize("window", [None, 1, 4, 9])
def test_windowed_forgetting_is_the_worst_of_all_pairs(window):
    rng = np.random.default_rng(0)
    curve, steps = rng.random(20), np.cumsum(rng.integers(1, 4, 20))
    pairs = [(m, n) for n in range(20) for m in range(n) if steps[n] - steps[m] < (window or 99)]
    expected = [max([0] + [curve[m] - curve[n] for m, n in pairs if n <= t]) for t in range(20)]
    same(metrics.windowed_forgetting(curve, window, steps=steps), expected)


ACCURACY = np.array([[1, 9, 5, 8, 7, 3, 9], [NAN, NAN, 4, 8, 6, 7, 7], [NAN] * 4 + [2, 5, 9]]).T
STAGES = [0, 0, 1, 1, 2, 2, 2]


def test_min_and_worst_case_accuracy():
    same(metrics.min_accuracy(ACCURACY, STAGES), [NAN, NAN, 5, 5, 5.5, 4.5, 4.5])
    same(metrics.min_accuracy(ACCURACY, STAGES, window=1), [NAN, NAN, 5, 5, 5.5, 5.5, 5.5])
    worst = metrics.worst_case_accuracy(ACCURACY, STAGES)
    same(worst, [1, 9, 4.5, 6.5, 13 / 3, 14 / 3, 6])
    assert (worst <= np.nanmean(ACCURACY, 1) + 1e-6).all()
    # A task that goes on being trained is old all the same.
    same(metrics.worst_case_accuracy(ACCURACY[None], STAGES, np.tri(3))[0], worst)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.gap([1, 2], 1), "one after it"),
        (lambda: metrics.gap([1, 2, 3], 5, steps=[0, 4, 8]), "at the switch, step 5"),
        (lambda: metrics.gap([1, 2, 3], 4, steps=[0, 4, 8], window=3), "within 3 steps"),
        (lambda: metrics.gap([1, 2, 3], 1, steps=[0, 1, 1]), "rising"),
        (lambda: metrics.gap([1, 2, 3], 1, smoothing=4), "odd"),
        (lambda: metrics.min_accuracy(ACCURACY.T, STAGES), "evaluation, task"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
