"""Runs one check of the contract."""

from cljax import testing
from cljax.testing._contract import CHECKS


def check_only(name, method, settings=None):
    """Gives "passed", or why the check was skipped."""
    return testing.check_method(method, settings, skip=CHECKS.keys() - {name})[name]
