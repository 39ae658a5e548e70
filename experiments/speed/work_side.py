"""One row of `work.py`. It uses only what the commit that it is compared with has too."""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from experiments.speed.cases import peak_mib


class Least(NamedTuple):
    """The passes that a method needs for each training example, beside one for each evaluation."""

    gradients: int = 1  # in each epoch
    gradients_once: int = 0
    forward_once: int = 0


FAMILIES = {
    "sgd": Least(),
    "ewc": Least(gradients_once=1),
    "lwf": Least(forward_once=1),
    "derpp": Least(gradients=2),
    "cbp": Least(),
    "hnet": Least(),
    "la-maml": Least(gradients=3),
    "efc": Least(),
    "frozen": Least(gradients=0, forward_once=1),  # DER++ on a frozen DINOv2
    "ncm": Least(gradients=0, forward_once=1),
    "l2p": Least(forward_once=1),
}
INTERFACES = "command", "train", "own loop", "sweep", "report"
SIZES: dict[str, dict[str, Any]] = {
    "small": {"benchmark": "split-digits", "epochs": 3, "batch_size": 32},
    "large": {"benchmark": "split-mnist", "epochs": 3, "batch_size": 128, "width": 400},
}
_PRETRAINED = {"model": "pretrained", "weights": "facebook/dinov2-small", "backbone": "shared"}
_PRETRAINED |= {"normalize": "pretrained", "benchmark": "split-digits", "statistics": "frozen"}
_IMAGES = {
    "small": {"image_size": 14, "per_class": 8},
    "large": {"image_size": 28, "per_class": 40},
}
_STRENGTHS = [0.1, 0.3, 1.0, 3.0]


def settings_of(family: str, size: str) -> dict[str, Any]:
    if family in ("frozen", "ncm", "l2p"):
        loop = {} if family == "ncm" else {"epochs": 3, "batch_size": 16}
        method = "derpp" if family == "frozen" else family
        return {"method": method, "scenario": "class"} | _PRETRAINED | _IMAGES[size] | loop
    own = {"method": family, "scenario": "task" if family == "hnet" else "class"} | SIZES[size]
    return own | ({"epochs": 1} if family in ("efc", "la-maml", "hnet") else {})


def command(*words: Any) -> None:
    from cljax import cli

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cli.main(list(map(str, words))) == 0


def run_command(settings: dict[str, Any], data_dir: str | None, out: str) -> float:
    flags = [
        word
        for name, x in settings.items()
        for word in ([f"--{name}", x] if isinstance(x, str) else ["--set", f"{name}={x}"])
    ]
    command("run", *flags, "--seeds", 1, "--out", out, *["--data-dir", data_dir] * bool(data_dir))
    (file,) = Path(out).rglob("results.json")
    return json.loads(file.read_bytes())["metrics"]["average_accuracy"][0]


def own_loop(method: Any, stream: Any, options: dict[str, Any]) -> float:
    import jax

    from cljax import training

    key = jax.random.key(0)
    begin, step, end = map(jax.jit, method[1:4])
    evaluate = jax.jit(lambda state, stream: training.evaluate(method, state, stream))
    state = method.init(key, stream.spec)
    for task in stream.train:
        state = begin(state, task, key)
        for epoch in range(options["epochs"]):
            for batch in task.batches(jax.random.key(epoch), options["batch_size"]):
                state, _ = step(state, batch, key)
        state = end(state, task, key)
        accuracy = float(evaluate(state, stream).mean())
    return accuracy


def least_flops(family: str, config: Any, stream: Any) -> float:
    """Counts by passes of the method's network. A frozen one needs each test image once."""
    import jax

    from cljax import recipes
    from cljax.training._cost.flops import flops_from_shapes

    def passes(config: Any) -> tuple[float, float]:
        """Gives the arithmetic of an example's prediction, and of that with its gradient."""
        method = recipes.make_method(config, stream.num_classes)
        state = jax.eval_shape(method.init, jax.random.key(0), stream.spec)

        def mean(params: Any, state: Any) -> Any:
            return method.predict(state._replace(params=params), *batch).mean()

        counts = (
            flops_from_shapes(f, state.params, state) for f in (mean, jax.value_and_grad(mean))
        )
        return next(counts) / 64, next(counts) / 64

    batch, least = (stream.spec.zeros(64), jax.numpy.zeros(64, int)), FAMILIES[family]
    plain = {name: config[name] for name in ("width", *_PRETRAINED, "image_size")}
    forward, gradient = passes(recipes.configure("sgd") | plain)
    tests, once = stream.test.sizes, forward * least.forward_once
    needed = once * sum(tests) if config["model"] == "pretrained" else 0
    if family == "l2p":  # each pass has prompts, and its query is among those counted once
        forward, gradient = (flops - once for flops in passes(config))
    if least.gradients:
        needed += forward * sum(size * (len(tests) - i) for i, size in enumerate(tests))
    gradients = least.gradients * (config["epochs"] or 0) + least.gradients_once
    return needed + sum(stream.train.sizes) * (gradients * gradient + once)


def counted_flops(method: Any, stream: Any, options: dict[str, Any]) -> float:
    import jax

    from cljax import training
    from cljax.training._cost.flops import count_flops

    def train(stream: Any, state: Any) -> Any:
        return training.train(method, stream, jax.random.key(0), state=state, **options)

    state = jax.jit(method.init)(jax.random.fold_in(jax.random.key(0), 0), stream.spec)
    return float(jax.jit(lambda *x: count_flops(train, *x))(stream, state))


def measured(family: str, interface: str, size: str, data_dir: str | None) -> dict[str, Any]:
    """The time is from before the imports. A report's is that of the second command alone."""
    start, settings = time.perf_counter(), settings_of(family, size)
    if interface in ("command", "report"):
        with tempfile.TemporaryDirectory() as out:
            accuracy = run_command(settings, data_dir, out)
            if interface == "report":
                start = time.perf_counter()
                command("report", out, "--out", Path(out, "report"))
        return {"accuracy": accuracy, "ratio": None} | _spent(start)
    import jax

    from cljax import recipes, training

    config = recipes.configure(**settings)
    if interface == "sweep":
        trials = recipes.sweep(config, {"strength": _STRENGTHS}, data_dir=data_dir, progress=False)
        return {"accuracy": trials[0].score, "ratio": None} | _spent(start)
    stream = recipes.make_stream(config, data_dir)
    method = recipes.make_method(config, stream.num_classes)
    options = recipes.training_options(config, stream)
    if interface == "own loop":
        return {"accuracy": own_loop(method, stream, options), "ratio": None} | _spent(start)
    if interface == "train":
        result = jax.jit(lambda s: training.train(method, s, jax.random.key(0), **options))(stream)
    else:
        result = training.run(method, stream, progress=False, **options)
    found = {"accuracy": float(result.accuracy[..., -1, :].mean())} | _spent(start)
    ratio = counted_flops(method, stream, options) / least_flops(family, config, stream)
    return found | {"ratio": ratio}


def _spent(start: float) -> dict[str, float]:
    return {"seconds": time.perf_counter() - start, "peak_mib": peak_mib()}


if __name__ == "__main__":
    print(json.dumps(measured(*json.loads(sys.argv[1]))))
