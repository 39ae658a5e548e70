"""Masked targets. The model is a table of logits by token, so NumPy has every answer."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, close, compiled, four_devices
from scipy.special import expit, log_softmax, softmax

from cljax import data, methods, models, optim, training

pytestmark = pytest.mark.usefixtures("x64")
RNG, V, T = np.random.default_rng(0), 12, 5
TABLE, OTHER = RNG.normal(size=(2, V, V))
MODEL = models.from_function(lambda key: jnp.asarray(TABLE), lambda table, x: table[x])
PROBLEM = data.Problem.sequence(T, V)
X = RNG.integers(V, size=(2, 8, T))
LENGTHS = np.array([[5, 1, 0, 2, 5, 5, 3, 1], [1, 4, 4, 5, 0, 0, 2, 5]])
Y = np.where(np.arange(T) < LENGTHS[..., None], RNG.integers(V, size=X.shape), -1)
TASKS = list(zip(X, Y, strict=True))
STREAM = data.from_tasks(TASKS, TASKS, problem=PROBLEM)


def real(task):
    return X[task][Y[task] >= 0], Y[task][Y[task] >= 0]


def loss(table, task):
    x, y = real(task)
    return -log_softmax(table, 1)[x, y].mean()


def gradient(table, x, y):
    """Of the summed loss."""
    total = np.zeros((V, V))
    np.add.at(total, x, softmax(table[x], 1) - np.eye(V)[y])
    return total


def learner(*mechanisms, rate=0.0, **options):
    return methods.learner(MODEL, optax.sgd(rate), *mechanisms, problem=PROBLEM, **options)


def after_task_0(method):
    """Its steps are over, and the table has since become `OTHER`."""
    method, (first, second) = compiled(method), STREAM.train
    state = method.begin_task(method.init(KEY, STREAM.spec), first, KEY)
    state = method.step(state, first.batch(jnp.arange(8)), KEY)[0]
    state = method.end_task(state._replace(params=jnp.asarray(TABLE)), first, KEY)
    return method.begin_task(state, second, KEY)._replace(params=jnp.asarray(OTHER))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("padding", "options"),
    [
        (0, {"batch_size": 8}),
        (4, {"batch_size": 3, "eval_online": True}),
        (1, {"batch_size": 4, "devices": 4, "spread": "batch"}),
        (0, {"batch_size": 2, "eval_tasks": "current"}),
    ],
)
def test_the_figures_are_numpys_over_the_real_tokens(padding, options):
    widths, problem = ((0, 0), (padding, 0)), data.Problem.sequence(T + padding, V)
    tasks = [(np.pad(x, widths), np.pad(y, widths, constant_values=-100)) for x, y in TASKS]
    method = methods.learner(MODEL, optax.sgd(0.0), problem=problem)
    stream = data.from_tasks(tasks, tasks, problem=problem)
    result = training.run(method, stream, progress=False, **options)
    losses = np.array([loss(TABLE, 0), loss(TABLE, 1)])
    accuracy = np.array([np.mean(TABLE[x].argmax(1) == y) for x, y in map(real, (0, 1))])
    close((result.loss[0, -1], result.info["loss"][0]), (losses,) * 2, 1e-6)
    close(result.accuracy[0, -1], accuracy, 1e-6)
    close(result.metrics["perplexity"][0], np.exp(losses).mean(), 1e-6)
    if "eval_online" in options:
        close(
            result.metrics["online_accuracy"][0], np.average(accuracy, weights=LENGTHS.sum(1)), 1e-6
        )


@pytest.mark.slow
def test_forgetting_and_the_gap_are_given_in_loss():
    tasks = [*TASKS, (X[0], Y[0, ::-1])]
    stream = data.from_tasks([*TASKS, None], tasks, problem=PROBLEM)
    monitor = training.Monitor(every=1, record=lambda state: state.params)
    result = training.train(learner(rate=9.0), stream, KEY, steps=4, batch_size=8, monitor=monitor)
    curve = np.array([loss(np.asarray(table), 0) for table in result.curves.record])
    close(result.curves.values["loss"][:, 0], curve)
    close(result.metrics["loss_forgetting"], curve[8] - curve[4])
    close(result.curves.metrics()["loss_gap_height"], curve[5:].max() - curve[4])
    close(result.metrics["untrained_loss_rise"], result.loss[1, 2] - result.initial_loss[2])
    close(result.metrics["average_loss"], result.loss[1, :2].mean())
    close(training.evaluate(learner(), result.state, stream, metric="loss"), result.loss[1])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["whole", "in parts", "pmap", "shard_map", "shard"])
def test_a_step_with_replay_weighs_each_real_token_once(how):
    method = learner(methods.er(8, 0.5), rate=1.0, accumulate=1 if how == "whole" else 3)
    state, batch = after_task_0(method), STREAM.train[1].batch(jnp.arange(8))

    def on_devices(batch):
        return method.step(state, batch, KEY, axis_name="i")[0].params

    if how == "pmap":
        found = jax.pmap(on_devices, "i")(
            jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), batch)
        )[0]
    elif how == "shard_map":
        specs = {"in_specs": jax.P("i"), "out_specs": jax.P()}
        found = jax.jit(jax.shard_map(on_devices, mesh=four_devices(), **specs))(batch)
    else:
        method = training.shard(method, 4, params=True) if how == "shard" else method
        found = jax.jit(method.step)(state, batch, KEY)[0].params
    old, new = (gradient(OTHER, *real(task)) / LENGTHS[task].sum() for task in (0, 1))
    close(found, OTHER - new - 0.5 * old)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["derpp", "si", "lwf", "function_memory"])
def test_accumulation_leaves_a_run_with_dropout_as_it_was(name):
    dropout = nn.Dropout(0.3, deterministic=False)
    net = models.Model(
        MODEL.init,
        lambda table, state, x, task, keys: (
            models.Output(
                table[x]
                if keys is None
                else jax.vmap(lambda z, k: dropout.apply({}, z, rng=k))(table[x], keys)
            ),
            state,
        ),
    )

    def run(parts):
        mechanisms = getattr(methods, name)(), methods.er(4, replay_size=3)
        method = methods.learner(
            net, optax.sgd(0.5), *mechanisms, problem=PROBLEM, accumulate=parts
        )
        return jax.jit(lambda: training.train(method, STREAM, KEY, batch_size=5))().state

    close(run(2), run(1), 1e-8)


def added_loss(mechanism):
    method = learner(mechanism)
    info = jax.jit(method.step)(after_task_0(method), STREAM.train[1].batch(jnp.arange(8)), KEY)[1]
    return info["loss"] - loss(OTHER, 1)


def test_der_and_working_memory_hold_the_eight_likeliest_tokens_alone():
    x, top = real(0)[0], np.argsort(-TABLE, 1)[:, :8]
    then, now = (np.take_along_axis(log_softmax(t, 1), top, 1)[x] for t in (TABLE, OTHER))
    close(added_loss(methods.der(8, 0.3)), 0.3 * np.mean((now - then) ** 2))
    change = np.exp(now) - np.exp(then)
    distance = np.sqrt((change**2).sum(1) + change.sum(1) ** 2).mean()
    close(added_loss(methods.function_memory(8, 3.0)), 1.5 * distance)
    for mechanism in (methods.derpp(8), methods.function_memory(8)):
        kept = jax.eval_shape(learner(mechanism).init, KEY, STREAM.spec).mechanisms
        assert max(x.size for x in jax.tree.leaves(kept)) == 8 * T * 8


@pytest.mark.parametrize("over_tasks", ["mean", "sum"])
def test_lwf_distils_over_the_new_real_tokens_and_not_in_the_first_task(over_tasks):
    p, q = (log_softmax(table / 2, 1)[real(1)[0]] for table in (TABLE, OTHER))
    lwf = methods.lwf(0.7, over_tasks=over_tasks)
    close(added_loss(lwf), 0.7 * 4 * (np.exp(p) * (p - q)).sum(1).mean())
    state = learner(lwf).init(KEY, STREAM.spec)._replace(params=jnp.asarray(OTHER))
    close(jax.jit(learner(lwf).step)(state, data.Batch(*TASKS[0]), KEY)[1]["loss"], loss(OTHER, 0))


def fisher(**options):
    return after_task_0(learner(methods.ewc(**options))).mechanisms["ewc"].fisher


@pytest.mark.slow
def test_the_fisher_is_of_each_sequences_gradient_over_the_real_tokens():
    squares = [gradient(TABLE, x[y >= 0], y[y >= 0]) ** 2 for x, y in zip(*TASKS[0], strict=True)]
    close((fisher(), fisher(fisher_examples=20)), (sum(squares) / LENGTHS[0].sum(),) * 2)
    one = np.asarray(fisher(fisher_examples=1))
    assert any(np.allclose(one, x / max(n, 1)) for x, n in zip(squares, LENGTHS[0], strict=True))


def test_mas_reads_no_padding():
    found, expected = after_task_0(learner(methods.mas())).mechanisms["mas"].fisher, 0
    for x, n in zip(X[0], LENGTHS[0], strict=True):
        expected += np.bincount(x[:n], minlength=V)[:, None] * abs(2 * TABLE) / max(n, 1) / 8
    close(found, expected)


def test_the_sampled_fisher_is_one_tokens_on_average():
    method = learner(methods.ewc(fisher="sampled"))
    many = data.Task.from_arrays(*(np.tile(z, (500, 1)) for z in TASKS[0]), problem=PROBLEM)
    state = jax.jit(method.end_task)(method.init(KEY, STREAM.spec), many, KEY)
    p, shares = softmax(TABLE, 1), np.bincount(real(0)[0], minlength=V) / LENGTHS[0].sum()
    close(state.mechanisms["ewc"].fisher, shares[:, None] * p * (1 - p), 0.003)


def test_hcgd_measures_a_step_on_the_real_tokens():
    optimizer = optax.chain(optax.sgd(1.0), optim.hcgd(0.5, 0.2, measure="exact"))
    method = methods.learner(MODEL, optimizer, problem=PROBLEM)
    state = jax.jit(method.step)(method.init(KEY, STREAM.spec), data.Batch(*TASKS[0]), KEY)[0]
    x, y = real(0)
    proposed = TABLE - gradient(TABLE, x, y) / len(x)

    def distance(table):
        return jnp.linalg.norm(jax.nn.softmax(table[x]) - softmax(TABLE[x], 1), axis=1).mean()

    close(state.params, proposed - 0.1 * jax.grad(distance)(proposed))


@pytest.mark.slow
@pytest.mark.parametrize(
    "mechanism",
    [
        methods.er(64, 3.0, replay_size=64),
        methods.agem(8),
        methods.ewc(9.0),
        methods.lwf(9.0),
    ]
    + [methods.function_memory(8, 9.0)],
    ids=lambda mechanism: mechanism.name,
)
def test_an_anchored_task_is_guarded_and_never_trained_on(mechanism):
    known = np.where(Y[0] < 0, -1, TABLE.argmax(1)[X[0]])
    tasks = [(X[0], known), (X[0], np.where(Y[0] < 0, -1, TABLE.argmin(1)[X[0]]))]
    stream = data.from_tasks(tasks, tasks, problem=PROBLEM)

    def run(stream):
        method = learner(mechanism, rate=3.0)
        return jax.jit(lambda: training.train(method, stream, KEY, steps=6, batch_size=8))()

    guarded, evaluated = run(stream.anchor([0])), run(stream.reschedule([1]))
    close(guarded.initial_loss, evaluated.initial_loss)
    rises = [result.metrics["untrained_loss_rise"] for result in (guarded, evaluated)]
    assert guarded.trained == ((False, True),) and rises[0] < 0.8 * rises[1]


def test_der_keeps_an_anchored_tasks_sequences_with_their_likeliest_tokens():
    task, method = dataclasses.replace(STREAM.train[0], anchored=True), learner(methods.der(8))
    state = jax.jit(method.end_task)(method.init(KEY, STREAM.spec), task, KEY)
    kept = state.mechanisms["der"].examples
    close((kept.inputs, kept.labels), TASKS[0])
    close(kept.extras.tokens, np.argsort(-TABLE, 1)[X[0], :8])


@pytest.mark.parametrize("mechanism", [methods.si(), methods.second_batch()])
def test_a_method_that_cannot_use_an_anchor_says_so(mechanism):
    with pytest.warns(UserWarning, match="keeps nothing of an anchored task"):
        jax.eval_shape(lambda: training.train(learner(mechanism), STREAM.anchor([0]), KEY))


@pytest.mark.slow
def test_unknown_labels_of_a_multi_label_problem_do_not_count():
    x, y = RNG.normal(size=(9, 3)), RNG.integers(-1, 2, (9, 3))
    model = models.from_function(lambda key: jnp.ones(3), lambda w, x: w[None] * x)
    stream = data.from_tasks([(x, y)], [(x, y)], problem=data.Problem.multi_label())
    method = methods.learner(model, optax.sgd(1.0), problem=stream.problem)
    result, known = training.train(method, stream, KEY, batch_size=9), y >= 0
    close(result.initial_loss[0], -np.log(expit((2 * y - 1) * x))[known].mean())
    close(result.initial_accuracy[0], ((x > 0) == y)[known].mean())
    close(result.state.params, 1 - ((expit(x) - y) * x * known).sum(0) / known.sum())
    assert "perplexity" not in result.metrics


def started(method, stream=STREAM, **options):
    return jax.eval_shape(lambda: training.train(method, stream, KEY, **options))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.from_tasks(TASKS, TASKS), r"shape \(8, 5\).*Problem\.sequence"),
        (
            lambda: data.from_tasks(TASKS, [TASKS[0], (X[1], 0 * Y[1] - 1)], problem=PROBLEM),
            r"test\[1\] is masked",
        ),
        (lambda: data.from_tasks(*[[(X[0], Y[0] + V)]] * 2, problem=PROBLEM), "they end at 11"),
        (lambda: started(learner(methods.icarl())), "icarl needs classes, and this is a sequence"),
        (lambda: started(learner(methods.ewc(fisher="exact"))), "empirical or sampled, not exact"),
        (lambda: started(learner(), STREAM.anchor([0]), boundaries=False), "needs boundaries"),
        (lambda: STREAM.anchor([0, 1]), "none is left"),
        (lambda: data.stack([STREAM.anchor([0])] * 2), "has anchored tasks"),
        (
            lambda: methods.learner(nn.Dense(V), optax.sgd(1), methods.er_ace(), accumulate=2).init(
                KEY, dataclasses.replace(STREAM.spec, problem=data.Problem.classification())
            ),
            "needs its batch whole",
        ),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
