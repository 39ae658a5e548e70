"""What a step holds: no whole vocabulary, no whole attention, and no undivided pass of a hook."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, close

from cljax import data, methods, models, optim
from cljax._factored_logits import FactoredLogits
from cljax._jaxprs import equations, without_dead_code
from cljax.models import _blockwise_attention
from cljax.testing._devices import over_devices

V, T = 4101, 3  # two chunks, of which the second is longer
PROBLEM = data.Problem.sequence(T, V)
TOKENS = np.random.default_rng(0).integers(V, size=(2, 8, T + 1))
TOKENS[:, 0, 1] = V - 1
LABELS = np.where(np.arange(T) <= np.arange(8)[:, None], TOKENS[..., 1:], -1)
TASKS = list(zip(TOKENS[..., :-1], LABELS, strict=True))
PARTS = {
    "distilling": lambda: [methods.lwf(), methods.derpp(8), methods.ewc(1.0)],
    "own passes": lambda: [methods.function_memory(8), methods.agem(8), methods.mas(1e-3)],
}


def plain(model):
    """A copy of an output has forgotten its factors."""

    def apply(*arguments):
        output, state = model.apply(*arguments)
        return output._replace(logits=output.logits), state

    return model._replace(apply=apply)


def two_tasks(method, stream):
    def one(state, task):
        state = method.begin_task(state, task, KEY)
        state, info = method.step(state, task.batch(jnp.arange(8)), KEY)
        return method.end_task(state, task, KEY), info

    return lambda: jax.lax.scan(
        lambda state, i: one(state, stream.train[i]), method.init(KEY, stream.spec), jnp.arange(2)
    )


def products(fn):
    """The shapes of all that are computed."""
    traced = without_dead_code(jax.make_jaxpr(fn)())
    return {e.outvars[0].aval.shape for e in equations(traced) if e.primitive.name == "dot_general"}


@pytest.mark.slow
@pytest.mark.parametrize(("parts", "tied"), [("distilling", True), ("own passes", False)])
def test_chunks_of_a_vocabulary_train_as_all_of_it_does(parts, tied):
    stream, model = (
        data.from_tasks(TASKS, TASKS, problem=PROBLEM),
        models.decoder(V, 8, 1, tied=tied),
    )
    chunked, whole = (
        two_tasks(
            methods.learner(own, optax.sgd(0.1), *PARTS[parts](), problem=PROBLEM, accumulate=n),
            stream,
        )
        for own, n in ((model, 2), (plain(model), 1))
    )
    assert any(V in shape for shape in products(whole))
    assert not any(V in shape for shape in products(chunked))
    close(jax.jit(chunked)(), jax.jit(whole)(), 3e-4)


@pytest.mark.slow
def test_chunks_and_blocks_work_under_shard_map(monkeypatch):
    monkeypatch.setattr(_blockwise_attention, "_QUERIES", 1)
    monkeypatch.setattr(_blockwise_attention, "_MOST_LOOPS", 1)
    stream = data.from_tasks(TASKS, TASKS, problem=PROBLEM)
    model = models.decoder(V, 4, 1, 1, remat=True)
    method = methods.learner(model, optax.sgd(0.1), methods.derpp(8), problem=PROBLEM)
    arguments = method.init(KEY, stream.spec), stream.train[0].batch(jnp.arange(8)), KEY
    close(
        over_devices(method, "shard_map").step(*arguments), jax.jit(method.step)(*arguments), 1e-5
    )


@pytest.mark.usefixtures("x64")
def test_the_chunked_loss_has_the_second_derivatives_of_the_plain_one():
    rng = np.random.default_rng(0)
    at, along = ((rng.normal(size=(8, T, 4)), rng.normal(size=(V, 4))) for _ in range(2))

    def chunked(features, table):
        return PROBLEM.loss(FactoredLogits(None, features, table), LABELS[0], None).sum()

    def whole(features, table):
        rows = optax.softmax_cross_entropy(features @ table.T, jax.nn.one_hot(LABELS[0], V))
        return rows.mean(1, where=LABELS[0] >= 0).sum()

    def derivatives(loss):
        return jax.jit(lambda *xs: jax.jvp(jax.value_and_grad(loss, (0, 1)), *xs))(at, along)

    close(derivatives(chunked), derivatives(whole))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "parts",
    [
        lambda: [methods.agem(8)],
        lambda: [methods.mir(8, candidates=8)],
        lambda: [methods.function_memory(8, distance="l2", measure="jvp")],
        lambda: [methods.second_batch()],
    ],
)
def test_accumulate_divides_a_hooks_own_pass(parts):
    x, y = np.random.default_rng(0).normal(size=(2, 8, 5)), np.arange(16).reshape(2, 8) % 3
    stream = data.from_tasks(*[list(zip(x, y, strict=True))] * 2)
    optimizer = optax.chain(optax.sgd(0.1), optim.hcgd())

    def built(count):
        method = methods.learner(models.mlp(3, (7,)), optimizer, *parts(), accumulate=count)
        return method, method.begin_task(method.init(KEY, stream.spec), stream.train[0], KEY)

    def most_examples(method, state):
        found = products(lambda: method.step(state, stream.train[0].batch(jnp.arange(8)), KEY))
        return max(shape[0] for shape in found if shape[1:] == (3,) and shape[0] != 7)

    divided, whole = built(4), built(1)
    assert most_examples(*divided) <= 4 and most_examples(*whole) >= 8
    close(*(jax.jit(two_tasks(method, stream))() for method, _ in (divided, whole)))


@pytest.mark.slow
def test_planned_memory_grows_as_the_tokens_do():
    def planned(length):
        problem, tokens = data.Problem.sequence(length, V), np.zeros((1, length), "i")
        model = models.decoder(V, 32, 2, remat=True)
        method = methods.learner(model, optax.sgd(0.1), problem=problem)
        state = jax.eval_shape(
            method.init, KEY, data.Spec(tokens[0], V, 1, "domain", problem=problem)
        )
        compiled = jax.jit(method.step).lower(state, data.Batch(tokens, tokens), KEY).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert planned(8192) < 4.5 * planned(2048)
