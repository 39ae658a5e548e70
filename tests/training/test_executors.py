"""Runs side by side: on threads, and under `vmap` as on an accelerator."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close, constant_logits

from cljax import data, methods, models, training
from cljax._jaxprs import equations
from cljax.data._stack import StreamStack
from cljax.methods.parts import any_under_vmap
from cljax.testing._subject import BATCH, Subject, play
from cljax.training import _trials
from cljax.training._cost.flops import count_flops
from cljax.training._options import Options
from cljax.training._parallel import compiler, executor, program
from cljax.training._parallel.placement import Placement
from cljax.training._programs import Epoch, Programs, RunInputs
from cljax.training._stage import Stages

PLENTY = 2**32


def make(rate=0.1, *mechanisms):
    return methods.learner(models.mlp(6, (5,)), optax.sgd(rate), *mechanisms)


@pytest.fixture
def traced(monkeypatch):
    """Each program that is compiled, and how many runs it has under `vmap`."""
    found, trace = [], program.Program._trace

    def spy(self, args, together):
        found.append((self, args, together))
        return trace(self, args, together)

    monkeypatch.setattr(program.Program, "_trace", spy)
    return found


@pytest.mark.slow
def test_a_seed_on_a_thread_gives_what_it_gives_alone(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 3)
    meeting, room_for = threading.Barrier(3, timeout=60), executor.ThreadExecutor.room_for
    method, stream = make(0.1, methods.derpp(5)), data.split(blobs(), 2)
    alone = training.run(method, stream, [4], batch_size=4, progress=False)
    # A call goes on only once all three seeds have come to it.
    monkeypatch.setattr(
        executor.ThreadExecutor, "room_for", lambda *a: (meeting.wait(), room_for(*a))[1]
    )
    together = training.run(method, stream, [0, 4, 2], batch_size=4, progress=False)
    chex.assert_trees_all_equal(jax.tree.map(lambda x: x[1:2], together), alone)
    assert together.info["loss"][0, 0] != together.info["loss"][1, 0]


def test_calls_that_do_not_fit_together_take_turns():
    entered = threading.Event()

    def other(size):
        with machine.room_for(size):
            entered.set()

    with executor.ThreadExecutor(Placement(None)) as machine, ThreadPoolExecutor() as threads:
        machine.memory = 100
        with machine.room_for(60):
            threads.submit(other, 30).result(60)
            entered.clear()
            waiting = threads.submit(other, 500)
            assert not entered.wait(0.2)
        waiting.result(60)


@pytest.mark.slow
def test_seeds_that_do_not_fit_under_one_vmap_go_in_groups(traced, x64):
    model = models.from_function(
        lambda key: jax.random.normal(key, (4, 6)),
        lambda w, x: jnp.tanh(x @ w @ jnp.ones((6, 2000))) @ jnp.ones((2000, 6)) / 2000 + x @ w,
    )
    method, stream = methods.learner(model, optax.sgd(0.1)), data.split(blobs(), 2)
    expected = training.run(method, stream, 5, batch_size=32, progress=False)
    traced.clear()
    # A seed's step holds a few arrays of 32 × 2,000 numbers, of 0.5 MB each.
    result = training.run(method, stream, 5, batch_size=32, memory=4_000_000, progress=False)
    close(result, expected, 1e-6)
    sizes = [together for own, _, together in traced if own._steps]
    assert sizes[0] == 5 and 1 < sizes[-1] < 5


@pytest.mark.slow
def test_under_vmap_steps_run_in_loops_of_static_length(traced, x64):
    stream, options = data.split(blobs(train=13), 2), {"batch_size": 1, "progress": False}
    expected = training.run(make(), stream, 2, **options)
    traced.clear()
    close(training.run(make(), stream, 2, memory=PLENTY, **options), expected, 1e-6)
    ((steps, args),) = [(own, args) for own, args, _ in traced if own._steps]
    loops = equations(jax.make_jaxpr(steps.mapped(2))(*args))
    assert [e.params["length"] for e in loops if e.primitive.name == "scan"] == [16]


def test_a_users_branch_on_the_task_is_not_batched():
    ran = []

    def observe(state, step):
        late = step.task > 5
        jax.lax.cond(late, lambda: jax.debug.callback(lambda: ran.append("late")), lambda: None)
        jax.debug.callback(lambda: ran.append("always"))

    mechanism = methods.Mechanism("watch", observe=observe)
    method = methods.learner(constant_logits([0] * 6), optax.sgd(0.1), mechanism)
    training.run(method, data.split(blobs(), 2), 2, memory=PLENTY, progress=False)
    jax.effects_barrier()
    assert set(ran) == {"always"}


def test_a_flag_of_any_lane_is_not_batched_however_many_vmaps_there_are():
    both = jax.vmap(jax.vmap(any_under_vmap, out_axes=None), out_axes=None)
    assert both(jnp.arange(6).reshape(2, 3) == 4) and not both(jnp.zeros((2, 3), bool))


def branches(subject):
    def each_function(key):
        method, calls = subject.build(), [*subject.calls[:2], subject.calls[-1]]
        state = play(method, method.init(key, subject.stream.spec), calls)
        return state, method.predict(state, calls[1][1].inputs, 0)

    traced = jax.make_jaxpr(each_function)(KEY).jaxpr
    return any(e.primitive.name in ("cond", "while") for e in equations(traced))


@pytest.mark.slow
@pytest.mark.parametrize("name", methods.registry())
def test_the_accelerators_path_does_little_more_arithmetic_than_the_cpus(name, x64, monkeypatch):
    monkeypatch.setattr(compiler, "compile_with", lambda *_: None)  # it only counts
    subject = Subject(name, {"max_steps": 3} if name == "efc" else {})  # so no seed waits
    if name != "sgd" and not branches(subject):
        pytest.skip("only a branch or a loop can do more under vmap, and it has none")
    stream = subject.stream
    given = RunInputs(np.arange(2, dtype=np.uint32), np.zeros(2, np.int32), {}, None)
    stages = Stages(subject.build(), stream, Options(batch_size=BATCH))
    with executor.choose_executor(Placement(None), PLENTY) as machine:
        own = Programs(stages.method, stages, StreamStack.of(stream), given, machine)

    def whole_run(together, shared):
        state, run = own.init.mapped(together)(*own.placed(given), shared.streams.first)

        def stage(state, i):
            progress = own.begin.mapped(together)(state, run, shared, i)
            order = Epoch(own.shuffle.mapped(together)(run, shared, i, 0))
            steps = own.advance[BATCH].mapped(together)
            total = stages.batches.length(shared.streams.first, i)[1]
            progress = steps(progress, run, order, None, shared, i, 0, total)
            state = own.end.mapped(together)(progress.state, run, shared, i)
            return state, own.evaluate.mapped(together)(state, run, shared, i)

        return jax.lax.scan(stage, state, jnp.arange(len(stream.train), dtype=jnp.int32))

    def counts(shared):
        return [count_flops(lambda shared, n=n: whole_run(n, shared), shared) for n in (1, 2)]

    in_turn, under_vmap = jax.jit(counts)(own.shared)
    assert 0 < under_vmap <= 1.1 * in_turn


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, PLENTY], ids=["on threads", "under vmap"])
def test_a_sweep_compiles_once_and_gives_trials_as_it_goes(memory, traced, monkeypatch, capsys):
    monkeypatch.setattr(executor, "_MOST_RUNS", 4)
    monkeypatch.setattr(executor, "cores", lambda: 4)
    events, finish = [], _trials.Runner.finish
    monkeypatch.setattr(_trials.Runner, "finish", lambda *a: events.append("-") or finish(*a))
    stream, rates = data.split(blobs(), 2, validation=0.3), [0.0, 0.1, 0.2, 0.3, 0.4]
    trials = training.sweep(
        make, stream, {"rate": rates}, 2, memory=memory, on_trial=lambda _: events.append("t")
    )
    assert "".join(events) == "-tt-tt-t" and len(traced) == 7
    assert "6/6" in capsys.readouterr().err  # three rounds of two steps
    alone = training.run(make(0.4), stream, 2, evaluate_on="validation", progress=False)
    close(next(t for t in trials if t.settings["rate"] == 0.4).result.info, alone.info, 1e-5)


def test_a_sweep_starts_from_a_given_state_and_its_objective_reads_the_last():
    def constant(rate):
        return methods.learner(constant_logits([0] * 6), optax.sgd(rate))

    stream = data.split(blobs(), 2, validation=0.3)
    state = constant(0.0).init(jax.random.key(0), stream.spec)._replace(params=jnp.full(6, 7.0))
    options = {"objective": lambda result: result.state.params.mean(), "progress": False}
    trials = training.sweep(constant, stream, {"rate": [0.0, 0.1, 0.2]}, state=state, **options)
    close([trial.score for trial in trials], [7, 7, 7], 1e-6)  # the gradient's sum is 0


def test_an_option_that_xla_does_not_know_is_dropped_and_the_others_are_kept():
    lowered, known = (
        mock.Mock(wraps=jax.jit(jnp.negative).lower(1.0)),
        {"xla_dump_hlo_as_text": False},
    )
    assert compiler.compile_with(lowered, {"xla_no_such": True} | known)(1.0) == -1
    lowered.compile.assert_called_with(known)


@pytest.mark.slow
def test_one_call_keeps_programs_for_the_next_process(tmp_path):
    script = """if True:
        import sys, jax, numpy as np, optax
        from cljax import data, methods, models, training
        training.cache_compilations(sys.argv[1])
        jax.monitoring.register_event_listener(lambda event, **_: print(event))
        x, y = np.eye(4, dtype="f"), np.arange(4)
        method = methods.learner(models.mlp(4), optax.adam(0.1))
        training.run(method, data.split(data.Dataset(x, y, x, y), 2), progress=False)
    """
    env = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"}
    command = [sys.executable, "-c", script, tmp_path]
    first, second = (subprocess.check_output(command, env=env, text=True) for _ in range(2))
    assert "cache_hits" not in first and second.count("cache_hits") >= 3
