"""Work that a run does once. Each saving is counted, and no result may change.

The reference is the same five functions as a user's own method, which the loop knows nothing of.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, central_difference, close
from stopping import within_stage

from cljax import _example_table, data, methods, models, recipes, training
from cljax._example_table import ExampleTable, fingerprints
from cljax.training._cost.flops import count_flops
from cljax.training._reuse import tabulation
from cljax.training._reuse.independence import EXAMPLES, treats_examples_alone

WIDTH, TASKS, EACH, TESTED = 96, 4, 32, 16
LOOP = {"epochs": 5, "batch_size": 8}
A_PASS = 2 * (4 * WIDTH + WIDTH**2)  # the backbone's arithmetic for one example


@pytest.fixture
def stream(x64):
    def part(count, seed):
        y = np.repeat(np.arange(2 * TASKS), count // 2)
        centres = np.random.default_rng(0).normal(size=(2 * TASKS, 4))
        return 2 * centres[y] + np.random.default_rng(seed).normal(size=(len(y), 4)), y

    return data.split(data.Dataset(*part(EACH, 1), *part(TESTED, 2)), TASKS, scenario="class")


def network(**options):
    return models.mlp(2 * TASKS, (WIDTH, WIDTH), activation="softplus", **options)


def body(stream):
    params, _ = models.from_linen(network()).init(KEY, stream.spec)
    return dict(sorted(params.items())[:-1])


def on_frozen(stream, *mechanisms, weights=None, rate=0.1, model=None, **options):
    model = models.with_frozen(model or network(), body(stream) if weights is None else weights)
    return methods.learner(model, optax.sgd(rate), *mechanisms, **options)


def opaque(method):
    return methods.Method(*method)


def flops(method, stream, **options):
    def run(stream):
        return training.train(method, stream, KEY, **LOOP | options)

    return float(jax.jit(functools.partial(count_flops, run))(stream))


def same_as_opaque(method, stream, **options):
    ours, reference = (
        jax.jit(lambda s, m=m: training.train(m, s, KEY, **LOOP | options))(stream)
        for m in (method, opaque(method))
    )
    close(ours, reference, 1e-6)


@pytest.fixture
def no_misses(monkeypatch):
    """What is not found in a table comes out as NaN."""

    def poisoned(program, operands, rule):
        return [jnp.full(x.shape, jnp.nan, x.dtype) for x in program.out_avals]

    monkeypatch.setattr(_example_table, "interpret", poisoned)


@pytest.mark.parametrize("frozen_by", ["model", "mechanism"])
def test_a_frozen_backbone_sees_each_example_once_though_it_is_replayed(stream, frozen_by):
    method = on_frozen(stream, methods.derpp(20))
    if frozen_by == "mechanism":
        method = methods.learner(
            network(), optax.sgd(0.1), methods.derpp(20), methods.freeze_backbone()
        )
    same_as_opaque(method, stream)
    passes = TASKS * EACH * 5 * 2 + (TASKS + 1) * TASKS * TESTED
    saved = (flops(opaque(method), stream) - flops(method, stream)) / A_PASS
    assert saved > passes - 2 * TASKS * (EACH + TESTED)  # the last chunks are padded


def test_run_and_sweep_find_every_example_for_all_their_seeds(stream, no_misses):
    make = functools.partial(on_frozen, stream, methods.er(20))
    reference = training.run(opaque(make()), stream, 2, progress=False, **LOOP)
    close(training.run(make(), stream, 2, progress=False, **LOOP), reference, 1e-6)
    options = LOOP | {"progress": False, "evaluate_on": "test", "memory": 2**30}
    trials = training.sweep(make, stream, {"rate": [0.1, 0.2]}, 2, **options)
    (same,) = (trial for trial in trials if trial.settings["rate"] == 0.1)
    close(same.result.info, reference.info, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"mesh": "data=2,model=2"}, {"devices": 2}])
def test_tables_serve_a_mesh(stream, no_misses, where):
    method = on_frozen(stream, methods.lwf(), methods.er(20))
    reference = training.run(opaque(method), stream, 2, progress=False, **LOOP)
    close(training.run(method, stream, 2, progress=False, **LOOP, **where), reference, 1e-6)
    assert training.plan(method, stream, 2, **LOOP, **where).held["features"] > 0


@pytest.mark.slow
def test_a_run_of_inputs_on_the_host_fills_its_tables_again_when_it_resumes(tmp_path, no_misses):
    dataset = dataclasses.replace(blobs(2 * TASKS, dtype=np.float32), on_host=True)
    stream = data.split(dataset, TASKS, scenario="class")
    method = on_frozen(stream, methods.lwf(), methods.er(20))
    run = functools.partial(training.run, stream=stream, progress=False, **LOOP)
    with within_stage(2), pytest.raises(SystemExit):
        run(method, checkpoints=tmp_path)
    close(run(method, checkpoints=tmp_path), run(opaque(method)), 1e-4)


def moving_backbone():
    def end_task(state, task, context):
        return state, jax.tree.map(lambda x: 0.9 * x, context.params)

    return methods.Mechanism("shrinks", init=lambda *_: jnp.zeros(()), end_task=end_task)


def centred(model):
    """Its features have the batch's mean taken off."""

    def apply(params, state, x, task, keys):
        return model.apply(params, state, x - x.mean(0, keepdims=True), task, keys)

    return model._replace(apply=apply)


def noisy(key, x):
    return x + jax.random.normal(key, x.shape)


WHAT_MAY_CHANGE = {
    "augmented": lambda s: on_frozen(s, methods.er(20), augment=noisy),
    "dropout": lambda s: on_frozen(s, model=dropping(s), weights={}),
    "batch statistics": lambda s: on_frozen(s, model=centred(models.from_linen(network()))),
    "moved by a hook": lambda s: methods.learner(
        network(), optax.sgd(0.1), methods.freeze_backbone(), moving_backbone()
    ),
    "half frozen": lambda s: on_frozen(s, weights=dict([*body(s).items()][:1])),
    "bfloat16": lambda s: on_frozen(s, methods.er(20), bfloat16=True),
}


def dropping(stream):
    model = models.from_linen(network(dropout=0.5))
    params, _ = model.init(KEY, stream.spec)
    return models.with_frozen(
        model, {k: x for k, x in params.items() if k != model.layers[-1].name}
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", WHAT_MAY_CHANGE)
def test_features_that_may_change_are_computed(stream, name):
    same_as_opaque(WHAT_MAY_CHANGE[name](stream), stream)


@pytest.mark.slow
def test_seeds_and_points_with_other_backbones_do_not_share_features(stream):
    method = methods.learner(network(), optax.sgd(0.1), methods.freeze_backbone())
    ours, reference = (training.run(m, stream, 2, progress=False) for m in (method, opaque(method)))
    close(ours, reference, 1e-6)

    def make(scale):
        model = models.from_linen(network())
        scaled = model._replace(apply=lambda p, s, x, *rest: model.apply(p, s, scale * x, *rest))
        return on_frozen(stream, model=scaled)

    options = {"grid": {"scale": [1.0, 2.0]}, "evaluate_on": "test", "progress": False}
    ours, reference = (
        [trial.result for trial in training.sweep(own, stream, **options)]
        for own in (make, lambda scale: opaque(make(scale)))
    )
    close(ours, reference, 1e-6)


def test_the_budget_goes_to_the_evaluated_examples_first(stream, monkeypatch):
    method = on_frozen(stream)
    whole = flops(method, stream)
    monkeypatch.setattr(tabulation, "BUDGET", TASKS * TESTED * (8 * WIDTH + 12))
    tested_only = flops(method, stream)
    monkeypatch.setattr(tabulation, "BUDGET", 1)
    assert whole + TASKS * EACH * A_PASS < tested_only < flops(method, stream) - TESTED * A_PASS


@pytest.mark.slow
def test_a_prompt_methods_queries_are_computed_once(tiny_vit, monkeypatch):
    y = np.repeat(np.arange(4), 16)
    x = np.random.default_rng(0).integers(256, size=(64, 8, 8, 3), dtype=np.uint8)
    stream = data.split(
        data.Dataset(x, y, x[::2], y[::2]), 2, scenario="class", normalize="imagenet"
    )
    monkeypatch.setattr(tabulation, "_FLOPS_A_BYTE", 1)
    model = models.pretrained_vit(4, tiny_vit, frozen=True)
    method = methods.learner(model, optax.sgd(0.1), methods.l2p(3, 1, 1))
    same_as_opaque(method, stream)
    # A step is a query, a pass with prompts, and a backward pass with no weight's gradient.
    assert flops(method, stream) < 0.83 * flops(opaque(method), stream)


@pytest.mark.slow
def test_the_commands_ncm_passes_over_each_image_once(tiny_vit, monkeypatch):
    monkeypatch.setattr(tabulation, "_FLOPS_A_BYTE", 1)
    config = recipes.configure("ncm", scenario="class", model="pretrained", weights=tiny_vit)
    config |= {"normalize": "pretrained"}
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    state = method.init(KEY, stream.spec)
    a_pass = count_flops(method.predict, state, stream.spec.zeros(1))
    examples = sum(stream.train.sizes) + sum(stream.test.sizes)
    assert flops(method, stream, epochs=None, steps=1) < 1.25 * examples * a_pass


@pytest.mark.parametrize("name", ["lwf", pytest.param("icarl", marks=pytest.mark.slow)])
def test_a_teacher_sees_each_of_a_tasks_examples_once(stream, name):
    mechanism = methods.lwf() if name == "lwf" else methods.icarl(16)
    method = methods.learner(network(), optax.sgd(0.1), mechanism)
    same_as_opaque(method, stream)
    skipped = TESTED * TASKS * (TASKS + 1) // 2  # future tasks
    saved = (flops(opaque(method), stream) - flops(method, stream)) / A_PASS
    assert saved > TASKS * EACH * 4 + skipped


def test_a_run_finds_its_teachers_outputs(stream, no_misses):
    method = methods.learner(network(), optax.sgd(0.1), methods.lwf())
    ours, reference = (
        training.run(m, stream, 2, progress=False, **LOOP) for m in (method, opaque(method))
    )
    close(ours, reference, 1e-6)


@pytest.mark.slow
def test_a_teacher_that_follows_the_student_is_computed_at_each_step(stream):
    def observe(teacher, step):
        return teacher._replace(params=optax.incremental_update(step.params, teacher.params, 0.2))

    mechanism = methods.lwf()._replace(observe=observe)
    same_as_opaque(methods.learner(network(), optax.sgd(0.1), mechanism), stream)


def last_loss(method, stream):
    return training.train(method, stream, KEY, epochs=2, batch_size=16).info["loss"][-1]


def with_scaled_inputs(stream, scale):
    source = stream.train._source
    source = dataclasses.replace(source, inputs=scale * source.inputs)
    return dataclasses.replace(stream, train=dataclasses.replace(stream.train, _source=source))


THROUGH_A_TABLE = {
    "frozen weights": lambda s, x: last_loss(
        on_frozen(s, methods.er(20), weights=optax.tree.scale(x, body(s))), s
    ),
    "inputs": lambda s, x: last_loss(on_frozen(s, methods.er(20)), with_scaled_inputs(s, x)),
    "teacher": lambda s, x: last_loss(
        methods.learner(network(), optax.sgd(0.02 * x), methods.lwf()), s
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", THROUGH_A_TABLE)
def test_a_gradient_through_a_run_passes_through_its_tables(stream, name):
    loss = jax.jit(functools.partial(THROUGH_A_TABLE[name], stream))
    expected = central_difference(loss, 1.0)
    close(jax.grad(loss)(1.0), expected, 1e-5)
    close(jax.jvp(loss, (1.0,), (1.0,))[1], expected, 1e-5)


def test_future_tasks_cost_nothing_in_class_il(stream):
    method = methods.learner(network(), optax.sgd(0.1))
    same_as_opaque(method, stream, monitor=training.Monitor(every=7, future=True))
    saved = (flops(opaque(method), stream) - flops(method, stream)) / A_PASS
    assert saved > TESTED * TASKS * (TASKS + 1) // 2


def test_a_changed_predict_is_asked_about_future_tasks_too(stream):
    method = methods.learner(network(), optax.sgd(0.1))
    last = method._replace(predict=lambda state, x, task: jnp.eye(8)[jnp.full(len(x), 7)])
    close(training.train(last, stream, KEY).accuracy[:, -1], np.full(TASKS, 0.5))


def test_the_online_score_shares_the_steps_pass(stream):
    method = methods.learner(network(), optax.sgd(0.1), methods.er(20))
    options = {"boundaries": False, "epochs": 1}
    same_as_opaque(method, stream, **options)
    extra = flops(method, stream, **options) - flops(method, stream, eval_online=False, **options)
    assert 0 < extra < 0.01 * TASKS * EACH * A_PASS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["augmented", "dropout", "batch statistics", "bfloat16"])
def test_the_online_score_has_its_own_pass_where_a_steps_differs(stream, name):
    method = WHAT_MAY_CHANGE[name](stream)
    if name == "batch statistics":
        model = centred(models.from_linen(network()))
        method = methods.learner(model, optax.sgd(0.1), methods.er(20))
    same_as_opaque(method, stream, boundaries=False)


MIXING = {
    "mean": lambda x: x - x.mean(0, keepdims=True),
    "largest": lambda x: x / x.max(),
    "attention": lambda x: x @ x.T @ x,
    "reversed": lambda x: x[::-1],
    "rolled": lambda x: jnp.roll(x, 1, 0),
    "sorted": lambda x: jnp.sort(x, 0),
    "summed so far": lambda x: jnp.cumsum(x, 0),
    "by position": lambda x: x + jnp.arange(len(x))[:, None],
    "by a constant": lambda x: x + np.arange(len(x))[:, None],
    "gathered": lambda x: x[x.argmax(1)],
    "scrambled": lambda x: x.reshape(-1, len(x)).T,
    "carried": lambda x: jax.lax.scan(lambda total, row: (total + row,) * 2, x[0] * 0, x)[1],
    "pooled": lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, (3, 1), (1, 1), "SAME"),
    "called back": lambda x: jax.pure_callback(np.flipud, x, x),
    "within a call": jax.jit(lambda x: x - x.mean(0, keepdims=True)),
}
ALONE = {
    "by row": lambda x: jnp.sort(jnp.cumsum(x[:, ::-1], 1), 1) - x.mean(1, keepdims=True),
    "mapped": lambda x: jax.lax.map(lambda row: row / row.sum(), x),
    "looked up": lambda x: jnp.ones((4, 3))[x.argmax(1)],
}


@pytest.mark.parametrize("name", MIXING | ALONE)
def test_a_program_that_mixes_examples_is_told_from_one_that_does_not(name):
    traced = jax.make_jaxpr((MIXING | ALONE)[name])(jnp.ones((EXAMPLES, 4)))
    assert treats_examples_alone(traced) == (name in ALONE)


@pytest.mark.parametrize("statistics", ["running", "batch"])
def test_a_resnet_treats_examples_alone_unless_it_uses_the_batchs_statistics(statistics):
    model = models.from_linen(models.resnet18(2, 4, stem="imagenet", statistics=statistics))
    spec = data.Spec(np.zeros((32, 32, 3), np.float32), 2, 1)
    traced = jax.make_jaxpr(lambda own, x: model.apply(*own, x, None, None)[0])(
        jax.eval_shape(model.init, KEY, spec), spec.zeros(EXAMPLES)
    )
    assert treats_examples_alone(traced) == (statistics == "running")


def test_fingerprints_tell_signs_places_types_and_weights_apart():
    x = jnp.array(blobs(features=16, dtype=np.float32).x_train)
    variants = [x, -x, x[:, ::-1], x.at[:, :2].multiply(-1), jnp.nextafter(x, 9), x.view("int32")]
    found = [fingerprints(own) for own in variants]
    found += [fingerprints(x, weights) for weights in ([x[0], x[1]], [x[1], x[0]])]
    assert len(np.unique(np.concatenate(found), axis=0)) == len(found) * len(x)


def test_a_table_finds_both_fingerprints_that_share_a_first_word():
    known = np.array([[5, 1], [2, 9], [5, 3], [8, 0]], np.uint32)
    wanted = np.array([[5, 3], [5, 1], [5, 2], [9, 0], [2, 9]], np.uint32)
    rows, found = ExampleTable.of(known, np.arange(4)).find(wanted)
    assert found.tolist() == [True, True, False, False, True]
    assert rows[found].tolist() == [2, 0, 1]
