"""A decoder's weights: in the files until they are needed, and then in the files' type."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from helpers import KEY, close
from sample_weights import WORDS, write_llama

from cljax import data, methods, models, training
from cljax.models._checkpoint import Tensor
from cljax.training._checkpoint.fingerprint import checksum, digest

TOKENS = np.random.default_rng(0).integers(len(WORDS), size=(4, 7))
TASKS = [(TOKENS[:, :-1], TOKENS[:, 1:])]
STREAM = data.from_tasks(TASKS, TASKS, problem=data.Problem.sequence(6, len(WORDS)))


@pytest.fixture
def folders(tmp_path):
    """The same values, in bfloat16 and in float32."""
    for dtype in ("bfloat16", "float32"):
        file = write_llama(tmp_path / dtype) / "model.safetensors"
        tensors = safetensors.numpy.load_file(file)
        rounded = {k: x.astype(jnp.bfloat16).astype(dtype) for k, x in tensors.items()}
        safetensors.numpy.save_file(rounded, file)
    return tmp_path / "bfloat16", tmp_path / "float32"


@pytest.fixture
def reads(monkeypatch):
    """The share of its tensor that each read takes."""
    shares, read = [], Tensor.read

    def noted(tensor, *slices):
        part = read(tensor, *slices)
        shares.extend([part.size / np.prod(tensor.shape)] * (part.ndim == 2))
        return part

    monkeypatch.setattr(Tensor, "read", noted)
    return shares


def learner(folder, lora=True, **options):
    model = models.pretrained_decoder(folder, frozen=lora, **options)
    model = models.with_lora(model, 2) if lora else model
    return methods.learner(model, optax.sgd(0.1), problem=STREAM.problem), model


@pytest.mark.parametrize("remat", [False, True])
def test_frozen_matrices_stay_in_bfloat16_and_train_and_export_as_in_float32(folders, remat):
    def trained(folder):
        method, model = learner(folder, remat=remat)
        state, step = method.init(KEY, STREAM.spec), jax.jit(method.step)
        for _ in range(2):
            state, info = step(state, STREAM.train[0].batch(jnp.arange(4)), KEY)
        models.export(model, state.params, folder / "out")
        exported = safetensors.numpy.load_file(folder / "out/model.safetensors")
        return state.frozen, (state.params, info, exported)

    (narrow, found), (wide, expected) = map(trained, folders)
    assert narrow[0]["blocks"]["gate"]["kernel"].dtype == jnp.bfloat16
    assert checksum(narrow) == checksum(wide) != checksum(jax.tree.map(jnp.flip, wide))
    close(found, expected, 1e-6)


def test_earlier_checkpoints_know_the_weights_by_their_hash_in_float32(folders):
    narrow, wide = (models.pretrained_decoder(folder, frozen=True).frozen for folder in folders)
    assert digest(narrow) == digest(jax.tree.map(np.asarray, wide))


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_a_mesh_reads_no_matrix_whole_and_a_plan_reads_none(folders, reads, lora, tmp_path):
    method, _ = learner(folders[0], lora)
    options = {"batch_size": 4, "mesh": "data=2,model=2"}
    training.plan(method, STREAM, **options)
    assert not reads
    checkpoints = training.Checkpoints(tmp_path / "run", config={})
    result = training.run(method, STREAM, checkpoints=checkpoints, progress=False, **options)
    state = training.shard(method, mesh=options["mesh"]).init(KEY, STREAM.spec)
    assert set(reads) == {0.25} and len(reads) == 2 * 4 * (2 + 2 * 7)
    whole = method.init(KEY, STREAM.spec)
    close(state, whole, 1e-6)
    close(result, training.run(method, STREAM, batch_size=4, progress=False), 1e-5)


@pytest.mark.slow
def test_no_copy_of_the_first_weights_stays_on_the_device(folders):
    counts, before = [], jax.live_arrays()

    def count(values, step):
        new = (x for x in jax.live_arrays() if not any(x is old for old in before))
        counts.append(sum(x.shape == (2, 24, 32) for x in new))  # the state's has an axis of seeds

    training.run(learner(folders[0], lora=False)[0], STREAM, log=count, progress=False)
    assert counts and not any(counts)


def test_a_file_that_has_changed_since_is_refused(folders):
    method, _ = learner(folders[0])
    write_llama(folders[0])
    with pytest.raises(ValueError, match="has changed since the model was made"):
        method.init(KEY, STREAM.spec)


@pytest.mark.slow
def test_the_command_plans_a_mesh_that_is_not_at_hand_from_a_config_alone(folders, scratch):
    (folders[0] / "model.safetensors").unlink()
    config = json.loads((folders[0] / "config.json").read_text()) | {"dtype": "bfloat16"}
    (folders[0] / "config.json").write_text(json.dumps(config))
    (scratch / "corpus").mkdir()
    lines = (" ".join(np.random.default_rng(i).choice(WORDS[2:], 9)) for i in range(40))
    (scratch / "corpus/a.txt").write_text("\n\n".join(lines))
    words = [
        "run",
        "--benchmark",
        "text",
        "--data",
        "corpus",
        "--method",
        "er",
        "--mesh",
        "data=4,model=4",
        "--plan",
    ]
    for setting in ("model=pretrained", f"weights={folders[0]}", "lora_rank=2", "context=8"):
        words += ["--set", setting]
    env = os.environ | {"XLA_FLAGS": ""}
    said = subprocess.check_output([sys.executable, "-m", "cljax", *words], text=True, env=env)
    matrices = 2 * 32 * len(WORDS) + 2 * 32 * (2 * 32 + 2 * 16 + 3 * 24)
    frozen = next(line for line in said.splitlines() if line.startswith("frozen"))
    assert frozen.split()[-2:] == [f"{(2 * matrices / 16 + 4 * 5 * 32) / 1e3:.2f}", "kB"]
    assert "16 devices" in said and "FLOPs" in said and not (scratch / "runs").exists()
