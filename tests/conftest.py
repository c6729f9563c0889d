import os
from functools import cache
from itertools import count
from pathlib import Path

import jax
import pytest
import torch
from helpers import tiny_model, tiny_tokenizer
from hypothesis import settings
from threadpoolctl import threadpool_limits

import sheaflens as sl
from frontend_torch.faster.products import PRODUCTS, uses_onednn
from sheaflens.cli import tune_process

tune_process()  # so that a study rounds alike here and in a command that a test starts
# Workers that each use every core spend their time waiting for one another.
if workers := int(os.getenv("PYTEST_XDIST_WORKER_COUNT", 0)):
    threads = max(1, os.cpu_count() // workers)
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
_tests_run = count()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        torch.cuda.is_available() and jax.default_backend() == "gpu"
    ):
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_settings(tmp_path_factory):
    """No fixture meets the user's cache, and a command that a test starts uses our product."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHEAFLENS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SHEAFLENS_PRODUCT", PRODUCTS[uses_onednn()])
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test meets another's cache."""
    monkeypatch.setenv("SHEAFLENS_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """Each compiled function maps memory, and Linux ends a process that has 65,530 maps."""
    maps = Path("/proc/self/maps")
    if next(_tests_run) % 5 == 0 and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def tokenizer():
    return tiny_tokenizer()


@pytest.fixture(scope="session")
def tiny(tokenizer):
    """`tiny(family)` is a shared random model with 4 layers of width 32."""
    return cache(lambda family="gpt2": tiny_model(family, tokenizer))


@pytest.fixture(scope="session")
def model_folder(tiny, tmp_path_factory):
    """A tiny Llama on disk, for the command line."""
    folder = tmp_path_factory.mktemp("model")
    tiny("llama").hf.save_pretrained(folder)
    tiny("llama").tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def gpt2():
    return sl.load_model("openai-community/gpt2")


@pytest.fixture(scope="session")
def corpora():
    """The folder of public corpora, which are not part of the project."""
    if not os.environ.get("SHEAFLENS_DATA"):
        pytest.skip("set SHEAFLENS_DATA to the folder of public corpora")
    return Path(os.environ["SHEAFLENS_DATA"])
