"""The error for a caller's mistake. It needs no JAX, so `cljax` itself can offer it."""


class InputError(ValueError):
    """The caller's mistake. The command prints it in one line, and exits with status 2."""

    __module__ = "cljax"
