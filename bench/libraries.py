"""TransformerLens and nnsight, each made to stop early and to resume from a stored layer."""

import copy
import importlib.util
import sys

import torch
from transformers.activations import ACT2FN


def available(module):
    found = importlib.util.find_spec(module) is not None
    if not found:
        print(f"{module} is not installed, so that peer is left out.", file=sys.stderr)
    return found


def installed(model):
    known = {"transformer_lens": TransformerLens, "nnsight": Nnsight}
    return {kind.name: kind(model) for module, kind in known.items() if available(module)}


def _own_copy(model):
    """Both libraries change the model that they wrap. The copy gets torch's fused GELU."""
    hf = copy.deepcopy(model.hf)
    for path, module in list(hf.named_modules()):
        if type(module).__name__ == "NewGELUActivation":
            hf.set_submodule(path, ACT2FN["gelu_pytorch_tanh"])
    return hf


class TransformerLens:
    name = "TransformerLens"

    def __init__(self, model):
        from transformer_lens import TransformerBridge

        self.bridge = TransformerBridge.boot_transformers(
            model.name,
            hf_model=_own_copy(model),
            tokenizer=copy.deepcopy(model.tokenizer),
            device=model.device,
            dtype=model.hf.dtype,
        )
        self.rotary = hasattr(model.decoder, "rotary_emb")

    def states(self, ids, layer):
        return self.bridge(ids, stop_at_layer=layer)

    def logits(self, ids, states, layer, ends):
        # start_at_layer runs the lower blocks all the same, so the upper ones are called directly.
        inputs = {}
        if self.rotary:
            positions = torch.arange(ids.shape[1], device=ids.device)[None]
            inputs["position_embeddings"] = self.bridge.rotary_emb(states, positions)
        mask = torch.full(2 * ids.shape[1:], -torch.inf).triu(1).to(states)[None, None]
        for block in list(self.bridge.blocks)[layer:]:
            states = block(states, attention_mask=mask, **inputs)
            states = states[0] if isinstance(states, tuple) else states
        last = states[torch.arange(len(ids)), ends][:, None]
        return self.bridge.unembed(self.bridge.ln_final(last))[:, 0]


class Nnsight:
    name = "nnsight"

    def __init__(self, model):
        from nnsight import NNsight

        paths = {module: path for path, module in model.hf.named_modules()}
        self.traced = NNsight(_own_copy(model))
        self.blocks = [self.traced.get(paths[block]) for block in model.blocks]
        self.head = self.traced.get(paths[model.hf.get_output_embeddings()])

    def states(self, ids, layer):
        with self.traced.trace(ids, use_cache=False) as tracer:
            states = self.blocks[layer - 1].output.save()
            tracer.stop()
        return states

    def logits(self, ids, states, layer, ends):
        with self.traced.trace(ids, use_cache=False):
            for block in self.blocks[:layer]:
                block.skip(states)
            self.head.input = self.head.input[torch.arange(len(ids)), ends][:, None]
            logits = self.traced.output.logits.save()
        return logits[:, 0]
