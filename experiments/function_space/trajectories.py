"""How convnets travel in function space and in parameter space."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

from cljax import data, function_space, methods, models, training
from experiments.common.records import Output, Records

# The data set, and whether there is BatchNorm and weight decay.
VARIANTS = {
    "BatchNorm, decay": ("cifar10", True, True),
    "BatchNorm": ("cifar10", True, False),
    "decay": ("cifar10", False, True),
    "neither": ("cifar10", False, False),
    "MNIST, BatchNorm, decay": ("mnist", True, True),
}
SAMPLE, SEEDS = 1000, 3
SIZES = [8, 16, 32, 64, 128, 256, 512, 1024]


@functools.cache
def trainer(name: str, images: int, epochs: int, data_dir: str | None) -> Any:
    """Each epoch is a stage, so that it is recorded at its end and one step before."""
    source, batch_norm, decays = VARIANTS[name]
    whole = data.load(source, data_dir)
    part = (
        whole.x_train[:images],
        whole.y_train[:images],
        whole.x_test[:SAMPLE],
        whole.y_test[:SAMPLE],
    )
    stream = data.split(data.Dataset(*part), 1).reschedule([0] * (epochs + 1))
    model = models.convnet(10, (64,), (8, 16, 32, 32), init="uniform", batch_norm=batch_norm)
    # The authors' 1e-4, scaled so that an epoch shrinks the weights as much as theirs.
    decay = optax.add_decayed_weights(1e-4 * 50_000 / images * decays)
    method = methods.learner(model, optax.chain(decay, optax.sgd(0.1, 0.9)))

    @jax.jit
    def run(stream: data.Stream, key: jax.Array) -> Any:
        record = training.snapshot(model, stream.test[0].batch(np.arange(SAMPLE)).inputs)  # type: ignore[arg-type]
        monitor = training.Monitor(around=(1, 0), examples=1, record=record)
        result = training.train(method, stream, key, monitor=monitor)
        assert result.curves is not None
        path = jax.tree.map(lambda x: x[:-1], result.curves.record)
        return path, result.accuracy[:-1, 0], result.info["loss"][:-1]

    return functools.cache(lambda seed: run(stream, jax.random.key(seed)))


def distances(path: Any) -> dict[str, jax.Array]:
    return {
        "function": function_space.pairwise_distances(path.outputs),
        "parameter": function_space.pairwise_parameter_distances(path.params),
    }


def scales(run: Any) -> dict[str, Any]:
    """Point 0 is the start, 2e the end of epoch e, and 2e − 1 the step before that."""
    path, accuracy, loss = run(0)
    ends = np.arange(2, len(path.outputs), 2)
    pairs = {"between steps": ends - 1, "between epochs": ends - 2, "from the start": 0 * ends}
    found = {
        k: {s: d[ends, other] for s, other in pairs.items()} for k, d in distances(path).items()
    }
    return found | {"accuracy": accuracy, "loss": loss}


def paths(run: Any) -> dict[str, Any]:
    every = [jax.tree.map(lambda x: x[::2], run(seed)[0]) for seed in range(SEEDS)]
    found = {}
    for space, matrix in distances(jax.tree.map(lambda *xs: np.concatenate(xs), *every)).items():
        points, shares = function_space.mds(matrix)
        blocks = np.reshape(matrix, (SEEDS, -1, SEEDS, len(matrix) // SEEDS))
        apart = np.einsum("aebe->e", blocks) / (SEEDS * (SEEDS - 1))
        found[space] = {"points": points.reshape(SEEDS, -1, 2), "shares": shares, "apart": apart}
    return found


def estimator(run: Any) -> dict[str, Any]:
    """Samples are drawn with replacement from the held-out inputs, whose distance is the truth."""
    outputs, other = run(0)[0].outputs, run(1)[0].outputs
    pairs = {"one step": outputs[-2], "one epoch": outputs[-3], "another seed": other[-1]}
    rng, found = np.random.default_rng(0), {}
    estimate = jax.jit(
        jax.vmap(lambda i, f, g: function_space.distance(f[i], g[i]), (0, None, None))
    )
    for name, earlier in pairs.items():
        truth = function_space.distance(outputs[-1], earlier).value
        draws = [estimate(rng.integers(0, SAMPLE, (2000, n)), outputs[-1], earlier) for n in SIZES]
        value, error = np.moveaxis(np.array(draws), 1, 0) / float(truth)
        found[name] = {
            "distance": truth,
            "error": np.sqrt(np.mean((value - 1) ** 2, 1)),
            "reported": error.mean(1),
            "covered": np.mean(abs(value - 1) <= 1.96 * error, 1),
        }
    return found


def draw(out: Output, records: Records) -> None:
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    error, *spaces = figure.subplots(1, 3)
    for i, (name, own) in enumerate(records["estimator"].items()):
        error.loglog(SIZES, own["error"], f"C{i}o", label=name)
        error.loglog(SIZES, own["reported"], f"C{i}-")
    error.set(xlabel="examples", ylabel="relative error", title="Actual (dots) and reported")
    error.legend(frameon=False)
    for axes, (space, own) in zip(spaces, records["paths"].items(), strict=True):
        for x, y in np.swapaxes(own["points"], 1, 2):
            axes.plot(x, y, color="0.7", linewidth=0.8, zorder=0)
            dots = axes.scatter(x, y, c=np.arange(len(x)), s=14)
        axes.set(title=f"{space.capitalize()} space ({sum(own['shares']):.0%} of variance)")
    figure.colorbar(dots, label="epoch")
    out.draw(figure, "function-distances")

    figure = Figure(figsize=(11, 7), layout="constrained")
    grid = figure.subplots(3, 3, sharex=True)
    for name in VARIANTS:
        for column, scale in zip(
            grid.T, ("between steps", "between epochs", "from the start"), strict=True
        ):
            f, p = (np.array(records[name][k][scale], float) for k in ("function", "parameter"))
            for axes, y in zip(column, (f, p, f / p), strict=True):
                axes.plot(np.arange(len(y)) + 1, y, label=name)
            column[0].set(title=scale.capitalize())
            column[2].set(xlabel="epoch", yscale="log")
    for axes, label in zip(grid[:, 0], ("L² distance", "parameter distance", "ratio"), strict=True):
        axes.set(ylabel=label)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    out.draw(figure, "function-ratios")


def main(out: Output, *, data_dir: str | None = None, images: int = 4096, epochs: int = 30) -> None:
    """Draws the estimator's error, the ratio of the two distances, and several seeds' paths.

    The paper has all 50000 images.
    """
    records = out.records("trajectories")
    records.require("sizes", {"images": images, "epochs": epochs})
    first = next(iter(VARIANTS))
    parts = [(name, scales, name) for name in VARIANTS]
    for key, part, name in [*parts, ("paths", paths, first), ("estimator", estimator, first)]:
        if key not in records:
            records.save(key, part(trainer(name, images, epochs, data_dir)))
    draw(out, records)
