"""The error for a caller's mistake. It needs no JAX, so `cljax` itself can offer it."""


class InputError(ValueError):
    """The caller's mistake. The command prints it in one line, and exits with status 2."""

    __module__ = "cljax"


def first_line(error: BaseException) -> str:
    """Another library's error, as a cause to quote in a message of one line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].split(" [")[0].rstrip(".")
