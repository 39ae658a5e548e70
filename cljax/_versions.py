"""Which code made a result."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

import cljax


def versions() -> dict[str, str]:
    names = "jax", "jaxlib", "flax", "optax", "numpy"
    return {"cljax": cljax.__version__} | {name: metadata.version(name) for name in names}


@functools.cache
def build() -> str:
    """A hash of `versions` and of cljax's source, either of which may change a traced program."""
    digest = hashlib.sha256(repr(versions()).encode())
    for file in sorted(Path(cljax.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
