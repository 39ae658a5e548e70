import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import KEY, close, compiled

from cljax import data, methods, models
from cljax.methods._architecture.pah import generate

pytestmark = pytest.mark.usefixtures("x64")

X = np.random.default_rng(0).normal(size=(3, 6, 6, 6, 3))
# Tasks of different sizes, whose classes are in no order.
CLASSES = [[4, 1], [0], [2, 5]]
TASKS = [np.resize(own, 6) for own in CLASSES]
SMALL = {"prototype_size": 2, "hypernetwork_width": 7, "hypernetwork_gain": 1.0}


def mean_of_pixels(x):
    return x.mean((1, 2))


# It takes images of any size.
MODEL = nn.Sequential([nn.Dense(5), nn.tanh, mean_of_pixels, nn.Dense(6)])


def task(index):
    return data.Task.from_arrays(X[index], TASKS[index], index)


def build(rate=0.3, model=MODEL, **settings):
    method = methods.learner(model, optax.sgd(rate), methods.pah(**SMALL | settings))
    return compiled(method)


def step(method, state, index):
    return method.step(state, task(index).batch(jnp.arange(6)), KEY)


@functools.cache
def at_third_task(steps=0):
    """Two tasks are learnt, and the third has had so many steps."""
    method = build()
    state = method.init(KEY, data.Spec(X[0, 0], 6, 3, "task"))
    for index in range(3):
        state = method.begin_task(state, task(index), KEY)
        for _ in range(3 if index < 2 else steps):
            state, _ = step(method, state, index)
        state = method.end_task(state, task(index), KEY) if index < 2 else state
    return state


def logits(params, x, index):
    """The paper's equations for one task, written without the library."""
    own = sorted(CLASSES[index])
    e = jnp.concatenate([params["prototypes"][c].ravel() for c in own])
    e = jnp.pad(e, (0, 8 - len(e)))
    first, second, last = params["hypernetwork"]
    head = (nn.leaky_relu(nn.leaky_relu(e @ first) @ second) @ last).reshape(2, 5)[: len(own)]
    dense = params["backbone"]["layers_0"]
    return jnp.tanh(x @ dense["kernel"] + dense["bias"][None, None, None]).mean((1, 2)) @ head.T


def divergence(first, second):
    p, q = (jax.nn.log_softmax(x / 2) for x in (first, second))
    return 4 * jnp.sum(jnp.exp(p) * (p - q), 1).mean()


@pytest.mark.slow
@pytest.mark.parametrize("code", [False, True], ids=["poster", "code"])
def test_a_step_follows_the_equations(code):
    state = at_third_task(3)
    teacher = state.mechanisms["pah"].teacher.params
    as_coded = {"divergence": "reverse", "over_tasks": "sum", "carry_gradient": True}
    method = build(enlarge=False, alignment=0.7, **as_coded if code else {})

    def distilled(params, inputs):
        pairs = [[logits(p, inputs(p, j), j) for p in (teacher, params)] for j in (0, 1)]
        return sum(divergence(*pair[:: -1 if code else 1]) for pair in pairs) / (1 if code else 2)

    def first_loss(params):
        log_p = jax.nn.log_softmax(logits(params, X[2], 2))
        return -log_p[np.arange(6), np.arange(6) % 2].mean() + 0.5 * distilled(
            params, lambda *_: X[2]
        )

    def own_prototypes(params, j):
        return jnp.repeat(params["prototypes"][np.sort(CLASSES[j])], 3, -1)

    loss, first = jax.jit(jax.value_and_grad(first_loss))(state.params)
    moved = optax.tree.add_scale(state.params, -0.3, first)
    second = 0.7 * jax.jit(jax.grad(lambda p: distilled(p, own_prototypes)))(moved)["prototypes"]
    assert abs(second).max() > 1e-6
    update, _ = optax.adamw(1e-3, eps_root=1e-16, weight_decay=0.01).update(
        second + code * first["prototypes"], state.mechanisms["pah"].opt_state, moved["prototypes"]
    )
    moving = np.array([0, 1, 4, 2, 5] if code else [0, 1, 4])
    expected = moved | {"prototypes": moved["prototypes"].at[moving].add(update[moving])}
    after, info = step(method, state, 2)
    close((info["loss"], after.params), (loss, expected))


@pytest.mark.slow
def test_both_distillations_vanish_just_after_the_copy():
    state = at_third_task()
    (with_them, info), (_, plain) = (step(build(0.0, strength=s), state, 2) for s in (5.0, 0.0))
    close(info["loss"], plain["loss"], 1e-12)
    before, after = (
        optax.tree.get(s.mechanisms["pah"].opt_state, "mu") for s in (state, with_them)
    )
    close(after, 0.9 * before, 1e-12)


@pytest.mark.slow
def test_the_second_optimiser_moves_only_old_prototypes():
    state = at_third_task(3)
    after = step(build(0.0), state, 2)[0].params
    change = optax.tree.sub(after, state.params)
    assert abs(change.pop("prototypes")).sum((1, 2, 3)).nonzero()[0].tolist() == [0, 1, 4]
    assert optax.tree.norm(change) == 0


def test_the_hypernetwork_is_positively_homogeneous():
    layers, e = at_third_task().params["hypernetwork"], X[0, :2, :2, :2, :2]
    close(generate(layers, 3.5 * e), 3.5 * generate(layers, e))
    assert abs(generate(layers, -e) + generate(layers, e)).max() > 1e-3


@pytest.mark.slow
def test_more_tasks_add_only_prototypes():
    method = methods.learner(models.resnet18(7, 2), optax.adam(1e-3), methods.pah())

    def shapes(tasks):
        state = jax.eval_shape(
            method.init, KEY, data.Spec(np.zeros((32, 32, 3)), 7 * tasks, tasks, "task")
        )
        leaves = jax.tree.leaves_with_path(state._replace(names=None))  # which every learner has
        return {jax.tree_util.keystr(path): x.shape for path, x in leaves}

    few, many = shapes(2), shapes(20)
    assert few.keys() == many.keys() and not any("layers_10" in path for path in few)  # the head
    assert not any(shape[-3:] == (32, 32, 3) for shape in many.values())
    grown = {many[path] for path in few if few[path] != many[path] and "classes.table" not in path}
    assert grown == {(140, 10, 10, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["crop", "resize", "random"])
def test_prototypes_start_as_an_image_of_their_class_or_as_noise(how):
    size = {"crop": 2, "resize": 6, "random": 30}[how]
    method = build(prototype_init=how, prototype_size=size)
    start = method.init(KEY, data.Spec(X[0, 0], 6, 3, "task"))
    prototypes = method.begin_task(start, task(0), KEY).params["prototypes"]
    close(prototypes[2:4], start.params["prototypes"][2:4], 0)
    if how == "random":
        close((prototypes.mean(), prototypes.std()), (0.5, 0.1), 0.005)
        return
    grey = X[0].mean(-1, keepdims=True)
    grey = grey[:, 2:4, 2:4] if how == "crop" else grey
    for label in CLASSES[0]:
        (source,) = np.flatnonzero(abs(grey - prototypes[label][None]).max((1, 2, 3)) < 1e-9)
        assert TASKS[0][source] == label


def test_prototypes_of_vectors_start_at_the_class_mean():
    x, method = X[0, :, 0, 0], build(model=models.mlp(6, (4,)))
    start = method.init(KEY, data.Spec(x[0], 6, 3, "task"))
    state = method.begin_task(start, data.Task.from_arrays(x, TASKS[0]), KEY)
    close(state.params["prototypes"][4], x[::2].mean(0))


@pytest.mark.slow
def test_what_cannot_work_is_refused():
    def init(scenario="task", model=MODEL, **settings):
        method = methods.learner(model, optax.sgd(1), methods.pah(**SMALL | settings))
        return method, method.init(KEY, data.Spec(X[0, 0], 6, 3, scenario))

    with pytest.raises(ValueError, match="needs the scenario task"):
        init("class")
    with pytest.raises(ValueError, match="no crop of side 7"):
        init(prototype_init="crop", prototype_size=7)
    with pytest.raises(ValueError, match="enlarge=true"):
        init(model=models.mlp(6, (4,)), enlarge=False)
    method, state = init(task_classes=1)
    with pytest.raises(ValueError, match="2 classes, but task_classes is 1"):
        method.begin_task(state, task(0), KEY)
    state = jax.jit(method.begin_task)(state, task(0), KEY)
    assert np.isnan(method.predict(state, X[0], 0)).any()
