"""L2P, DualPrompt and CODA-Prompt."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close, compiled

from cljax import cli, data, methods, models, recipes
from cljax.methods._prompts.coda_prompt import component_weights
from cljax.models import Layer, Model, Output
from cljax.testing._transformer import tiny_transformer

pytestmark = pytest.mark.usefixtures("x64")

with jax.enable_x64(True):
    STREAM = data.split(blobs(), 3)


def spy(blocks):
    """An input is its query and its one token. A block adds what it is given to that token."""

    def block(params, state, x, keys):
        if isinstance(x, tuple):
            return x[0] + (x[1] + 10 * x[2]).sum(1, keepdims=True), state
        return x, state

    def head(params, state, x, keys):
        return x + params["head"][None], state

    layers = [Layer("tokens", lambda params, state, x, keys: (x[:, None], state))]
    layers += [Layer(i, block, takes_prefix=True) for i in range(blocks)]
    layers += [Layer("pool", lambda params, state, x, keys: (x[:, 0], state)), Layer("head", head)]
    return Model(
        lambda key, spec: ({"head": jnp.zeros(2)}, {}),
        lambda params, state, x, task, keys: (Output(x, x), state),
        tuple(layers),
    )


def with_prompts(mechanism, blocks, scenario="class", **prompts):
    """Two tasks have begun, of a class each, and the prompts are then set."""
    method = methods.learner(spy(blocks), optax.sgd(1.0), mechanism)
    state = method.init(KEY, data.Spec(np.zeros(2), 2, 3, scenario))
    for index in range(2):
        task = data.Task.from_arrays(np.eye(2), np.arange(2), index)
        state = method.begin_task(state, task, KEY)
    state.params["prompts"].update({k: jnp.asarray(x, float) for k, x in prompts.items()})
    return method, state


@pytest.mark.slow
def test_each_example_chooses_its_prompts_and_a_vote_warns():
    queries, pool = np.eye(2)[[0, 0, 1]], {"keys": np.eye(2), "tokens": [[[1, 2]], [[3, 4]]]}
    method, state = with_prompts(methods.l2p(2, 1, 1, read="prompts"), 1, **pool)
    close(method.predict(state, queries), np.array([[1, 2], [1, 2], [3, 4]]))
    with pytest.warns(UserWarning, match="gives that task away"):
        method, state = with_prompts(methods.l2p(2, 1, 1, read="prompts", vote=True), 1, **pool)
    close(method.predict(state, queries), np.array([[1, 2]] * 3))


@pytest.mark.slow
def test_l2p_reads_the_mean_of_its_closest_prompts_and_pulls_their_keys_alone():
    pool = {"keys": [[0, 5], [-1, 0], [3, 4]], "tokens": np.arange(12).reshape(3, 2, 2)}
    method, state = with_prompts(methods.l2p(3, 2, 2, key_pull=0.5, read="prompts"), 1, **pool)
    query = np.array([[1.0, 0]])
    close(method.predict(state, query), np.array([[5, 6]]))
    after, info = method.step(state, data.Batch(query, np.array([0])), KEY)
    close(info["loss"], np.log(1 + np.e) + 0.5 * (2 - 0.6))
    close(after.params["prompts"]["keys"][:2], np.array([[0.1, 5], [-1, 0]]))
    method, state = with_prompts(methods.l2p(3, 2, 2, read="class"), 1, **pool)
    close(method.predict(state, query), query)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["class", "task"])
def test_dualprompt_trains_the_tasks_expert_and_predicts_by_the_closest_that_has_begun(scenario):
    experts = np.arange(1.0, 4).reshape(3, 1, 1, 1, 1) * np.array([[[1, 0]], [[0, 0.1]]])
    prompts = {"shared": [[[[7, 0]], [[0, 0.7]]]], "experts": experts}
    prompts["keys"] = [[1, 1], [0, 1], [1, 0]]
    method, state = with_prompts(methods.dualprompt(1, 1, 1), 3, scenario, **prompts)
    query, expert = np.array([[1.0, 0]]), 1 if scenario == "class" else 2
    close(method.predict(state, query, 1), query + 7 + expert)
    after, info = method.step(state, data.Batch(query, np.array([0])), KEY)
    close(info["loss"], np.log(1 + 1 / np.e) + 1)
    moved = abs(after.params["prompts"]["experts"] - experts).max((1, 2, 3, 4))
    assert (moved > 0).tolist() == [False, True, False]


def test_a_new_expert_starts_from_the_last_and_one_that_returns_is_kept():
    experts = np.arange(12.0).reshape(3, 1, 2, 1, 2)
    method, state = with_prompts(methods.dualprompt(1, 0, 1), 1, experts=experts)
    for index, expected in ((2, experts[[0, 1, 1]]), (0, experts)):
        begun = method.begin_task(state, data.Task.from_arrays(np.eye(2), [0, 1], index), KEY)
        close(begun.params["prompts"]["experts"], expected)


def test_codas_weights_are_cosines_with_no_softmax():
    query = jnp.array([[3.0, 4]])
    close(component_weights(query, jnp.ones((2, 2)), jnp.eye(2)), np.array([[0.6, 0.8]]))
    close(component_weights(query, jnp.array([[4.0, 3]]), jnp.array([[0, 2.0]]))[0, 0], 0.5**0.5)


def test_coda_mixes_the_components_of_the_tasks_so_far():
    keys, prefixes = np.array([[1, 0], [0, 1], [1, 1]]), np.eye(4)[[0, 3, 1]]
    pool = {"attention": np.ones((3, 2)), "keys": keys, "prefixes": prefixes}
    pool = {name: x[None, :, None] for name, x in pool.items()}
    method, state = with_prompts(methods.coda_prompt(3, 1, 1), 2, **pool)
    close(method.predict(state, np.array([[3.0, 4]])), np.array([[3 + 0.6, 4 + 8]]))


@pytest.mark.slow
def test_codas_components_start_orthonormal():
    method = methods.learner(tiny_transformer(6), optax.sgd(0.1), methods.coda_prompt(3, 1, 2))
    for x in jax.jit(method.init)(KEY, STREAM.spec).params["prompts"].values():
        close(x[1, :, 0] @ x[1, :, 0].T, np.eye(3), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l2p", "dualprompt", "coda-prompt"])
def test_the_backbone_and_other_tasks_prompts_stay_under_weight_decay(name):
    entry = methods.registry()[name]
    masked = [methods.freeze_backbone()] * (name == "l2p")  # which must spare the prompts
    method = methods.learner(
        tiny_transformer(6), optax.adamw(0.1), entry.factory(**entry.small), *masked
    )
    method, task = compiled(method), STREAM.train[1]
    start = method.begin_task(method.init(KEY, STREAM.spec), task, KEY)
    moves = optax.tree.sub(
        method.step(start, task.batch(jnp.arange(8)), KEY)[0].params, start.params
    )
    assert {k for k, x in moves.items() if optax.tree.norm(x) > 0} == {"prompts", "head"}
    if name != "l2p":
        keys = moves["prompts"]["keys"].swapaxes(0, int(name == "coda-prompt")).reshape(3, -1)
        assert keys.any(1).tolist() == [False, True, False]


def test_a_prefix_joins_a_real_blocks_keys_and_values():
    """Repeating all of a block's own keys and values changes no softmax."""
    model = tiny_transformer(6)
    params, x = model.init(KEY, STREAM.spec)[0], jax.random.normal(KEY, (2, 3, 4))
    own, block = params["block_0"], jax.jit(lambda x: model.layers[1].apply(params, {}, x, None)[0])
    normed = jax.nn.standardize(x, epsilon=1e-6)
    keys, values = (normed @ own[name]["kernel"] for name in ("key", "value"))
    close(block((x, keys, values)), block(x))
    assert abs(block((x, values, keys)) - block(x)).max() > 0.01


def test_a_model_without_blocks_is_refused():
    with pytest.raises(ValueError, match="needs a transformer of at least 5 blocks, .* has 0"):
        methods.learner(models.mlp(6), optax.sgd(0.1), methods.dualprompt()).init(KEY, STREAM.spec)


@pytest.mark.slow
def test_the_command_runs_them_and_marks_a_vote(tiny_vit, tmp_path, capsys):
    words = f"run --method l2p,coda-prompt --tasks 2 --set steps=2 --set vote=true --out {tmp_path}"
    with jax.enable_x64(False):
        assert cli.main([*words.split(), "--set", f"weights={tiny_vit}"]) == 0
    leak = "A vote over a test batch, which holds one task, gives that task away."
    assert f"* l2p: {leak}" in capsys.readouterr().out
    results = json.loads((tmp_path / "coda-prompt/results.json").read_text())
    assert results["finished"] and not [x for x in results["warnings"] if "vote" in x]


@pytest.mark.parametrize("name", ["l2p", "dualprompt"])
def test_the_papers_preset_starts_prompts_and_keys_as_the_authors_code_does(name):
    config = recipes.configure(name, "split-cifar100", preset="vit")
    entry = methods.registry()[name]
    mechanism = entry.factory(**{key: config[key] for key in entry.settings})
    method = methods.learner(spy(5), optax.sgd(1.0), mechanism)
    for x in method.init(KEY, data.Spec(np.zeros(2), 2, 10)).params["prompts"].values():
        assert 0 <= x.min() < 0.002 and 0.008 < x.max() < 0.01
