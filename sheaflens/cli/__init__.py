"""The command line. It imports torch and JAX only once the arguments have been checked."""

import io
import os
import sys
from importlib import import_module

import typer

from sheaflens.cli.options import with_groups
from sheaflens.running.cache import ActivationCache
from sheaflens.running.compiled import keep_compiled_code

app = typer.Typer(
    help="Ask whether a subspace, a direction or a circuit in a language model is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    "analyze influence audit locate retrieve steer lens topology sweep reproduce doctor cache"
)
for name in COMMANDS.split():
    app.command()(with_groups(getattr(import_module(f"{__name__}.{name}"), name)))


def tune_process() -> None:
    """Settings for a process that is ours alone. The library never makes them for a caller."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Tuning GPU products takes seconds for each kernel, gains microseconds, and lets the rounding
    # change from run to run.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    )


def main() -> None:
    """Bad input is one line and exit status 1. SHEAFLENS_DEBUG=1 shows the traceback."""
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # H⁰ is not in every locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ActivationCache().use() as store:
            if store.limit_gb > 0:
                keep_compiled_code()
            app(prog_name="sheaflens")
    except (ValueError, OSError) as error:
        if os.environ.get("SHEAFLENS_DEBUG"):
            raise
        from sheaflens.report.terminal import literal

        sys.exit(f"error: {literal(' '.join(str(error).split())).plain}")
