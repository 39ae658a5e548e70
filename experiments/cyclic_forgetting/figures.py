"""The spirals, forgetting between its bounds, and cyclic against random order, on MNIST too."""

import functools
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from cljax import data, linear
from experiments.common.records import Output

CYCLES = np.unique(np.geomspace(1, 10_000, 25).round().astype(int))


def spirals(out: Output) -> None:
    """Lines in ℂ² are drawn about a loop of random size, or most ranges would crowd about 0."""
    figure, rng = Figure(figsize=(11, 2.9), layout="constrained"), np.random.default_rng(0)
    ranges = jax.jit(jax.vmap(lambda matrix: linear.numerical_range(matrix, 32)))
    for axes, tasks in zip(figure.subplots(1, 4), (2, 3, 5, 10), strict=True):
        turn = np.exp(
            2j * np.pi * np.outer(rng.choice([-1, 1], 400), np.arange(tasks)) / (tasks + 1)
        )
        lines = np.stack([np.ones_like(turn), np.tan(rng.uniform(0, 0.8, (400, 1))) * turn], -1)
        noise = rng.normal(size=lines.shape) + 1j * rng.normal(size=lines.shape)
        lines += rng.uniform(0, 0.4, (400, 1, 1)) * noise
        lines /= np.linalg.norm(lines, axis=-1, keepdims=True)
        projections = (lines[..., None] * lines[..., None, :].conj()).swapaxes(0, 1)
        points = np.asarray(ranges(functools.reduce(np.matmul, projections)))
        for z in points:
            axes.fill(z.real, z.imag, color="C0", alpha=0.02, linewidth=0)
        edge = np.asarray(linear.spiral(tasks, np.linspace(0, 1, 400)))
        axes.plot(edge.real, edge.imag, "k", linewidth=1)
        axes.set(aspect="equal", xlim=(-0.8, 1.05), ylim=(-0.8, 0.8), title=f"T = {tasks}")
        print(f"T = {tasks}: {np.sum(~linear.in_spiral(tasks, points))} of {points.size} outside")
    out.draw(figure, "linear-spirals")


def between_bounds(axes: Any, x: Any, cases: list[tuple[int, int]]) -> None:
    fans = [linear.forgetting_after(*linear.fan_out(t, m, first=1), m) for t, m in cases]
    axes.loglog(x, fans, "o", label="fan-out, at its worst angle")
    for label, bound in {
        "trivial": linear.trivial_bound,
        "old, any dimension": linear.old_bound,
        "old, d − r = 100": functools.partial(linear.old_bound, nullity=100),
        "new": linear.new_bound,
        "lower": linear.lower_bound,
    }.items():
        axes.loglog(x, [bound(t, m) for t, m in cases], label=label)  # type: ignore[operator]


def orders(axes: Any, xs: Any, ys: Any, cycles: int) -> None:
    """Random orders are averaged over 50 draws. F is shown after every T steps."""
    tasks, keys = len(xs), jax.random.split(jax.random.key(0), 50)
    m = np.arange(cycles) + 1
    axes.loglog(m, linear.forgetting(xs, ys, cycles), label="cyclic")
    for label, replace in (("shuffled each cycle", False), ("independent", True)):
        drawn = jax.vmap(functools.partial(linear.task_order, tasks, cycles, replace=replace))(keys)
        curves = jax.vmap(functools.partial(linear.forgetting_in_order, xs, ys))(drawn)
        axes.loglog(m, curves.mean(0)[tasks - 1 :: tasks], label=label)
    axes.set(xlabel="steps / T")


def mnist_tasks(data_dir: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Five pairs of digits, 80 images of each pair, with pixels as features and targets of ±1."""
    mnist = data.load("mnist", data_dir)
    rows = np.stack([np.flatnonzero(mnist.y_train // 2 == t)[:80] for t in range(5)])
    return mnist.x_train[rows].reshape(5, 80, -1) / 255, 2.0 * (mnist.y_train[rows] % 2) - 1


def main(out: Output, *, data_dir: str | None = None) -> None:
    """Draws the spirals and the bounds."""
    xs, ys = mnist_tasks(data_dir)
    jax.config.update("jax_enable_x64", True)
    spirals(out)

    figure = Figure(figsize=(11, 7), layout="constrained")
    (by_m, by_t), (fan, real) = figure.subplots(2, 2)
    cycles, counts = [1, 3, 10, 30, 100, 1000, 10_000], [2, 3, 5, 10, 20, 50, 100]
    between_bounds(by_m, cycles, [(10, m) for m in cycles])
    between_bounds(by_t, counts, [(t, 1000) for t in counts])
    by_m.set(xlabel="cycles, m", ylabel="forgetting", title="T = 10")
    by_t.set(xlabel="tasks, T", title="m = 1000")
    orders(fan, *linear.fan_out(10, 100, first=1), 1000)
    fan.set(ylabel="forgetting", ylim=(1e-8, 0.03), title="The fan for T = 10 and m = 100")

    print(linear.analyze(xs, ys, level=1e-3, normalize=True))
    analysis = linear.analyze(xs, ys, CYCLES[CYCLES <= 1000], normalize=True)  # type: ignore[arg-type]
    orders(real, xs, ys / np.sqrt(analysis.scale), 1000)
    for name in ("norm", "crouzeix", "new", "old"):
        real.loglog(analysis.cycles, analysis.bounds[name], "--", label=f"{name} bound")
    real.set(ylim=(1e-12, 30), title="MNIST, normalised")
    for axes in (by_m, fan, real):
        axes.legend(frameon=False, fontsize="small", loc="lower left")
    out.draw(figure, "linear-bounds", dpi=90)
