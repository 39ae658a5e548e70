"""What is compared between a release's methods and today's, on the contract's tiny problem."""

import jax
import numpy as np
import optax
from flax import linen as nn

from cljax import data, methods
from cljax.testing._subject import Subject, key
from cljax.testing._transformer import tiny_transformer
from cljax.training._checkpoint.store import arrays_by_path

AUGMENTED = "agem", "gcr", "cclis", "retrain"  # each draws or augments batches in its own way


def subject_of(name, first_release):
    return Subject(name, {}, augment=name in AUGMENTED or name not in first_release)


def trajectory(subject):
    """Each step's loss, and after each task the chances that it gives to the classes of 3 examples.

    It needs 64-bit types.
    """
    method, state, found = subject.compiled, subject.start(), {"losses": [], "chances": []}
    probe = subject.calls[1][1]
    for number, (function, argument) in enumerate(subject.calls):
        state = getattr(method, function)(state, argument, jax.random.fold_in(key(), number))
        if function == "step":
            state, info = state
            found["losses"].append(float(info["loss"]))
        elif function == "end_task":
            logits = np.asarray(method.predict(state, probe.inputs, probe.task))[:3]
            odds = np.exp(logits - logits.max(1, keepdims=True))
            found["chances"] += (odds / odds.sum(1, keepdims=True)).ravel().tolist()
    return found


def shapes(state):
    return {path: f"{x.dtype}{list(x.shape)}" for path, x in arrays_by_path(state).items()}


def shapes_in_float32(name):
    """Of its state with its own defaults, under Adam and with batch normalisation."""
    entry = methods.registry()[name]
    layers = [nn.Dense(5), *[nn.BatchNorm()] * (name not in ("efc", "cbp", "redo", "gpm"))]
    model = nn.Sequential([*layers, nn.tanh, nn.Dense(6)])
    scenario = "task" if "task" in entry.scenarios else entry.scenarios[0]
    with jax.enable_x64(False):
        model = tiny_transformer(6) if entry.needs_transformer else model
        settings = {k: value for k, value in entry.small.items() if k in entry.settings}
        made = entry.factory(**settings)
        mechanisms = [made] if isinstance(made, methods.Mechanism) else made
        method = methods.learner(model, optax.adam(0.1), *mechanisms)
        spec = data.Spec(np.zeros(4, "f"), 6, 3, scenario)
        return shapes(jax.eval_shape(method.init, key(), spec))
