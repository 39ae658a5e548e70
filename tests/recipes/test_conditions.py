"""When a setting is said to have an effect."""

import pytest

from cljax import InputError, methods, recipes
from cljax.methods import conditions


@pytest.mark.parametrize("method", ["mine", "er+mine"])
def test_a_setting_for_later_stages_is_refused_on_one_task(method, own_code):
    applies = {"pull": conditions.stages(2)}
    methods.register(methods.Entry("mine", "", lambda pull=1.0: (), applies=applies))
    with pytest.raises(InputError, match="pull has no effect with schedule=none, tasks=1\\."):
        recipes.configure(method, tasks=1, pull=2.0)
    recipes.configure(method, tasks=2, pull=2.0)


def test_text_is_taken_to_have_enough_stages():
    _, holds = conditions.stages(3)
    assert holds(recipes.configure("ewc", "text"))
