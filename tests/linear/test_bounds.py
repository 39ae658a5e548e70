import functools

import jax
import numpy as np
import pytest
from helpers import KEY, close

from cljax import linear

pytestmark = pytest.mark.usefixtures("x64")
CYCLES = np.array([1, 2, 5, 20, 100, 1000])


@pytest.mark.parametrize(
    ("tasks", "cycles", "printed"),
    [(10, 100, 0.00165), (20, 200, 0.00224), (2, 2, 0.05273), (2, 20, 0.00466)],
)
def test_the_fan_to_the_digits_printed(tasks, cycles, printed):
    assert (
        round(float(linear.forgetting_after(*linear.fan_out(tasks, cycles), cycles)), 5) == printed
    )


@pytest.mark.parametrize("tasks", [3, 4, 10])
def test_the_fan_reaches_the_lower_bound(tasks):
    for cycles in (tasks, 15):
        fan = linear.fan_out(tasks, cycles, first=1)
        assert linear.forgetting_after(*fan, cycles) >= linear.lower_bound(tasks, cycles)
    assert np.isnan(linear.lower_bound(tasks, tasks - 1)) and np.isnan(linear.lower_bound(2, 9))


def test_formulas_by_hand():
    close(linear.old_bound(4, np.array([4, 100]), 3), np.array([1.5, 0.06]))
    close(linear.old_bound(4, 100), 0.8)
    close(linear.new_bound(5, 10), 2 * (1 + np.sqrt(2)) * 0.0718046, 1e-6)
    close(linear.lower_bound(6, 10), 1 / (40 * np.e))
    close(linear.norm_bound(3, [1, 3], np.diag([0.5, 1.0])), np.array([1 / 4, 1 / 16]))


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "imaginary"), [(2, 1j), (5, 0)])
def test_no_tasks_in_cyclic_order_break_an_upper_bound(tasks, imaginary):
    """Tasks are near one another at every scale, since those far apart soon forget nothing."""
    rng, nearest = np.random.default_rng(tasks), 0

    def draw(*shape):
        return rng.normal(size=shape) + imaginary * rng.normal(size=shape)

    for spread in np.geomspace(0.01, 3, 40):
        rank = rng.integers(1, 4)
        xs = np.linalg.svd(draw(1, 3, 4) + spread * draw(tasks, 3, 4))[2][:, :3]
        xs = xs * (np.arange(3) < rank)[:, None]
        # The solution that forgets most after 20 cycles.
        cycle = functools.reduce(lambda a, x: a - x.conj().T @ x @ a, xs, np.eye(4))
        w = np.linalg.svd(xs.reshape(-1, 4) @ np.linalg.matrix_power(cycle, 20))[2][0].conj()
        found = linear.analyze(xs, xs @ w, CYCLES)
        bounds = {name: bound + 1e-13 for name, bound in found.bounds.items() if name != "lower"}
        assert all((found.forgetting <= bound).all() for bound in bounds.values())
        assert (found.bounds["norm"] <= np.minimum(bounds["crouzeix"], bounds["new"])).all()
        nearest = max(nearest, (found.forgetting / bounds["norm"]).max())
    assert nearest > 0.1


@pytest.mark.slow
def test_the_assumptions_are_checked_or_met_by_scaling():
    xs, ys = linear.fan_out(4, 10)
    with pytest.raises(ValueError, match="Task 2 has ‖X‖ = 3, but"):
        linear.analyze(xs.at[2].multiply(3), ys.at[2].multiply(3))
    with pytest.raises(ValueError, match="solution has norm 2, but"):
        linear.analyze(xs, 2 * ys)
    plain, scaled = linear.analyze(xs, ys), linear.analyze(3 * xs, 6 * ys, normalize=True)
    close((scaled.scale, scaled.forgetting), (36, plain.forgetting))
    close(plain.bounds["old"], linear.old_bound(4, plain.cycles, 1))
    assert f"{plain.forgetting[1]:.3g}" in str(scaled).splitlines()[2] and "by 36" in str(scaled)


@pytest.mark.parametrize(
    ("tasks", "level", "nullity"), [(2, 0.3, None), (5, 1e-3, 700), (16, 1e-5, 1)]
)
def test_the_cycles_needed_are_the_first_that_meet_the_level(tasks, level, nullity):
    needed = linear.cycles_needed(tasks, level, nullity)
    for name, bound in {
        "new": linear.new_bound,
        "old": functools.partial(linear.old_bound, nullity=nullity),
    }.items():
        before, then = bound(tasks, np.array([needed[name] - 1, needed[name]]))
        assert then <= level * (1 + 1e-12) < before


@pytest.mark.slow
def test_the_search_finds_two_tasks_worst_case_and_beats_the_fan():
    found = linear.worst_tasks(KEY, 2, 20, dimension=2, rank=1, starts=2, steps=500)
    assert round(float(linear.forgetting_after(*found, 20)), 5) == 0.00466
    xs, ys = jax.device_get(linear.worst_tasks(KEY, 6, 30, starts=2, steps=800))
    analysis = linear.analyze(xs, ys, 30)  # which refuses tasks that break an assumption
    fan = linear.forgetting_after(*linear.fan_out(6, 30, first=1), 30)
    assert fan < analysis.forgetting[0] < analysis.bounds["new"][0]
