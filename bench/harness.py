"""Time our code and its peers in one run, and print the ratios beside error and memory."""

import argparse
import ctypes
import json
import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
from rich import box
from rich.console import Console
from rich.table import Table

import bridge  # noqa: F401  (keeps JAX from reserving the GPU)

OURS = "sheaflens"
BY_HAND = "our method, by hand"
SETTLE_SECONDS = 0.3  # a library's threads spin for a while after its work ends


@dataclass(frozen=True)
class Contender:
    """`share` is the part of the work that `run` does, for a peer too slow to do it all.

    The summary shows the fastest peer of each `kind`, beside the ratio that we aim for.
    """

    run: Callable[[], Any]
    share: float = 1.0
    warm_up: Callable[[], Any] | None = None  # for a slow `run` that compiles nothing
    kind: str = "library"
    target: float | None = 2.0


@dataclass(frozen=True)
class Row:
    case: str
    name: str
    seconds: float
    ratio: float  # its time over ours
    first_call_seconds: float | None  # with compilation
    error: float | None
    peak_mb: float  # above the level before the call: resident memory, plus torch's on a GPU
    share: float = 1.0
    kind: str = "library"
    target: float | None = None
    flops: float | None = None  # in the products that our method cannot avoid


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def compare(
    case: str,
    contenders: Mapping[str, Contender | Callable[[], Any]],
    error: Callable[[Any], float],
    repeats: int,
    flops: float | None = None,
) -> list[Row]:
    """The median of `repeats` synchronised calls each. `contenders` must have the key OURS."""
    found = {}
    for name, given in contenders.items():
        contender = given if isinstance(given, Contender) else Contender(given)
        time.sleep(SETTLE_SECONDS)
        first = _timed(contender.warm_up or contender.run)[0]
        with _peak_memory() as peak:
            seconds, output = _timed(contender.run)
        # That call starts without free pages, so it counts only if it is the only one.
        times = [_timed(contender.run)[0] for _ in range(repeats)] if repeats > 1 else [seconds]
        compiled = None if contender.warm_up else first
        median = statistics.median(times) / contender.share
        measured = (median, 1.0, compiled, float(error(output)), peak[0] / 1e6)
        labels = (contender.share, contender.kind, contender.target, flops)
        found[name] = Row(case, name, *measured, *labels)
    return [replace(row, ratio=row.seconds / found[OURS].seconds) for row in found.values()]


def matmul_rate(dtype: Any) -> float:
    """This machine's best floating-point operations a second, in a square product."""
    import torch

    from frontend_torch.faster.products import onednn_linear, uses_onednn

    on_gpu = torch.cuda.is_available()
    n = 8192 if on_gpu else 2048
    x = torch.randn(n, n, dtype=dtype, device="cuda" if on_gpu else "cpu")
    products = [lambda: x @ x]
    if not on_gpu and dtype == torch.float32 and uses_onednn():
        products.append(lambda: onednn_linear(x, x, None))
    return 2 * n**3 / min(_timed(product)[0] for product in products * 10)


def machine() -> str:
    return f"{platform.machine()}, {os.cpu_count()} cores, JAX on {jax.devices()[0].device_kind}"


def report(rows: Sequence[Row], error_name: str, as_json: bool) -> None:
    if as_json:
        found = {"machine": machine(), "error": error_name, "rows": list(map(asdict, rows))}
        print(json.dumps(found))
        return
    header = ("case", "", "seconds", "÷ ours", "first call", error_name, "peak MB")
    table = Table(*header, box=box.SIMPLE_HEAD, caption=machine())
    for i, row in enumerate(rows):
        table.add_row(
            row.case if i == 0 or rows[i - 1].case != row.case else "",
            row.name + (f" (scaled from {row.share:.1%})" if row.share < 1 else ""),
            f"{row.seconds:.4g}",
            f"{row.ratio:.2f}",
            "" if row.first_call_seconds is None else f"{row.first_call_seconds:.3g}",
            "" if row.error is None else f"{row.error:.1e}",
            f"{row.peak_mb:.0f}",
        )
    Console(width=150, markup=False).print(table)


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    output = jax.block_until_ready(run())
    if cuda := _cuda():
        cuda.synchronize()
    return time.perf_counter() - start, output


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_available() else None


@contextmanager
def _peak_memory() -> Iterator[list[float]]:
    """Linux keeps the peak itself. A sampling thread would stall calls that use every core."""
    peak = [math.nan]
    if sys.platform != "linux":
        yield peak
        return
    with suppress(OSError, AttributeError):  # hand back freed pages, where the C library can
        ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    base = _most_resident()
    if cuda := _cuda():
        cuda.reset_peak_memory_stats()
        on_device = cuda.memory_allocated()
    yield peak
    peak[0] = _most_resident() - base + (cuda.max_memory_allocated() - on_device if cuda else 0)


def _most_resident() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
