"""What mechanisms are built from: buffers, teachers, anchors, heads, and reductions over devices.

`Reservoir`, the freezes and `least_squares_head` are such parts too, and are in `cljax.methods`.
"""

from cljax._devices import (
    as_varying,
    count_devices,
    example_keys,
    example_positions,
    gather_examples,
    mean_over_devices,
    sum_over_devices,
)
from cljax.methods.parts._anchor import Anchor
from cljax.methods.parts._backbone import head_name, without_head
from cljax.methods.parts._balanced_buffer import BalancedBuffer, select_exemplars
from cljax.methods.parts._balanced_reservoir import BalancedReservoir
from cljax.methods.parts._probe import fit_probe
from cljax.methods.parts._replaying import sample_or_current_batch
from cljax.methods.parts._teacher import Teacher

__all__ = [
    "Anchor",
    "BalancedBuffer",
    "BalancedReservoir",
    "Teacher",
    "as_varying",
    "count_devices",
    "example_keys",
    "example_positions",
    "fit_probe",
    "gather_examples",
    "head_name",
    "mean_over_devices",
    "sample_or_current_batch",
    "select_exemplars",
    "sum_over_devices",
    "without_head",
]
