"""Continual-learning methods: one training step, and the mechanisms that plug into it."""

from cljax.methods import conditions, parts
from cljax.methods._core import (
    Classes,
    Context,
    Entry,
    Mechanism,
    Method,
    State,
    Step,
    learner,
    register,
    registry,
)
from cljax.methods._core.growth import grow
from cljax.methods._core.names import outputs_of
from cljax.methods._efc.equilibrium import (
    Equilibrium,
    efc_equilibrium,
    efc_gradient,
    efc_logits,
    efc_target,
)
from cljax.methods._efc.rule import efc_consolidate, efc_rule
from cljax.methods.parts._freeze import freeze, freeze_backbone, freeze_finished_heads, freeze_head
from cljax.methods.parts._rate_decay import rate_decay
from cljax.methods.parts._reservoir import Reservoir

# isort: split
# Each built-in method imports the names above, as a plug-in does.
from cljax.methods._architecture.hnet import hnet
from cljax.methods._architecture.pah import pah
from cljax.methods._architecture.pnn import pnn
from cljax.methods._closed_form.fecam import fecam
from cljax.methods._closed_form.least_squares_head import least_squares_head
from cljax.methods._closed_form.ncm import ncm
from cljax.methods._closed_form.ranpac import ranpac
from cljax.methods._closed_form.slda import slda
from cljax.methods._efc.efc import efc
from cljax.methods._families import register_families as _register_families
from cljax.methods._meta.la_maml import la_maml
from cljax.methods._plasticity.cbp import cbp
from cljax.methods._plasticity.l2_init import l2_init
from cljax.methods._plasticity.redo import redo
from cljax.methods._plasticity.shrink_perturb import shrink_perturb
from cljax.methods._prompts.coda_prompt import coda_prompt
from cljax.methods._prompts.dualprompt import dualprompt
from cljax.methods._prompts.l2p import l2p
from cljax.methods._regularisation.adam_nscl import adam_nscl
from cljax.methods._regularisation.csqn import csqn
from cljax.methods._regularisation.ewc import ewc, full_ewc, oewc
from cljax.methods._regularisation.function_memory import function_memory, retrain
from cljax.methods._regularisation.gpm import gpm
from cljax.methods._regularisation.hcgd import second_batch
from cljax.methods._regularisation.kfac_ewc import kfac_ewc
from cljax.methods._regularisation.lwf import lwf
from cljax.methods._regularisation.mas import mas
from cljax.methods._regularisation.ncl import ncl
from cljax.methods._regularisation.owm import owm
from cljax.methods._regularisation.si import si
from cljax.methods._replay.agem import agem
from cljax.methods._replay.bic import bic
from cljax.methods._replay.cclis import cclis
from cljax.methods._replay.er import der, derpp, er
from cljax.methods._replay.er_ace import er_ace
from cljax.methods._replay.gcr import gcr
from cljax.methods._replay.gdumb import gdumb
from cljax.methods._replay.gem import gem
from cljax.methods._replay.icarl import icarl
from cljax.methods._replay.mir import mir

__all__ = [
    "Classes",
    "Context",
    "Entry",
    "Equilibrium",
    "Mechanism",
    "Method",
    "Reservoir",
    "State",
    "Step",
    "adam_nscl",
    "agem",
    "cbp",
    "redo",
    "l2_init",
    "shrink_perturb",
    "mas",
    "gpm",
    "gem",
    "mir",
    "gdumb",
    "er_ace",
    "bic",
    "cclis",
    "coda_prompt",
    "conditions",
    "csqn",
    "der",
    "derpp",
    "dualprompt",
    "efc",
    "efc_consolidate",
    "efc_equilibrium",
    "efc_gradient",
    "efc_logits",
    "efc_rule",
    "efc_target",
    "er",
    "ewc",
    "fecam",
    "freeze",
    "freeze_backbone",
    "freeze_finished_heads",
    "freeze_head",
    "full_ewc",
    "function_memory",
    "gcr",
    "grow",
    "hnet",
    "icarl",
    "kfac_ewc",
    "l2p",
    "la_maml",
    "learner",
    "least_squares_head",
    "lwf",
    "ncl",
    "ncm",
    "oewc",
    "outputs_of",
    "owm",
    "pah",
    "parts",
    "pnn",
    "ranpac",
    "rate_decay",
    "register",
    "registry",
    "retrain",
    "second_batch",
    "si",
    "slda",
]

# Every entry's factory is a public name. The imports above show the same ones to editors.
_factories = _register_families()
globals().update(_factories)
__all__ += sorted(_factories.keys() - set(__all__))
