"""Record a step once as a CUDA graph, so that replaying it costs the host almost nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from frontend_torch.model import Model

Step = Callable[[], Tensor]

aten = torch.ops.aten


def record(model: Model, step: Step) -> Step:
    """A function that repeats `step`'s work on the same buffers. Off a GPU, that is `step`."""
    if model.device.type != "cuda":
        return step
    graph, ours = torch.cuda.CUDAGraph(), torch.cuda.current_stream(model.device)
    side = model.known("graph stream", lambda: torch.cuda.Stream(model.device))
    side.wait_stream(ours)
    try:
        # This context also restores the stream if the capture fails, which the inner one does not.
        with torch.cuda.device(model.device), torch.cuda.stream(side):
            step()  # a first call chooses kernels and allocates, which cannot be recorded
            # JAX, in other threads, may use the device meanwhile.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                output = step()
    finally:
        ours.wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


def has_foreign_hooks(model: Model) -> bool:
    """Whether someone else watches the model. A replay would not call their hooks."""
    everywhere = torch.nn.modules.module
    tables = [everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks]
    for module in model.hf.modules():
        tables += [module._forward_hooks, module._forward_pre_hooks]
    # transformers leaves idle hooks behind once it has been asked for hidden states.
    return any(
        not str(getattr(hook, "__module__", "")).startswith("transformers.")
        for table in tables
        for hook in list(table.values())
    )


class WithoutHost(TorchDispatchMode):
    """Raises at any operation that passes values between the device and the host.

    A capture would fail there too, but a failed capture can leave torch's generator unusable.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, result)) if isinstance(x, Tensor)]
        if func.overloadpacket is aten.index:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif func.overloadpacket is aten.lift_fresh:  # torch.tensor(values, device="cuda")
            waits = result.is_cuda
        elif func.overloadpacket in (aten._to_copy, aten.copy_):
            waits = len({tensor.device for tensor in tensors}) > 1
        else:
            waits = any(tag in func.tags for tag in _READS_VALUES)
        if waits:
            raise RuntimeError(f"{func} waits for the host, so the step cannot be a graph.")
        return result


_READS_VALUES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
