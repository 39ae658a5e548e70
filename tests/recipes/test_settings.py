"""No changed setting passes in silence if it cannot take effect."""

import warnings

import jax
import pytest

from cljax import InputError, cli, methods, recipes
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL
from cljax.training._checkpoint.fingerprint import digest, traced_method

SMALL = {"width": 3, "depth": 1}
# The method, where the setting has no effect, the setting, and what gives it one.
CASES = [
    ("sgd", {"model": "resnet18", "filters": 1}, {"width": 5}, {"model": "mlp", "filters": 64}),
    ("sgd", {"depth": 0}, {"activation": "tanh"}, {"depth": 1}),
    ("sgd", {"depth": 0}, {"backbone": "frozen"}, {"depth": 1}),
    ("sgd", {}, {"head_ridge": 0.5}, {"head_init": "least-squares"}),
    ("sgd", {}, {"stream_seed": 1}, {"class_order": "shuffled"}),
    ("sgd", {}, {"grow_batch": True}, {"schedule": "cumulative"}),
    ("sgd", {"optimizer": "sgd"}, {"restart_optimizer": False}, {"momentum": 0.5}),
    ("hcgd", {"optimizer": "sgd"}, {"hcgd_feedback": False}, {"momentum": 0.5}),
    ("slda", {}, {"bandwidth": 2.0}, {"fourier_features": 4}),
    ("slda", {}, {"learning_rate": 0.1}, {"model": "mlp"}),
    ("efc", {}, {"leak": 0.1}, {"controller": "one-shot"}),
    ("efc", {"controller": "one-shot"}, {"max_steps": 3}, {"controller": "proportional"}),
    ("cclis", {"probe_steps": 1}, {"passes": 2}, {"augment": "crop-flip"}),
]


def caught(fn):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        return fn(), " ".join(str(one.message) for one in found)


@pytest.mark.parametrize(("method", "where", "change", "cure"), CASES, ids=str)
def test_a_setting_is_refused_only_where_it_is_idle(method, where, change, cure):
    (name,) = change
    with pytest.raises(InputError, match=f"{name} has no effect with"):
        recipes.configure(method, **where | change)
    assert name not in caught(lambda: recipes.configure(method, **where | change | cure))[1]


def test_a_setting_that_is_turned_off_is_no_change():
    names = "icarl", "split-cifar100"
    assert recipes.configure(*names, preset="icarl", optimizer="adam", momentum=0)["momentum"] == 0
    with pytest.raises(InputError, match="momentum has no effect with optimizer=adam"):
        recipes.configure(*names, preset="icarl", optimizer="adam", momentum=0.5)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ewc+er", {"model": "resnet18", "width": 5}),
        ("er+slda", {"model": "mlp", "bandwidth": 2.0}),
        ("sgd", {"model": "mine:network", "depth": 5}),
        ("sgd", {"model": "pretrained", "backbone": "shared", "backbone_scale": 0.1}),
    ],
)
def test_so_it_is_in_a_combination_and_with_a_users_model(method, settings):
    with pytest.raises(ValueError, match=f"{list(settings)[-1]} has no effect"):
        recipes.configure(method, **settings)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* has no effect")
@pytest.mark.parametrize(("method", "where", "change", "cure"), CASES[1:], ids=str)
def test_the_traced_program_agrees(method, where, change, cure):
    def program(settings):
        config = recipes.configure(method) | SMALL | settings  # by hand, so it is not refused
        stream = recipes.make_stream(config)
        options = recipes.training_options(config, stream)
        sizes = jax.tree.leaves(options["batch_size"])
        return traced_method(recipes.make_method(config, 10), stream.spec), digest(stream), {*sizes}

    assert program(where) == program(where | change)
    assert program(where | cure) != program(where | cure | change)


def test_no_default_preset_or_stored_config_warns():
    names = [
        (m, "split-digits", s, None) for m, e in methods.registry().items() for s in e.scenarios
    ]
    for name, preset in PRESETS.items():
        names += [(m, *where, name) for where, cells in preset.cells.items() for m in cells]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for method, benchmark, scenario, preset in names:
            recipes.configure(**recipes.configure(method, benchmark, scenario, preset=preset))


def test_each_record_has_help_and_takes_its_own_default():
    for name, setting in GENERAL.items():
        assert setting.help and setting.group != "method"
        if setting.check:
            setting.check(name, setting.default)
            with pytest.raises(ValueError, match=name):
                setting.check(name, "nonsense")


def test_a_config_that_is_edited_by_hand_warns_when_it_is_built():
    with pytest.warns(UserWarning, match="head_scale has no effect with head_init=random"):
        recipes.make_method(recipes.configure("sgd") | {"head_scale": 2.0}, 10)


def test_some_effects_depend_on_the_data():
    def said(tasks):
        config = recipes.configure("sgd", scenario="domain", tasks=tasks, active_classes="task")
        return caught(lambda: recipes.training_options(config, recipes.make_stream(config)))[1]

    assert "active_classes has no effect" in said(5) and not said(4)


@pytest.mark.parametrize("factory", [lambda depth=1: (), lambda warmup=1: (), lambda context=1: ()])
def test_a_method_whose_setting_has_a_general_name_is_refused(factory, own_code):
    methods.register(methods.Entry("mine", "", factory))
    for method in ("mine", "er+mine"):
        with pytest.raises(InputError, match="of mine shadows the general one. Rename it"):
            recipes.configure(method)


def test_an_entrys_own_condition_is_refused_alone_and_in_a_combination(own_code):
    applies = {"size": ("use=true", lambda config: config["use"])}
    methods.register(methods.Entry("mine", "", lambda use=False, size=1: (), applies=applies))
    for method in ("mine", "er+mine"):
        with pytest.raises(
            ValueError, match="size has no effect with use=false. It is for use=true"
        ):
            recipes.configure(method, size=2)
        recipes.configure(method, size=2, use=True)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("run --method slda --set width=5", "width"),
        ("run --method sgd --scenario domain --set active_classes=all", "active_classes"),
        ("sweep --method slda --grid bandwidth=1,2", "bandwidth"),
        ("sweep --method ewc+er --grid head_scale=1,2", "head_scale"),
    ],
)
def test_the_command_refuses_what_is_idle_in_all_its_runs(words, name, scratch, capsys):
    assert cli.main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{name} has no effect" in line and not (scratch / "runs").exists()


@pytest.mark.slow
def test_the_command_warns_of_what_is_idle_in_some(scratch, capsys):
    small = ["--tasks", "1", "--set", "per_class=4"]
    grid = ["--grid", "bandwidth=1,2", "--grid", "fourier_features=0,4"]
    assert cli.main(["sweep", "--method", "slda", *small, *grid]) == 0
    warning = "warning: bandwidth has no effect with fourier_features=0"
    assert capsys.readouterr().err.count(warning) == 1
    assert cli.main(["run", "--method", "slda,sgd", *small, "--set", "width=5"]) == 0
    assert "warning: slda: width has no effect with model=identity" in capsys.readouterr().err
