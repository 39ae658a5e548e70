"""All that the built-in mechanisms are made of: buffers, teachers, features, layers and arrays.

`methods.Reservoir`, and the freezes and `least_squares_head` beside it, are such parts too.
"""

from cljax._arrays import (
    MAX_INT32,
    concatenate,
    exact_matmul,
    expand_like,
    length,
    over_positions,
    ranks_within,
    select,
    take,
    unit_rows,
)
from cljax._batching import any_under_vmap, when
from cljax._devices import (
    as_varying,
    count_devices,
    example_keys,
    example_positions,
    gather_examples,
    mean_over_devices,
    shard_batch,
    sum_over_devices,
)
from cljax._permutation import reshuffled_index
from cljax.methods._core.growth import padded
from cljax.methods._core.hooks import warn_of_idle_anchor
from cljax.methods._core.teacher import Teacher
from cljax.methods.parts import prompts, units
from cljax.methods.parts._anchor import Anchor
from cljax.methods.parts._backbone import (
    BACKBONE,
    PROMPTS,
    feature_shape,
    head_name,
    layers_of,
    require_own_params,
    require_task_il,
    without_head,
)
from cljax.methods.parts._balanced_buffer import (
    BalancedBuffer,
    draw_examples,
    drawn_task,
    fetch_examples,
    select_exemplars,
)
from cljax.methods.parts._balanced_reservoir import BalancedReservoir
from cljax.methods.parts._bytes import pack_bytes, unpack_bytes
from cljax.methods.parts._coreset import match_gradients
from cljax.methods.parts._counts import class_counts, tasks_in
from cljax.methods.parts._features import (
    FEATURE_CHUNK,
    WITHOUT_TRAINING,
    Features,
    drifting_features,
    features_at,
    features_in_chunks,
    features_of,
    hold_statistics,
    in_chunks,
    sum_over_features,
    task_features,
    zero_means,
)
from cljax.methods.parts._herding import empty_exemplars, herd, herd_exemplars
from cljax.methods.parts._layers import (
    apply_layers,
    by_layer,
    fresh_weights,
    is_by_layer,
    layer_inputs,
    random_params,
    weighted_layers,
)
from cljax.methods.parts._linear_layers import (
    consolidated,
    head_where,
    layers_alone,
    linear_layers,
    undone_by_adam,
)
from cljax.methods.parts._probe import fit_probe
from cljax.methods.parts._replaying import (
    loss_gradient,
    replayed_loss,
    sample_or_current_batch,
    training_loss,
    widened_logits,
)
from cljax.methods.parts._reservoir import as_reservoir
from cljax.methods.parts._storage import AnyReservoir, Storage, offer_batch, offer_task
from cljax.methods.parts._union import memory_share, sample_exemplars, union_mean
from cljax.models._model import lean_logits
from cljax.optim._clip import clip_by_norm
from cljax.optim._matrices import eigenspace_projector, over_stack
from cljax.optim._quadratic import direction_and_norm

__all__ = [
    "Anchor",
    "AnyReservoir",
    "BACKBONE",
    "BalancedBuffer",
    "BalancedReservoir",
    "FEATURE_CHUNK",
    "Features",
    "MAX_INT32",
    "PROMPTS",
    "Storage",
    "Teacher",
    "WITHOUT_TRAINING",
    "any_under_vmap",
    "apply_layers",
    "as_reservoir",
    "as_varying",
    "by_layer",
    "class_counts",
    "clip_by_norm",
    "concatenate",
    "consolidated",
    "count_devices",
    "direction_and_norm",
    "draw_examples",
    "drawn_task",
    "drifting_features",
    "eigenspace_projector",
    "empty_exemplars",
    "exact_matmul",
    "example_keys",
    "example_positions",
    "expand_like",
    "feature_shape",
    "features_at",
    "features_in_chunks",
    "features_of",
    "fetch_examples",
    "fit_probe",
    "fresh_weights",
    "gather_examples",
    "head_name",
    "head_where",
    "herd",
    "herd_exemplars",
    "hold_statistics",
    "in_chunks",
    "is_by_layer",
    "layer_inputs",
    "layers_alone",
    "layers_of",
    "lean_logits",
    "length",
    "linear_layers",
    "loss_gradient",
    "match_gradients",
    "mean_over_devices",
    "memory_share",
    "offer_batch",
    "offer_task",
    "over_positions",
    "over_stack",
    "pack_bytes",
    "padded",
    "prompts",
    "random_params",
    "ranks_within",
    "replayed_loss",
    "require_own_params",
    "require_task_il",
    "reshuffled_index",
    "sample_exemplars",
    "sample_or_current_batch",
    "select",
    "select_exemplars",
    "shard_batch",
    "sum_over_devices",
    "sum_over_features",
    "take",
    "task_features",
    "tasks_in",
    "training_loss",
    "undone_by_adam",
    "union_mean",
    "unit_rows",
    "units",
    "unpack_bytes",
    "warn_of_idle_anchor",
    "weighted_layers",
    "when",
    "widened_logits",
    "without_head",
    "zero_means",
]
