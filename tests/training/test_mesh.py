"""`mesh=`, on four virtual devices. `tests/accelerators/mesh.py` tries every method on eight."""

import dataclasses
import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close
from jax import P
from stopping import within_stage

from cljax import cli, data, methods, models, training
from cljax.training import _memory, _runner
from cljax.training._parallel.mesh import make_mesh
from cljax.training._parallel.partition import Partition

TOKENS = np.random.default_rng(0).integers(4100, size=(2, 7, 6))
TEXT = data.from_tasks(
    *[[(x[:, :-1], x[:, 1:]) for x in TOKENS]] * 2, problem=data.Problem.sequence(5, 4100)
)


def classifier(rate=0.1):
    parts = methods.ewc(0.3), methods.lwf(), methods.er_ace(7, replay_size=5)
    return methods.learner(models.mlp(6, (8,)), optax.sgd(rate, 0.5), *parts)


def run(on_host=False, **options):
    stream = data.split(dataclasses.replace(blobs(dtype="f"), on_host=on_host), 2)
    return training.run(classifier(), stream, 2, batch_size=8, progress=False, **options)


@functools.cache
def on_one_device():
    return run()


def share(x):
    return x.sharding.shard_shape(x.shape)


def language_model(*parts, **sizes):
    model = models.decoder(4100, 16, 2, **sizes, remat=True)
    return methods.learner(model, optax.sgd(0.1, 0.5), *parts, problem=TEXT.problem)


def specs(method, mesh="data=2,model=2", rules=()):
    shapes = jax.eval_shape(method.init, KEY, TEXT.spec)
    return Partition(make_mesh(mesh), rules).specs(shapes)


@pytest.mark.slow
def test_seeds_share_a_mesh_with_the_model_and_read_from_the_host():
    result = run(on_host=True, mesh={"seeds": 2, "model": 2})
    close(result, on_one_device(), 1e-5)
    kernels = [x for x in jax.tree.leaves(result.state) if x.shape == (2, 4, 8)]
    assert [share(x) for x in kernels] == [(1, 4, 4)] * 5


@pytest.mark.slow
def test_a_run_resumes_on_another_mesh_and_on_none(tmp_path, monkeypatch):
    monkeypatch.setattr(_runner, "_SECONDS_A_CALL", 0)
    checkpoints = training.Checkpoints(tmp_path, config={})
    with within_stage(0), pytest.raises(SystemExit):
        run(mesh="data=2,model=2", checkpoints=checkpoints)
    with within_stage(1), pytest.raises(SystemExit):
        run(mesh="seeds=2,data=2", checkpoints=checkpoints)
    close(run(checkpoints=checkpoints), on_one_device(), 1e-5)


@pytest.mark.slow
def test_a_sweep_on_a_mesh_goes_on_from_a_state_of_another():
    def make(rate):
        return methods.learner(models.mlp(6, ()), optax.sgd(rate))

    stream, options = data.split(blobs(dtype="f"), 2, validation=0.3), {"progress": False}
    state = training.shard(make(0.1), mesh="data=2,model=2").init(KEY, stream.spec)
    divided, whole = (
        training.sweep(make, stream, {"rate": [0.0, 0.1, 1.0]}, state=state, mesh=mesh, **options)
        for mesh in ("seeds=2,data=2", None)
    )
    close(*([trial.result for trial in own] for own in (divided, whole)), 1e-5)
    result = training.run(make(0.0), stream, 2, state=state, mesh="seeds=2,model=2", **options)
    close(jax.tree.map(lambda x: x[1], result.state.params), state.params, 0)


@pytest.mark.slow
def test_a_decoder_equals_one_devices_though_no_size_of_its_batch_divides():
    """A lookup's gradient is a scatter, into which JAX 0.10 would add a shard's padding."""
    method = language_model(methods.ewc(1.0), methods.derpp(4, replay_size=3))
    options = {"batch_size": 3, "progress": False}
    with pytest.warns(UserWarning, match="cannot divide a batch of 3"):
        divided = training.run(method, TEXT, mesh="data=2,model=2", **options)
    close(divided, training.run(method, TEXT, **options), 1e-4)


def test_a_decoders_rules_and_all_that_follows_its_parameters():
    found = specs(language_model(methods.ewc(), methods.lwf()))
    blocks = found.params["blocks"]
    assert blocks["query"]["kernel"] == P(None, "data", "model")
    assert blocks["output"]["kernel"] == P(None, "model", "data")
    followers = found.opt_state[0].trace, *found.mechanisms["ewc"], found.mechanisms["lwf"].params
    assert all(own == found.params for own in followers)


def test_a_users_rule_comes_first_and_reaches_frozen_weights_and_followers():
    model = models.with_frozen(
        models.decoder(4100, 16, 2), {"head": {"kernel": np.ones((16, 4100))}}
    )
    method = methods.learner(model, optax.sgd(0.1, 0.5), problem=TEXT.problem)
    found = specs(method, rules={"head": P(None, "model"), "query|key": P("model")})
    assert found.frozen[0]["head"]["kernel"] == P(None, "model")
    assert found.opt_state[0].trace["blocks"]["key"]["kernel"] == P("model", None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mesh": "data=4,model=2"}, "data=4,model=2 has 8 devices.* JAX has 4"),
        ({"mesh": "data=2", "devices": 4}, "data=2 has 2 devices, but there are 4"),
        ({"mesh": "seeds=4"}, "seeds=4.* cannot share 2 seeds"),
        ({"mesh": "data=2,modle=2"}, "modle.*model"),
        ({"mesh": "data=2,data=2"}, "each axis one size"),
        ({"mesh": "4x2"}, "each axis one size"),
        ({"mesh": {"data": 0}}, "data must"),
        ({"mesh": "data=2", "spread": "batch"}, "one or the other"),
        ({"partition": {"kernel": P()}}, "needs a mesh"),
        ({"mesh": "data=4", "partition": {"kernle": P()}}, "matches no parameter, such as layers"),
        ({"mesh": "data=4", "partition": {"kernel": P(None, "data")}}, r"\(8, 6\).* cut 6 into 4"),
        ({"mesh": "data=2", "partition": {"bias": P(None, "data")}}, "has 2 axes"),
        ({"mesh": "data=2", "partition": {"bias": P("seeds")}}, "no other axis"),
        ({"mesh": "data=2", "partition": {"(": P()}}, "regular expressions"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused_with_the_sizes(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_a_model_axis_that_cannot_cut_the_largest_matrix_is_refused():
    method = methods.learner(models.mlp(6, (8, 8)), optax.sgd(0.1))
    with pytest.raises(ValueError, match=r"model=3 does not fit \S+, of shape \(8, 8\)"):
        training.run(method, data.split(blobs(), 2), mesh="model=3")


def test_the_command_refuses_a_misfit_before_it_writes(scratch, capsys):
    (scratch / "a.txt").write_text("\n\n".join(f"line {i}" for i in range(200)))
    words = ["run", "--benchmark", "text", "--data", ".", "--method", "sgd", "--set", "context=8"]
    assert cli.main([*words, "--mesh", "model=3", "--out", "out"]) == 2
    assert "model would cut 64 into 3" in capsys.readouterr().err and not (scratch / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("fails_in", "saves"), [(0, False), (1, False), (1, True)])
def test_a_large_state_is_held_once_and_a_failure_still_gives_the_last_stages(
    fails_in, saves, tmp_path, monkeypatch
):
    monkeypatch.setattr(_memory, "LARGE", 0)
    monkeypatch.setattr(_runner, "_SECONDS_A_CALL", 0)
    shape, counts, shown = (13, 17), [], []

    def step(state, batch, key):
        return state + 1, {"loss": jnp.where(state[0, 0] == 3 * fails_in + 2, jnp.nan, 0)}

    def count(values, step):
        gc.collect()
        counts.append(sum(x.shape[1:] == shape for x in jax.live_arrays()) - len(shown))

    def same(state, *_):
        return state

    method = methods.Method(lambda *_: jnp.zeros(shape), same, step, same, lambda s, x, t: x)
    options = {"steps": 3, "log": count, "progress": False, "on_stage": shown.append}
    options |= {"checkpoints": training.Checkpoints(tmp_path, every=0, config={})} if saves else {}
    with pytest.raises(training.DivergenceError) as failure:
        training.run(method, data.split(blobs(4), 2), **options)
    assert max(counts) == 1 or saves  # on a CPU, Orbax's copy is the array itself
    assert (failure.value.result.state == 3 * fails_in).all()
    assert [result.state[0, 0, 0] for result in shown] == [3] * fails_in


@pytest.mark.slow
def test_a_plan_has_what_a_run_then_holds_and_computes():
    method, options = language_model(methods.oewc()), {"mesh": "data=2,model=2", "batch_size": 4}
    plan = training.plan(method, TEXT, **options)
    state = training.run(method, TEXT, progress=False, **options).state
    held = sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(state))
    assert sum(plan.held.values()) - plan.held["data"] == held < plan.peaks["step"] <= plan.peak
    assert plan.held["parameters"] < 0.26 * 4 * optax.tree.size(state.params)
    counted = training.cost(method, jax.tree.map(lambda x: x[0], state), TEXT, 4).flops_per_step
    assert plan.flops_per_step == pytest.approx(counted, rel=1e-5)
