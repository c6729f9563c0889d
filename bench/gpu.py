"""Checks for a GPU: shared buffers and memory, float32 accuracy, batched eigh, and decoding."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import bridge
import core_jax
import sheaflens as sl
from bench import closed_forms, harness, models, steering
from core_jax.numerics import kernel, solve_each
from frontend_torch.decode.routes import decoding_route
from frontend_torch.faster.fused import fused_forwards

ORDERS = (32, 33, 128)  # cuSOLVER's batched Jacobi solver stops at 32
MOST_SINE = 2e-3


def handover(device):
    """Error: 1 if the buffer was copied."""
    tensor = torch.randn(4096, 4096, device=device)
    contenders = {
        harness.OURS: partial(bridge.to_jax, tensor),
        "through the host": lambda: jnp.array(tensor.cpu().numpy()),
    }

    def copied(array):
        back = bridge.to_torch(array).data_ptr()
        return {array.unsafe_buffer_pointer(), back} != {tensor.data_ptr()}

    return harness.compare("torch to JAX, 67 MB", contenders, copied, 9)


def batched_eigh(order, count, device):
    """Error: of the eigenvalues, over the largest, against float64."""
    x = np.random.default_rng(0).normal(size=(count, order, order))
    matrices = np.float32(x @ x.mT)
    truth, tensor = (
        np.linalg.eigvalsh(matrices.astype(float)),
        torch.tensor(matrices, device=device),
    )
    solve = kernel()(lambda batch: solve_each(jnp.linalg.eigh, batch))
    contenders = {
        harness.OURS: partial(solve, jnp.array(matrices)),
        "torch": harness.Contender(partial(torch.linalg.eigh, tensor), target=None),
    }

    def error(pairs):
        return np.abs(np.array(pairs[0].tolist()) - truth).max() / truth.max()

    return harness.compare(f"{count} eigh of order {order}", contenders, error, 5)


def say_routes(model):
    """A fast route that fails its trial gives way in silence, so say which were taken."""
    fused = len(list(fused_forwards(model)))
    weights = model.quantization or model.hf.dtype
    print(
        f"{weights}: {fused} fused modules; decodes {decoding_route(model).words}.", file=sys.stderr
    )


def four_bit_decoding(name, args):
    model = sl.load_model(name, dtype=args.dtype, quantize="nf4")
    rows = [row for n in (1, 16) for row in steering.few_rows(model, n, args.tokens, args.seed)]
    say_routes(model)
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--count", type=int, default=200, help="matrices in a batch")
    parser.add_argument("--tokens", type=int, help="to decode in nf4; default: 50 on a GPU, else 0")
    parser.add_argument(
        "--allow-cpu", action="store_true", help="to try these checks without a GPU"
    )
    args = parser.parse_args(argv)
    on_gpu = torch.cuda.is_available() and jax.default_backend() == "gpu"
    if args.tokens is None:
        args.tokens = 50 if on_gpu else 0
    if not (on_gpu or args.allow_cpu):
        raise SystemExit(
            "Both torch and JAX must see a GPU: `sheaflens doctor` says why they do not."
        )
    with models.source(args) as name:
        model = sl.load_model(name, dtype=args.dtype)  # it stays on the card while JAX works
        say_routes(model)
        rows = handover(model.device)
        rows += [row for order in ORDERS for row in batched_eigh(order, args.count, model.device)]
        a, b = closed_forms.paraphrase_like(200, model.width, args.seed)
        k = min(128, model.width // 2)
        sine = closed_forms.error_against_float64(a, b, k, k // 8)(
            core_jax.fit_sheaf(a, b, k, k // 8)
        )
        sl.decompose(model, sl.read_pairs()[:200])
        if on_gpu:
            held = (
                torch.cuda.memory_reserved(),
                jax.devices()[0].memory_stats()["peak_bytes_in_use"],
            )
            sizes = [f"{size / 1e9:.1f} GB" for size in (*held, torch.cuda.mem_get_info()[0])]
            print("torch holds {}, JAX used {}, and {} is free.".format(*sizes), file=sys.stderr)
        if args.tokens:
            del model
            rows += four_bit_decoding(name, args)
    harness.report(rows, "error", args.json)
    if rows[0].error:
        raise SystemExit("DLPack copied a buffer.")
    if sine > MOST_SINE:
        raise SystemExit(f"A float32 fit is off by sin θ = {sine:.1e}.")


if __name__ == "__main__":
    main()
