"""Run one command after its imports, and print where its time went and its peak memory.

It uses only what 0.2.0 has too, so that it can time that release from its checkout.
"""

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

LIBRARIES = (
    "accelerate.big_modeling",
    "gudhi.sklearn.rips_persistence",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "flax.nnx",
    "optax",
    "orbax.checkpoint",
    "pyarrow.parquet",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)


def main() -> None:
    cli.tune_process()
    own = [m.name for m in pkgutil.walk_packages(sheaflens.__path__, "sheaflens.")]
    for name in (*LIBRARIES, *own):
        if not name.endswith("__main__"):
            import_module(name)
    import torch
    from transformers import AutoModelForCausalLM

    spent, inside = {"passes": 0.0, "loading": 0.0}, []

    def counted(call, kind):
        """A pass that checks a model as it loads counts as loading."""

        @wraps(call)
        def timed(*args, **kwargs):
            inside.append(time.perf_counter())
            try:
                return call(*args, **kwargs)
            finally:
                if torch.cuda.is_available() and not torch.cuda.is_current_stream_capturing():
                    torch.cuda.synchronize()
                seconds = time.perf_counter() - inside.pop()
                spent[kind] += 0 if inside else seconds

        return timed

    from_pretrained, load_model = AutoModelForCausalLM.from_pretrained, sheaflens.load_model

    def load_and_count(*args, **kwargs):
        hf, loading = from_pretrained(*args, **kwargs)
        # On its class, since a model with a forward of its own is refused by runs that resume.
        type(hf).forward = counted(type(hf).forward, "passes")
        return hf, loading

    AutoModelForCausalLM.from_pretrained = load_and_count
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("load_model") is load_model:
            module.load_model = counted(load_model, "loading")
    torch.autograd.grad = counted(torch.autograd.grad, "passes")
    os.environ["SHEAFLENS_CACHE_GB"] = "0"  # every text is read again
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        try:
            cli.main()
        except SystemExit as stopped:
            if stopped.code:
                raise
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps({"seconds": time.perf_counter() - start, **spent, "peak_mb": peak}))


if __name__ == "__main__":
    main()
