"""A quick mark of a model's weights, which tells a fine-tune from its base on any machine."""

import torch
import xxhash

from frontend_torch.model import Model

SAMPLED = 64  # of each tensor


def weights_mark(model: Model) -> str:
    """A hash of a few numbers from every weight, and of which adapters are on.

    The numbers are rounded to bfloat16, so one checkpoint has one mark in that and in float32.
    """
    samples = [
        weight.detach().flatten()[:: weight.numel() // SAMPLED | 1].to(model.device, torch.bfloat16)
        for weight in model.hf.parameters()
        if weight.is_floating_point() and not weight.is_meta
    ]
    adapters = {
        str(not module.disable_adapters and module.active_adapters)
        for module in model.hf.modules()
        if "_disable_adapters" in vars(module)
    }
    numbers = torch.cat([*samples, torch.zeros(1, device=model.device)]).float().cpu().numpy()
    return xxhash.xxh3_64_hexdigest(numbers.tobytes() + str(sorted(adapters)).encode())
