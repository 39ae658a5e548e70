"""Searches within ranges, and the first stage that points share."""

import contextlib
import functools

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import blobs, close

from cljax import InputError, data, methods, models, recipes, training
from cljax.training import _runner, _trials
from cljax.training._first_stages import felt_settings
from cljax.training._study import Range, Study

LOOP = {"batch_size": 8, "epochs": 3, "progress": False}


@pytest.fixture(scope="module")
def stream():
    dataset = blobs(classes=8, train=40, dtype=np.float32)
    return data.split(dataset, 4, scenario="class", validation=0.4)


def learner(rate, *mechanisms):
    return methods.learner(models.mlp(8, (8,)), optax.sgd(rate), *mechanisms)


def replaying(rate):
    return learner(rate, methods.er(30))


@pytest.fixture
def stages_trained(monkeypatch):
    """Counts the runs that take steps in each stage."""
    counts, train = np.zeros(4, int), _runner.Runner._train_stage

    def counted(runner, stage, *rest):
        counts[stage] += len(runner.seeds) * (runner.position.step == 0)
        return train(runner, stage, *rest)

    monkeypatch.setattr(_runner.Runner, "_train_stage", counted)
    return counts


@pytest.mark.parametrize("memory", [None, pytest.param(2**30, marks=pytest.mark.slow)])
def test_a_search_nears_a_grids_best_and_its_scores_are_a_sweeps(stream, stages_trained, memory):
    trials = training.search(replaying, stream, {"rate": (1e-5, 1e2)}, 16, 2, memory=memory, **LOOP)
    pruned = [trial for trial in trials if trial.pruned_after]
    assert pruned and all(np.isnan(t.score) and 2 <= t.pruned_after < 4 for t in pruned)
    assert len(trials) == 16 and (memory or stages_trained[3] <= 2 * (16 - len(pruned)))
    rates = [trials[0].settings["rate"], *np.geomspace(1e-5, 1e2, 22)]
    grid = training.sweep(replaying, stream, {"rate": rates}, 2, **LOOP)
    (same,) = (trial for trial in grid if trial.settings == trials[0].settings)
    close(trials[0].scores, same.scores, 1e-6)
    assert trials[0].score > grid[0].score - 0.03


def test_an_edge_that_wins_is_said_and_another_objective_prunes_nothing(stream):
    def objective(result):
        return -result.info["loss"][0]

    with pytest.warns(UserWarning, match="best rate, .*upper edge of its range, 0.0001 to 0.01"):
        trials = training.search(
            learner, stream, {"rate": (1e-4, 1e-2)}, 14, objective=objective, **LOOP
        )
    assert not any(trial.pruned_after for trial in trials)


@pytest.mark.parametrize("bounds", [(1, 1), (2, 1), (0, np.inf), (1,), "ab", (None, 1), 3])
def test_a_bad_range_is_refused(stream, bounds):
    with pytest.raises(InputError, match="range of rate must be two finite numbers"):
        training.search(learner, stream, {"rate": bounds})


def test_a_narrow_range_keeps_its_digits_and_a_small_one_repeats_no_point():
    assert Range(0.999, 0.99999).rounded(0.99951234) == 0.999512
    study, asked = Study({"depth": Range(1, 3, whole=True)}, 12), []
    while proposal := study.ask():
        asked.append(proposal.point["depth"])
        study.tell(proposal, 0.5)
    assert sorted(asked) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_of_a_config_takes_sizes_and_choices():
    config = recipes.configure("sgd", epochs=1, depth=1)
    ranges, grid = {"learning_rate": (1e-3, 1), "width": (4, 5)}, {"optimizer": ["sgd", "adam"]}
    best = recipes.search(config, ranges, 4, grid=grid, progress=False)[0]
    assert best.settings["width"] in (4, 5) and best.settings["optimizer"] in grid["optimizer"]
    close(best.score, recipes.sweep(config, [best.settings], progress=False)[0].score)


FIRST_STAGE = {
    "ewc": (lambda x: [methods.ewc(x)], False),
    "lwf": (lambda x: [methods.lwf(x, x)], False),
    "si": (lambda x: [methods.si(x)], False),
    "er": (lambda x: [methods.er(8, x)], True),
    "l2_init": (lambda x: [methods.l2_init(x)], True),
    "only late": (lambda x: [late_push(x)], True),
}


def late_push(size):
    """Its state is 0 at first, and it acts in the seventh step alone."""

    def correct(count, step):
        return count + 1, jax.tree.map(lambda x: x + size * (count == 6) * count, step.params)

    return methods.Mechanism("push", init=lambda *_: 0.0, correct=correct)


@pytest.mark.parametrize("name", FIRST_STAGE)
def test_what_a_first_stage_feels_is_read_from_its_programs(stream, name):
    mechanisms, is_felt = FIRST_STAGE[name]
    points = [{"rate": 0.1, "x": 1.0}]
    with contextlib.ExitStack() as stack:
        trainer = _trials.Trainer(
            stack, lambda rate, x: learner(rate, *mechanisms(x)), stream, points, 1, **LOOP
        )
        assert felt_settings(trainer._programs) == {"rate", *["x"] * is_felt}


@pytest.mark.parametrize("memory", [None, pytest.param(2**30, marks=pytest.mark.slow)])
def test_points_share_a_first_stage_with_no_change_of_result(
    stream, stages_trained, monkeypatch, memory
):
    def make(rate, strength):
        return learner(rate, methods.ewc(strength))

    grid = {"rate": [0.03, 0.1], "strength": [0.1, 1.0, 10.0]}
    monkeypatch.setattr("cljax.training._parallel.executor._MOST_RUNS", 4)
    sweep = functools.partial(training.sweep, make, stream, grid, 2, memory=memory, **LOOP)
    shared = sweep()
    assert stages_trained.tolist() == [4, 12, 12, 12]
    monkeypatch.setattr(_trials, "felt_settings", lambda programs: frozenset(grid))
    for ours, reference in zip(shared, sweep(), strict=True):
        assert ours.settings == reference.settings
        close(ours.result, reference.result, 1e-6)


def test_a_point_that_fails_at_once_lends_no_first_stage(stream):
    grid = {"strength": [np.inf, 1.0]}

    def make(strength):
        zero = methods.Mechanism("zero", init=lambda *_: 0.0, penalty=lambda x, _: strength * x)
        return learner(0.1, zero)

    sound, failed = training.sweep(make, stream, grid, **LOOP)
    assert failed.diverged and not sound.diverged


@pytest.mark.parametrize("native", [True, False])
def test_only_a_native_convolution_takes_its_steps_outside_a_loop(native):
    model = models.convnet(2, (4,), (2,))
    if native:
        model = nn.Sequential([nn.Conv(2, (3, 3)), lambda x: x.mean((1, 2)), nn.Dense(2)])
    stream = data.split(data.load("digits"), scenario="domain", validation=0.1)
    with contextlib.ExitStack() as stack:
        method = methods.learner(model, optax.sgd(0.1))
        trainer = _trials.Trainer(stack, lambda: method, stream, [{}], 1)
        assert trainer._programs.scan != native
