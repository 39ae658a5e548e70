"""Writes docs/api.md from the docstrings: python tests/record_api.py"""

import inspect
import textwrap
from pathlib import Path

import cljax

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
HEAD = """# API reference

Every public name, from its docstring. A name that is not here is private.
`python tests/record_api.py` writes this page."""


class Text(str):
    __repr__ = str.__str__


def signature(name, thing):
    """Without annotations, whose spelling depends on the versions of Python and JAX."""
    if inspect.isclass(thing) and issubclass(thing, Warning | cljax.InputError):
        return name
    shown = []
    for p in inspect.signature(thing).parameters.values():
        if p.name == "self" or p.name.startswith("_"):
            continue
        default = p.default
        if default is not p.empty and callable(default):
            default = Text(default.__name__)
        elif " at 0x" in repr(default):  # it holds functions, whose addresses change
            default = Text("...")
        shown.append(p.replace(annotation=p.empty, default=default))
    return textwrap.fill(f"{name}{inspect.Signature(shown)}", 100, subsequent_indent="    ")


def described(heading, thing):
    doc = inspect.cleandoc(thing.__doc__ or "")
    doc = "" if doc.startswith(f"{heading.split('(')[0]}(") else doc  # one that Python made up
    return f"{heading}\n{textwrap.indent(doc, '    ')}".strip()


def entry(name, thing):
    parts = [described(signature(name, thing), thing)]
    for key, member in vars(thing).items() if inspect.isclass(thing) else ():
        if key.startswith("_") or key in ("replace", *getattr(thing, "__dataclass_fields__", ())):
            continue
        if isinstance(member, property):
            parts.append(described(f"{name}.{key}", member))
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            method = getattr(thing, key)
            parts.append(described(signature(f"{name}.{key}", method), method))
    return "```text\n" + "\n\n".join(parts) + "\n```"


def packages(module=cljax, prefix=""):
    """The public modules, by their dotted names."""
    found = {}
    for name in module.__all__:
        if inspect.ismodule(inner := getattr(module, name)):
            found |= {prefix + name: inner} | packages(inner, f"{prefix}{name}.")
    return found


def names_in(module):
    things = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


def page():
    links = (f"[{package}](#{package.replace('.', '')})" for package in packages())
    parts = [HEAD, " · ".join(links), "## InputError", entry("cljax.InputError", cljax.InputError)]
    for package, module in packages().items():
        parts += [f"## {package}", module.__doc__.split("\n\n")[0]]
        for name, thing in names_in(module).items():
            parts += [f"### {package}.{name}", entry(name, thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
