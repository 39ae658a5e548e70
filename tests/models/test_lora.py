import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx, traverse_util
from helpers import KEY, blobs, close

from cljax import cli, data, methods, models, recipes, training
from cljax.models._block import dense
from cljax.models._frozen import trained_part

SPEC, X = data.Spec(np.zeros(4, "f"), 6, 3), np.random.default_rng(0).normal(size=(5, 4))


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Dense(5)(x))
        return nn.Dense(6)(x)


def paths(params):
    return {"/".join(map(str, path)) for path in traverse_util.flatten_dict(params)}


def logits(model, params):
    return trained_part(model).apply(params, {}, X, jnp.zeros(5, int), None)[0].logits


@pytest.mark.slow
def test_it_starts_as_the_network_and_adds_the_scaled_product():
    model = models.with_lora(Plain(), 2, scale=0.5, spec=SPEC)
    params, _ = trained_part(model).init(KEY, SPEC)
    adapter, head, frozen = params["Dense_0"]["kernel_lora"], params["Dense_1"], model.frozen[0]
    assert paths(params) == paths({"Dense_0": {"kernel_lora": adapter}, "Dense_1": head})

    def by_hand(change):
        hidden = np.tanh(X @ frozen["Dense_0"]["kernel"] + change)
        return hidden @ head["kernel"]

    close(logits(model, params), by_hand(0), 1e-5)
    adapter["up"] = jnp.arange(10.0).reshape(2, 5)
    close(logits(model, params), by_hand(0.5 * X @ adapter["down"] @ adapter["up"]), 1e-5)


def test_a_transformers_queries_and_values_are_adapted_unless_others_are_named(tiny_vit):
    def adapted(**options):
        model = models.with_lora(models.pretrained_vit(6, tiny_vit, frozen=True), 2, **options)
        spec = data.Spec(np.zeros((8, 8, 3), "f"), 6, 3)
        params = jax.eval_shape(trained_part(model).init, KEY, spec)[0]
        return {path.partition("/kernel_lora")[0] for path in paths(params) if "lora" in path}

    assert adapted() == {f"block_{i}/{name}" for i in range(5) for name in ("query", "value")}
    assert adapted(targets=["block_1/key", "patches"]) == {"block_1/key", "embedding/patches"}
    with pytest.raises(ValueError, match="Did you mean 'query'"):
        adapted(targets=["querry"])


@pytest.mark.slow
def test_a_transformers_blocks_add_their_adapters_as_merging_would(tiny_vit):
    network = models.pretrained_vit(6, tiny_vit, frozen=True)
    merging = network._replace(layers=None)
    images = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype("f")
    apart, merged = (
        trained_part(models.with_lora(x, 2, scale=0.5, targets=["block_1", "block_4", "patches"]))
        for x in (network, merging)
    )
    params = jax.jit(merged.init)(KEY, data.Spec(images[0], 6, 3))[0]
    params = optax.tree.add_scale(params, 0.3, optax.tree.random_like(KEY, params))

    def in_turn(params):
        x = images
        for layer in apart.layers:
            x = layer.apply(params, {}, x, None)[0]
        return x

    def whole(model):
        return lambda params: model.apply(params, {}, images, jnp.zeros(2, int), None)[0].logits

    def with_gradient(fn):
        return jax.jit(jax.value_and_grad(lambda params: jnp.sin(fn(params)).sum()))(params)

    expected = with_gradient(whole(merged))
    close(with_gradient(whole(apart)), expected, 1e-4)
    close(with_gradient(in_turn), expected, 1e-4)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_step_sees_a_change_that_16_bits_cannot_add_to_its_weight(bfloat16):
    network = models.from_function(
        lambda key: {"kernel": jnp.ones((1, 1))}, lambda params, x: x @ params["kernel"]
    )
    model = models.with_lora(models.with_frozen(network, {"kernel": jnp.ones((1, 1))}), 1)
    problem = data.Problem.regression()
    method = methods.learner(model, optax.sgd(1.0), bfloat16=bfloat16, problem=problem)
    adapter = {"down": jnp.ones((1, 1)), "up": jnp.full((1, 1), 2.0**-9)}
    state = method.init(KEY, data.Spec(np.zeros(1, "f"), 1, 1, "domain", problem=problem))
    state = state._replace(params={"kernel_lora": adapter})
    state, _ = jax.jit(method.step)(state, data.Batch(jnp.ones((1, 1)), jnp.ones((1, 1))), KEY)
    # The residual is the change itself, so a step at rate 1 on half its square takes it back.
    assert state.params["kernel_lora"]["up"].item() == 0


def test_layers_and_statistics_in_16_bits_take_a_small_change_and_keep_their_types():
    def layer(params, state, x, keys):
        y = x @ params["body"]["kernel"]
        return y, {"mean": state["mean"] + y.mean()}

    one = jnp.ones((1, 1), jnp.bfloat16)
    network = models.Model(None, None, (models.Layer("body", layer),))
    model = models.with_lora(models.with_frozen(network, {"body": {"kernel": one}}), 1)
    params = {"body": {"kernel_lora": {"down": one, "up": one / 512}}}
    y, state = trained_part(model).layers[0].apply(params, {"mean": one}, one, None)
    assert y.item() == 1 + 2**-9 and state["mean"].dtype == jnp.bfloat16


def test_a_transformers_block_in_16_bits_rounds_only_the_sum_so_a_small_change_counts():
    kernel = jnp.stack([jnp.ones(64), jnp.arange(64) / 2**13])  # outputs between 1 and the next
    adapter = {"down": jnp.array([[1.0], [0.0]]), "up": jnp.full((1, 64), 2.0**-9)}
    x, params = optax.tree.cast((jnp.ones((1, 2)), {"kernel": kernel}), jnp.bfloat16)
    adapted = params | {"kernel_lora": optax.tree.cast(adapter, jnp.bfloat16)}
    change = np.array(dense(adapted, x), float) - np.array(dense(params, x), float)
    assert change.mean() == 2**-9
    slopes = jax.grad(lambda own: dense(own, x).astype("f").sum())(adapted)
    assert (slopes["kernel_lora"]["up"] == 1).all()


def equinox_network():
    import equinox as eqx

    def make(key):
        one, two = jax.random.split(key)
        layers = eqx.nn.Linear(4, 5, key=one), eqx.nn.Lambda(jnp.tanh), eqx.nn.Linear(5, 6, key=two)
        return eqx.nn.Sequential(layers)

    return models.from_equinox(make)


@pytest.mark.parametrize(
    "network",
    [
        lambda: models.mlp(6, (5,)),
        lambda: models.from_nnx(
            lambda r: nnx.Sequential(nnx.Linear(4, 5, rngs=r), nnx.tanh, nnx.Linear(5, 6, rngs=r))
        ),
        equinox_network,
    ],
)
def test_any_kind_of_model_takes_adapters_and_its_layers_use_them(network):
    model = models.with_lora(network(), 3, spec=SPEC)
    params = jax.tree.map(lambda x: x + 0.1, trained_part(model).init(KEY, SPEC)[0])
    assert optax.tree.size(params) == 3 * (4 + 5) + 5 * 6 + 6
    x = X
    for layer in trained_part(model).layers:
        x = layer.apply(params, {}, x, None)[0]
    close(x, logits(model, params), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ewc", "lwf", "derpp", "function-memory", "efc"])
def test_a_mechanism_acts_on_the_adapters_and_the_head_alone(name):
    stream = data.split(blobs(dtype="f"), 3)
    model, entry = models.with_lora(models.mlp(6, (301,)), 1, spec=SPEC), methods.registry()[name]

    def trained(*mechanisms):
        method = methods.learner(model, optax.sgd(0.01), *mechanisms)
        return jax.jit(lambda stream: training.train(method, stream, KEY, steps=3))(stream).state

    state, plain = trained(entry.factory()), trained()
    assert not [x for x in jax.tree.leaves(state) if x.shape[-2:] == (4, 301)]
    ups = (own.params["layers_1"]["kernel_lora"]["up"] for own in (state, plain))
    assert 1e-6 < abs(next(ups) - next(ups)).max() < 10


@pytest.mark.slow
def test_the_command_adapts_a_transformer_and_any_other_model(tiny_vit, tmp_path, capsys):
    words = ["run", "--tasks", "2", "--set", "lora_rank=2", "--set", "steps=2", "--method"]
    transformer = ["--set", "model=pretrained", "--set", f"weights={tiny_vit}"]
    assert cli.main([*words, "ewc", *transformer, "--out", str(tmp_path / "vit")]) == 0
    assert cli.main([*words, "sgd", "--out", str(tmp_path / "mlp")]) == 0
    assert "warning: lora" not in capsys.readouterr().err


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Give spec="):
        recipes.make_method(recipes.configure("sgd", lora_rank=2), 10)
    with pytest.raises(ValueError, match="a matrix outside the head"):
        models.with_lora(models.mlp(6, ()), spec=SPEC)
    for method, settings in (("sgd", {"backbone": "frozen"}), ("l2p", {}), ("ranpac", {})):
        with pytest.raises(ValueError, match="lora_rank has no effect"):
            recipes.configure(method, lora_rank=2, **settings)
