"""cljax beside Avalanche, PyTorch and optimistix."""

from experiments.common import command
from experiments.speed import (
    accelerator,
    benchmark,
    checkpoints,
    decoder,
    estimators,
    jobs,
    own_loop,
    projections,
    search,
    solver,
    streams,
    transformer,
    work,
)

PARTS: command.Parts = {
    "benchmark": benchmark.main,
    "accelerator": accelerator.main,
    "checkpoints": checkpoints.main,
    "decoder": decoder.main,
    "estimators": estimators.main,
    "jobs": jobs.main,
    "own-loop": own_loop.main,
    "projections": projections.main,
    "search": search.main,
    "solver": solver.main,
    "streams": streams.main,
    "transformer": transformer.main,
    "work": work.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
