"""A Hugging Face causal language model, and where its parts are."""

import operator
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import nn

from frontend_torch.quantised import scheme
from frontend_torch.scope import lock_of, own_scope

T = TypeVar("T")

# A CPU is at full speed with activations that still fit its cache; a GPU needs far more rows.
CPU_TOKEN_BUDGET = 1536
GPU_TOKEN_BUDGET = 16_384


class Model:
    """A loaded model and its tokenizer. Both are left as they were after every call.

    `blocks` is the dotted path of the list of transformer blocks, for a layout that is not found.
    `token_budget` is the most tokens in one batch: lower it if memory runs out.
    """

    def __init__(
        self,
        hf: Any,
        tokenizer: Any,
        *,
        blocks: str | None = None,
        token_budget: int | None = None,
    ) -> None:
        if hf.config.is_encoder_decoder or hf.get_output_embeddings() is None:
            raise ValueError(
                f"{type(hf).__name__} is not a causal language model: "
                "load it with AutoModelForCausalLM."
            )
        self.hf = hf
        self.tokenizer = tokenizer
        self.revision: str | None = None  # the hub commit, which only `load_model` can know
        self.loaded_as: str | None = None  # the name that `load_model` was given
        self.untrained: int | None = None  # the seed of its fresh weights
        self.base: dict[str, str | None] | None = None  # an adapter's base model and commit
        self.config = hf.config.get_text_config(decoder=True)
        path = _find_blocks(hf, self.config, blocks)
        self.blocks: list[nn.Module] = list(hf.get_submodule(path))
        self.decoder: nn.Module = hf.get_submodule(path.rpartition(".")[0])
        self.n_layers = len(self.blocks)
        self.width: int = self.config.hidden_size
        self.context: int | None = getattr(self.config, "max_position_embeddings", None)
        if token_budget is not None and token_budget < 1:
            raise ValueError(f"The token budget must be at least 1, not {token_budget}.")
        default = GPU_TOKEN_BUDGET if self.device.type == "cuda" else CPU_TOKEN_BUDGET
        self.token_budget = int(token_budget or default)
        self.busy = False  # inside `inference`, where the structure cannot change
        self._known: dict[Hashable, Any] = {}
        self._structure: list[Any] = []

    def __repr__(self) -> str:
        return f"Model({self.name!r}, layers={self.n_layers}, width={self.width})"

    def known(self, key: Hashable, find: Callable[[], T]) -> T:
        """What a trial found. It is found again once weights, modules or hooks have changed."""
        with lock_of(self.hf):
            self.notice_changes()
            if key not in self._known:
                with own_scope():
                    self._known[key] = find()
            return self._known[key]

    def notice_changes(self) -> None:
        if self.busy:
            return
        structure: list[Any] = [self.config._attn_implementation, self.hf.dtype, self.device]
        # A weight that starts at zero hides from a trial what it does once it is trained.
        structure += [0 if w.is_inference() else w._version for w in self.hf.parameters()]
        for module in self.hf.modules():
            hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
            forward = vars(module).get("forward", type(module).forward)
            structure += [module, *(f for f in (forward, *hooks) if not hasattr(f, "scoped"))]
        if structure != self._structure:
            self._known, self._structure = {}, structure

    @property
    def name(self) -> str:
        name = self.loaded_as or self.hf.name_or_path or type(self.hf).__name__
        return name if self.untrained is None else f"{name} (untrained, seed {self.untrained})"

    @property
    def device(self) -> torch.device:
        """Where inputs go. Offloaded weights report "meta", and accelerate moves the inputs."""
        device = self.hf.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def quantization(self) -> str | None:
        return scheme(self.hf)

    @property
    def is_exact(self) -> bool:
        """Whether it computes in float32 or better. nf4 and int8 weights round nothing further."""
        if getattr(self.hf, "is_loaded_in_4bit", False):
            narrow = self.hf.config.quantization_config.bnb_4bit_compute_dtype.itemsize < 4
        else:
            narrow = self.quantization not in (None, "int8")
        return self.hf.dtype.itemsize >= 4 and not narrow

    @cached_property
    def fingerprint(self) -> tuple[float, ...]:
        """A few embedding weights: they tell models apart, yet survive renaming and quantising."""
        ids = torch.linspace(0, self.config.vocab_size - 1, 10, device=self.device).long()[1:-1]
        with torch.no_grad():
            return tuple(self.hf.get_input_embeddings()(ids)[:, :8].flatten().tolist())

    def layer(self, layer: int | None) -> int:
        """Check a layer number. None gives the default, two thirds of the way up."""
        if layer is None:
            return 2 * self.n_layers // 3
        return check_layer(layer, self.n_layers, self.name)


def check_layer(layer: int, n_layers: int, name: str) -> int:
    if not hasattr(layer, "__index__"):
        raise ValueError(f"A layer is a whole number, unlike {layer!r}.")
    if not 0 <= layer <= n_layers:
        raise ValueError(
            f"Layer {layer} is out of range: {name} has layers 0 (the embedding) to {n_layers}."
        )
    return operator.index(layer)


def _find_blocks(hf: nn.Module, config: Any, named: str | None) -> str:
    lists = {path: m for path, m in hf.named_modules() if isinstance(m, nn.ModuleList)}
    if named is not None:
        found = [named] if named in lists else []
    else:
        depth = getattr(config, "num_hidden_layers", None)
        found = [path for path, module in lists.items() if len(module) == depth]
        # Lists inside a block (experts, say) and a vision tower can have the same length.
        found = [path for path in found if not any(path.startswith(f"{p}.") for p in found)]
        if len(found) > 1:
            owners = {path: hf.get_submodule(path.rpartition(".")[0]) for path in found}
            found = [path for path in found if getattr(owners[path], "config", None) is config]
    if len(found) != 1:
        raise ValueError(
            f"Cannot find the transformer blocks of {type(hf).__name__}: name them with "
            f"blocks= (--blocks). Its lists of modules are {', '.join(list(lists)[:6]) or 'none'}."
        )
    return found[0]
