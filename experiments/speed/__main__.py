"""cljax beside Avalanche, PyTorch and optimistix."""

from experiments.common import command
from experiments.speed import (
    accelerator,
    benchmark,
    checkpoints,
    decoder,
    own_loop,
    projections,
    solver,
    streams,
    transformer,
)

PARTS: command.Parts = {
    "benchmark": benchmark.main,
    "accelerator": accelerator.main,
    "checkpoints": checkpoints.main,
    "decoder": decoder.main,
    "own-loop": own_loop.main,
    "projections": projections.main,
    "solver": solver.main,
    "streams": streams.main,
    "transformer": transformer.main,
}

if __name__ == "__main__":
    command.main(__file__, __doc__, PARTS)
