"""Shows cljax's public names as a user writes them, and links each mention to its description."""

import inspect
import re
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

import cljax

# A bare name in lower case could be an argument's, so a mention starts with a package or a class.
_START = rf"(?:{'|'.join(cljax.__all__)}|parts)\.\w+|[A-Z]\w+|learner"
_MENTION = re.compile(rf"(?:cljax\.)?((?:{_START})(?:\.\w+)*)(?:\(.*\))?")


class _AsWritten(str):
    __repr__ = str.__str__


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-signature", _plain_signature)
    app.connect("autodoc-skip-member", _skip_fields)
    app.connect("doctree-read", _link_mentions)
    return {"parallel_read_safe": True}


def _plain_signature(app: Sphinx, what: str, name: str, thing: Any, *_: Any) -> Any:
    """Without private arguments, and with a default function's name in place of its address."""
    if what not in ("function", "class", "method"):
        return None
    shown = []
    for argument in inspect.signature(thing).parameters.values():
        default = argument.default
        if inspect.isfunction(default) and default.__name__.isidentifier():
            default = _AsWritten(default.__name__)
        elif re.search(" at 0x|<factory>", repr(default)):
            default = _AsWritten("...")
        if argument.name not in ("self", "cls") and not argument.name.startswith("_"):
            shown.append(argument.replace(annotation=argument.empty, default=default))
    return str(inspect.Signature(shown)), None


def _skip_fields(app: Sphinx, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A class's own docstring describes its fields. Flax and scikit-learn add methods."""
    is_field = (member.__doc__ or "").startswith("Alias for field")
    is_added = re.fullmatch(r"replace|set_\w+_request", name)
    return True if what == "class" and (is_field or is_added) else None


def _link_mentions(app: Sphinx, page: nodes.document) -> None:
    for code in list(page.findall(nodes.literal)):
        mention = _MENTION.fullmatch(code.astext())
        if mention and not _is_in_link_or_title(code):
            target = {"reftarget": mention[1], "refspecific": True}  # any name that ends so
            link = addnodes.pending_xref("", refdomain="py", reftype="obj", **target)
            code.replace_self(link)
            link += code


def _is_in_link_or_title(node: nodes.Element | None) -> bool:
    if isinstance(node, nodes.reference | nodes.title | addnodes.pending_xref):
        return True
    return node is not None and _is_in_link_or_title(node.parent)
