"""Every method and solver lowers for CUDA and TPU, and with libtpu compiles. See `run`."""

import gc
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs
from jax.experimental import topologies
from jax.extend import core

from cljax import curvature, data, linear, methods, models, recipes, solvers, training
from cljax._jaxprs import without_dead_code
from cljax.models import _fused_attention
from cljax.recipes._build import build_method
from cljax.testing._subject import Subject
from cljax.testing._transformer import tiny_transformer
from experiments.language import llama_8b

gc.set_threshold(200_000, 20, 100)

ONLY_LOWER = bool(os.environ.get("CLJAX_ONLY_LOWER"))  # where libtpu is absent
SMALL = {"width": 8, "depth": 1, "buffer_size": 8, "pairs": 2}
VARIANTS = {
    "newton": ("efc", {"gain": "exp", "controller": "newton", "update": "implicit"}),
    "one-shot": ("efc", {"gain": "exp", "controller": "one-shot", "head_init": "cumulative"}),
    "natural": ("sgd", {"correction": "natural"}),
}
# Solvers, and the two that skip whole passes for the tasks that a batch has nothing of.
WAITS = {"efc": {"while"}, "gem": {"while"}, "hnet": {"cond"}, "pnn": {"cond"}}


def tpu(shape):
    assert os.environ.get("TPU_SKIP_MDS_QUERY"), "start these with tests/accelerators/run"
    if ONLY_LOWER:
        return jax.devices()[: np.prod(shape)]
    return topologies.get_topology_desc("v5e:{}x{}".format(*shape), "tpu").devices


@pytest.fixture(scope="module")
def chips():
    return tpu((2, 2))


def compile_for(chips, fn, *args):
    """The TPU's program as text: compiled, or with `ONLY_LOWER` in StableHLO."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(chips), ("batch",)), jax.P())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        jax.eval_shape(lambda: args),
    )
    traced = jax.jit(fn).trace(*shapes)
    cuda = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in cuda and "xf64>" not in cuda
    if ONLY_LOWER:
        return traced.lower(lowering_platforms=("tpu",)).as_text()
    return traced.lower().compile({"exec_time_optimization_effort": -1.0}).as_text()


def all_functions(method, stream):
    def calls(stream, key):
        task = stream.train[1 % len(stream.train)]
        batch = task.batch(jnp.arange(8))
        state = method.begin_task(method.init(key, stream.spec), task, key)
        state, info = method.step(state, batch, key)
        state = method.end_task(state, task, key)
        return state, info, method.predict(state, batch.inputs, batch.task)

    return calls


@pytest.mark.parametrize("name", [*methods.registry(), *VARIANTS])
def test_a_method_with_its_batch_and_state_divided(chips, name):
    name, settings = VARIANTS.get(name, (name, {}))
    entry = methods.registry()[name]
    is_mlp = recipes.configure(name, scenario=entry.scenarios[-1])["model"] == "mlp"
    sizes = ("width", "depth") if is_mlp else ()
    small = {k: v for k, v in SMALL.items() if k in (*sizes, *entry.settings)}
    config = recipes.configure(name, scenario=entry.scenarios[-1], **small | settings)
    stream = data.split(blobs(), 3, scenario=config["scenario"])
    model = tiny_transformer(6) if entry.needs_transformer else None
    config |= entry.small if entry.needs_transformer or name in ("bic", "ranpac") else {}
    method = training.shard(build_method(config, 6, model), chips, params=True)
    divided = "sharding_constraint" if ONLY_LOWER else "all-reduce"
    assert divided in compile_for(chips, all_functions(method, stream), stream, KEY)


def waits_of(jaxpr):
    """The branches and the loops of unknown length that an accelerator would have."""
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        if equation.params.get("branches_platforms"):
            yield from waits_of(equation.params["branches"][-1])
            continue
        yield from {equation.primitive.name} & {"cond", "while"}
        for inner in core.jaxprs_in_params(equation.params):
            yield from waits_of(inner)


@pytest.mark.parametrize("name", methods.registry())
def test_a_step_never_waits_for_the_host(name):
    subject = Subject(name, {})
    method, stream = subject.build(), subject.stream_in(subject.scenario, "float32")
    state = jax.eval_shape(method.init, KEY, stream.spec)
    traced = jax.make_jaxpr(method.step)(state, stream.train[0].batch(jnp.arange(8)), KEY)
    assert set(waits_of(without_dead_code(traced))) == WAITS.get(name, set())


def test_a_whole_monitored_run_of_a_convnet_in_bfloat16(chips):
    x, y = np.zeros((16, 8, 8, 3), np.uint8), np.arange(16) % 4
    stream = data.split(data.Dataset(x, y, x, y), 2, normalize=False)
    model = models.convnet(4, (), (8,), batch_norm=True)
    method = methods.learner(model, optax.adam(1e-3), augment=data.crop_and_flip, bfloat16=True)
    options = {"batch_size": 8, "monitor": training.Monitor(every=1)}

    def run(stream, key):
        return training.train(training.shard(method, chips), stream, key, **options)

    native = "stablehlo.convolution" if ONLY_LOWER else "window={size=3x3"
    assert native in compile_for(chips, run, stream, KEY)


@pytest.mark.parametrize("name", ["derpp", "agem", "ewc", "lwf", "function-memory", "hcgd"])
def test_a_method_on_sequences(chips, name):
    problem, tokens = data.Problem.sequence(4, 16), np.arange(32).reshape(8, 4) % 16
    stream = data.from_tasks(*[[(tokens, tokens)] * 2] * 2, problem=problem)
    config = recipes.configure(name, "text", context=4, width=8, accumulate=2, bfloat16=True)
    method = training.shard(build_method(config, 16), chips, params=True)
    divided = "sharding_constraint" if ONLY_LOWER else "all-reduce"
    assert divided in compile_for(chips, all_functions(method, stream), stream, KEY)


@pytest.mark.parametrize("name", ["LoRA, EWC and replay", "all weights, online EWC"])
def test_llama_8b_fits_16_gb_a_device_and_lowers_with_a_fused_kernel(name, monkeypatch):
    if not ONLY_LOWER:
        pytest.skip("it needs virtual devices")
    job = llama_8b.JOBS[name]
    method, stream, options = llama_8b.built(job)
    plan = training.plan(method, stream, mesh=job.mesh, **options)
    weights, held = 8_030_261_248, plan.held  # Llama 3.1 8B's
    if job.lora:
        assert held["frozen weights"] == pytest.approx(2 * weights / 8, rel=0.01)
    else:  # with two moments, a Fisher and an anchor
        assert sum(held.values()) - held["data"] == pytest.approx(5 * 4 * weights / 64, rel=0.01)
    assert plan.devices == (8 if job.lora else 64) and plan.peak < 16e9

    jax.clear_caches()
    monkeypatch.setattr(_fused_attention, "kernel_platform", lambda: "tpu")
    sharded, key = training.shard(method, mesh=job.mesh), jax.random.key(0)
    state, task = jax.eval_shape(sharded.init, key, stream.spec), stream.train[0]
    step = jax.jit(sharded.step).trace(state, task.batch(jnp.arange(options["batch_size"])), key)
    end = jax.jit(sharded.end_task).trace(state, task, key)
    for traced, platform in itertools.product((step, end), ("tpu", "cuda")):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"mhlo.num_partitions = {plan.devices}" in text
        assert ("tpu_custom_call" in text) == (traced is step and platform == "tpu")
    jax.clear_caches()


def settled(a, anderson=0):
    def sweep(x):
        return jnp.tanh(x @ a + 1)

    found = solvers.fixed_point(sweep, jnp.zeros((8, 4)), anderson=anderson, per_example=True)
    return found.value.sum()


def precise(weights, x):
    """A model's own precision is its own affair."""
    return jnp.matmul(x, weights, precision="highest")


SOLVERS = {
    "fixed_point": jax.value_and_grad(settled),
    "anderson": jax.value_and_grad(lambda a: settled(a, 3)),
    "full_fisher": lambda a: curvature.full_fisher(precise, a, a, kind="exact"),
    "forgetting": lambda a: linear.forgetting(a.reshape(2, 2, 4), a[:2, :2], 5),
    "forgetting_after": lambda a: linear.forgetting_after(a.reshape(2, 2, 4), a[:2, :2], 1000),
    "greedy order with a ridge": lambda a: linear.forgetting_in_order(
        *(tasks := (a.reshape(2, 2, 4), a[:2, :2])), linear.greedy_order(*tasks, 5), ridge=1.0
    ),
    "numerical_range": linear.numerical_range,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_keeps_full_precision(chips, name):
    compile_for(chips, SOLVERS[name], jnp.eye(4))
    lines = jax.jit(SOLVERS[name]).lower(jnp.eye(4)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert all("HIGHEST" in line for line in products) and (products or name == "numerical_range")
