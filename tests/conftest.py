import gc
import os
from importlib import metadata

# Before JAX loads. Tests are tiny and compile-bound, so the optimiser is turned down.
os.environ["XLA_FLAGS"] = " ".join(
    [
        os.environ.get("XLA_FLAGS", ""),
        "--xla_force_host_platform_device_count=4",
        "--xla_backend_optimization_level=0",
        "--xla_llvm_disable_expensive_passes=true",
        # The older emitters compile twice as fast. An XLA without these flags would abort.
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        * metadata.version("jaxlib").startswith("0.10."),
    ]
)
gc.set_threshold(200_000, 20, 100)  # tracing makes many objects, and JAX's caches keep them
os.environ.pop("CLJAX_DATA_DIR", None)
os.environ["EPATH_USE_TF"] = "false"  # or TensorFlow, if installed, would bypass the mock bucket

import socket  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402
from unittest import mock  # noqa: E402

import jax  # noqa: E402
import pytest  # noqa: E402
from sample_weights import write_dinov2  # noqa: E402

from cljax.methods._core.registry import _ENTRIES  # noqa: E402

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_traceback_in_locations_limit", 0)
# Many tests compile the same small programs, which the workers can then share.
cache = Path(__file__).resolve().parents[1] / ".pytest_cache" / "jax"
jax.config.update("jax_compilation_cache_dir", str(cache))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
collect_ignore = ["mock_bucket.py"]
collect_ignore_glob = ["record_*.py", "*/record_*.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures and programs, so one worker gets them, unless they say."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    gc.freeze()  # all that was imported


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Any look-up of another host fails before a packet is sent."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(autouse=True, scope="module")
def bounded_memory():
    """JAX keeps every program that it has made, which would come to 7 GB a worker."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Works in an empty folder, with a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def own_code():
    """Forgets the methods that a test registers, and the folders that it imports from.

    It gives the registry, which the test may change.
    """
    with (
        mock.patch.dict(_ENTRIES),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(sys, "dont_write_bytecode", True),  # an edit within a second must count
    ):
        yield _ENTRIES
    for name in ("mine", "measures"):
        sys.modules.pop(name, None)


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def reference_data():
    """Real data that is not part of the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CLJAX_REFERENCE_DATA", default))
    if not folder.is_dir():
        pytest.skip("no reference data")
    return folder


@pytest.fixture
def offline_tfds(monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets", reason="it needs Python 3.14 or earlier")

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return tfds


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """The folder of a DINOv2 with random weights, five blocks, and images of 8 pixels."""
    return str(write_dinov2(tmp_path_factory.mktemp("vit"), blocks=5))
