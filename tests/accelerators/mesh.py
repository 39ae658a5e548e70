"""On 8 virtual devices as 4 × 2, every method gives what one device gives. See `run`."""

import jax
import pytest
from helpers import KEY, close

from cljax import methods, training
from cljax.testing._subject import BATCH, Subject

MESH = {"data": 4, "model": 2}
NAMES = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in methods.registry()]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", NAMES)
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
