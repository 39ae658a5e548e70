"""The cache of compiled programs outlasts damage and a full disk, and does little work."""

import errno
import os
import warnings
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
from jax._src import compilation_cache

from cljax.training._compile_cache import DiskCache
from cljax.training._parallel.compiler import options_for

ENTRY = compilation_cache.compress_executable(b"a program")


def test_an_entry_with_no_time_or_cut_short_stops_nothing(tmp_path):
    (tmp_path / "orphan-cache").write_bytes(ENTRY)
    (tmp_path / "cut-cache").write_bytes(ENTRY[:-5])
    cache = DiskCache(tmp_path, 2**20)
    assert cache.get("orphan") == ENTRY and cache.get("cut") is None
    cache.put("cut", ENTRY)
    assert cache.get("cut") == ENTRY


def test_it_keeps_to_its_limit_and_seldom_lists_its_folder(tmp_path):
    cache = DiskCache(tmp_path, 100 * 2**14)
    with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
        for number in range(300):
            cache.put(str(number), ENTRY)
    listings = [call for call in scandir.call_args_list if call.args == (tmp_path,)]
    assert len(listings) <= 30 and 90 <= len(list(tmp_path.glob("*-cache"))) <= 100
    assert cache.get("299") == ENTRY and cache.get("0") is None


def test_a_full_disk_gets_one_warning(tmp_path):
    cache = DiskCache(tmp_path, 2**20)
    full = [OSError(errno.ENOSPC, "No space left on device") for _ in range(5)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with mock.patch.object(Path, "write_bytes", side_effect=full):
            for number in range(5):
                cache.put(str(number), ENTRY)
    assert len(caught) == 1 and "No space left" in str(caught[0].message)
    assert not list(tmp_path.iterdir())


def test_attention_is_compiled_with_the_usual_emitters(monkeypatch):
    def options(equation):
        jaxpr = jax.make_jaxpr(lambda x: jnp.einsum(equation, x, x))(jnp.ones((2, 2, 3, 3)))
        return options_for("cpu", jaxpr, steps=True, brief=True)

    monkeypatch.setenv("XLA_FLAGS", "")
    assert "xla_cpu_use_fusion_emitters" in options("abij,cdjk->abicdk")
    assert "xla_cpu_use_fusion_emitters" not in options("bhid,bhjd->bhij")


def test_a_gpus_options_are_known_to_xla_and_yield_to_the_users_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    traced = jax.jit(jnp.negative).trace(1.0)
    options = options_for("gpu", traced.jaxpr, steps=True, brief=True)
    assert options and traced.lower().compile(options)(1.0) == -1
    assert not options_for("tpu", traced.jaxpr, steps=True, brief=True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert not options_for("gpu", traced.jaxpr, steps=True, brief=True)
