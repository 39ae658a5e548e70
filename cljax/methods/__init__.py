"""Continual-learning methods: one training step, and the mechanisms that plug into it."""

from cljax.methods._agem import agem
from cljax.methods._cclis import cclis
from cljax.methods._context import Classes, Context, Step
from cljax.methods._csqn import csqn
from cljax.methods._efc import efc
from cljax.methods._equilibrium import Equilibrium, efc_equilibrium, efc_gradient, efc_logits
from cljax.methods._ewc import ewc, full_ewc, oewc
from cljax.methods._freeze import freeze, freeze_backbone, freeze_head
from cljax.methods._function_memory import function_memory, retrain
from cljax.methods._gcr import gcr
from cljax.methods._head import least_squares_head
from cljax.methods._hnet import hnet
from cljax.methods._interface import Mechanism, Method, State
from cljax.methods._learner import learner
from cljax.methods._lwf import lwf
from cljax.methods._pah import pah
from cljax.methods._pnn import pnn
from cljax.methods._registry import Entry, register, registry
from cljax.methods._replay import der, derpp, er
from cljax.methods._reservoir import Reservoir
from cljax.methods._second_batch import second_batch
from cljax.methods._si import si
from cljax.methods._slda import slda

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
    "agem",
    "cclis",
    "csqn",
    "der",
    "derpp",
    "efc",
    "efc_equilibrium",
    "efc_gradient",
    "efc_logits",
    "er",
    "ewc",
    "freeze",
    "freeze_backbone",
    "freeze_head",
    "full_ewc",
    "function_memory",
    "gcr",
    "hnet",
    "learner",
    "least_squares_head",
    "lwf",
    "oewc",
    "pah",
    "pnn",
    "register",
    "registry",
    "retrain",
    "second_batch",
    "si",
    "slda",
]
