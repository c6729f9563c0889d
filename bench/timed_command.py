"""Run one command after its imports, and print its seconds, its model's and its peak memory."""

import json
import os
import pkgutil
import resource
import sys
import time
from contextlib import redirect_stdout
from functools import wraps
from importlib import import_module

import sheaflens
from sheaflens import cli
from sheaflens.running import cache

LIBRARIES = (
    "accelerate.big_modeling",
    "gudhi.sklearn.rips_persistence",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "core_jax.sheaf.learned",
    "orbax.checkpoint",
    "pyarrow.parquet",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)


def main() -> None:
    cli.tune_process()
    cache.keep_compiled_code()
    own = [m.name for m in pkgutil.walk_packages(sheaflens.__path__, "sheaflens.")]
    for name in (*LIBRARIES, *own):
        if not name.endswith("__main__"):
            import_module(name)
    import torch
    from transformers import AutoModelForCausalLM

    in_model = 0.0

    def counted(call):
        @wraps(call)
        def timed(*args, **kwargs):
            nonlocal in_model
            start = time.perf_counter()
            try:
                return call(*args, **kwargs)
            finally:
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                in_model += time.perf_counter() - start

        return timed

    from_pretrained = AutoModelForCausalLM.from_pretrained

    def load_and_count(*args, **kwargs):
        hf, loading = from_pretrained(*args, **kwargs)
        hf.forward = counted(hf.forward)
        return hf, loading

    AutoModelForCausalLM.from_pretrained = load_and_count
    torch.autograd.grad = counted(torch.autograd.grad)
    os.environ["SHEAFLENS_CACHE_GB"] = "0"  # every text is read again
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        try:
            cli.main()
        except SystemExit as stopped:
            if stopped.code:
                raise
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps([time.perf_counter() - start, in_model, peak]))


if __name__ == "__main__":
    main()
