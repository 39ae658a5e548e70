"""Stops a run with checkpoints at a chosen point, as SIGTERM would."""

from unittest import mock

from cljax.training._checkpoint import sigterm
from cljax.training._checkpoint.checkpointer import Checkpointer


def stopping(before=lambda position: False, after=lambda position: False):
    """The signal comes just before or after the chance to save at a position that is marked."""
    maybe_save = Checkpointer.maybe_save

    def signalled(self, position, contents):
        if before(position):
            sigterm.note_signal()
        maybe_save(self, position, contents)
        if after(position):
            sigterm.note_signal()

    return mock.patch.object(Checkpointer, "maybe_save", signalled)


def within_stage(stage):
    return stopping(lambda position: position.stage == stage and position.step > 0)
