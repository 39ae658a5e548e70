"""That the manual is whole: its links, its lists of methods, and the docstrings behind its API."""

import inspect
import re

import jax
import numpy as np
import pytest
from manual import PAGES, ROOT

import cljax
from cljax import data, methods, recipes


def packages(module=cljax):
    inner = [thing for thing in names_in(module) if inspect.ismodule(thing)]
    return [*inner, *(deeper for package in inner for deeper in packages(package))]


def names_in(module):
    return [getattr(module, name) for name in module.__all__]


def members_of(thing):
    """A class's own public methods and properties."""
    own = vars(thing).items() if inspect.isclass(thing) else ()
    fields = getattr(thing, "__dataclass_fields__", ())
    return [
        getattr(thing, name)
        for name, member in own
        if not name.startswith("_") and name not in fields
        if inspect.isfunction(member) or isinstance(member, property | classmethod)
    ]


def test_no_public_name_lacks_a_docstring_or_has_two_homes():
    things = [thing for module in packages() for thing in names_in(module)]
    things = [
        x for x in things if inspect.isfunction(x) or inspect.isclass(x) or inspect.ismodule(x)
    ]
    assert len(set(things)) == len(things)
    things += [member for thing in things for member in members_of(thing)]
    assert not [thing for thing in things if not thing.__doc__]
    made_up = [t for t in things if inspect.isclass(t) and t.__doc__.startswith(f"{t.__name__}(")]
    assert not made_up
    for module in (module for module in packages() if hasattr(module, "__path__")):
        visible = {name for name in vars(module) if not name.startswith("_")}
        assert visible == set(module.__all__)


def test_the_api_reference_has_every_package():
    listed = re.findall(r"~(\S+)", PAGES["docs/reference/api.md"])
    assert sorted(listed) == sorted(module.__name__ for module in packages())


@pytest.mark.parametrize("page", ["docs/reference/methods.md", "docs/tutorial/choosing.md"])
def test_every_method_is_described(page):
    assert not [name for name in methods.registry() if f"`{name}`" not in PAGES[page]]


@pytest.mark.slow
def test_the_manual_names_every_method_that_stores_examples():
    def stores(name):
        config = recipes.configure(name)
        spec = data.Spec(np.zeros((8, 8, 1), "f"), 4, 2, config["scenario"])
        state = jax.eval_shape(recipes.make_method(config, 4).init, jax.random.key(0), spec)
        return any(x.shape[-3:] == (8, 8, 1) for x in jax.tree.leaves(state.mechanisms))

    row = re.search(r"\| Methods that replay .*", PAGES["docs/guides/keep-learning.md"])[0]
    names = [name for name, entry in methods.registry().items() if not entry.needs_transformer]
    assert set(filter(stores, names)) == set(re.findall("`(.*?)`", row))


def test_links_lead_somewhere_in_the_repository_too():
    """The site's build checks its own links, but not the README's."""
    for name, text in PAGES.items():
        page, prose = ROOT / name, re.sub(r"```.*?```", "", text, flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{name}: {file}"
            if anchor:
                heads = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                names = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in heads]
                assert anchor in names, f"{name}: {file}#{anchor}"
