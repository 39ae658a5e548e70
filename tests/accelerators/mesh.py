"""On 8 virtual devices as 4 × 2, every method gives what one device gives. See `run`."""

import gc
import os

# Before JAX loads. The programs are tiny, so compiling them is all the work.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"

import jax  # noqa: E402
import pytest  # noqa: E402
from helpers import KEY, close  # noqa: E402

from cljax import methods, training  # noqa: E402
from cljax.testing._subject import BATCH, Subject  # noqa: E402

gc.set_threshold(200_000, 20, 100)
jax.config.update("jax_enable_x64", True)
MESH = {"data": 4, "model": 2}


@pytest.mark.parametrize("name", methods.registry())
def test_a_method_on_the_mesh_equals_one_device(name):
    subject = Subject(name, {"width": 8})
    one, eight = (
        jax.jit(lambda stream, m=m: training.train(m, stream, KEY, batch_size=BATCH))(
            subject.stream
        )
        for m in (subject.build(), training.shard(subject.build(), mesh=MESH))
    )
    assert any(
        x.size == 8 * x.addressable_shards[0].data.size for x in jax.tree.leaves(eight.state)
    )
    close([eight.state, eight.accuracy, eight.info], [one.state, one.accuracy, one.info], 1e-7)
