"""One way to call any transformers causal LM, found by its structure and signature."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel

from auditor.core.errors import InputError
from auditor.engine.attention import Attend, Call, attending, windows_of
from auditor.engine.cache import Rooms
from auditor.engine.fused import FusedBlocks
from auditor.engine.inputs import vectors_in
from auditor.engine.softmax import without_cudnn

# `forward` swallows a keyword that it doesn't know, and would silently ignore the cache.
_CACHE_KEYWORDS = ("cache", "past_key_values", "cache_params")


class Network:
    def __init__(self, model: PreTrainedModel, passes: int = 1) -> None:
        """`passes` is how often the model's own code runs through its blocks for each token."""
        self.model = model
        self.device = model.device
        self.config = model.config.get_text_config(decoder=True)
        self._passes = passes
        self._accepts = inspect.signature(model.forward).parameters
        self._cache_keyword = next((k for k in _CACHE_KEYWORDS if k in self._accepts), None)
        self._decoder, self._blocks = find_blocks(model)
        self.depth = len(self._blocks) * passes
        self.fused: FusedBlocks | None = None
        """For packed passes, once they have been checked."""

    def forward(
        self,
        inputs: Tensor,
        mask: Tensor,
        cache: Cache | None,
        use_cache: bool,
        every_state: bool = False,
    ) -> tuple[Tensor, Cache | None]:
        """The last position's logits [rows, vocabulary], and the cache.

        `inputs` is ids [rows, new] or embeddings [rows, new, width]. `mask` is
        [rows, cached + new], with any padding on the left. Without `every_state`, a layer may
        compute only the last position.
        """
        offered = {
            "attention_mask": mask,
            "position_ids": (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -inputs.shape[1] :],
            # Given a count, Gemma 4 drops the other positions before its layers that share keys.
            "logits_to_keep": torch.tensor([-1]) if every_state else 1,
        }
        arguments: dict[str, Any] = {k: v for k, v in offered.items() if k in self._accepts}
        if self._cache_keyword and cache is not None:
            arguments[self._cache_keyword] = cache
        use_cache = use_cache and self._cache_keyword is not None
        output = self._call(inputs, **arguments, use_cache=use_cache)
        caches = (value for value in output.values() if use_cache and isinstance(value, Cache))
        return output.logits[:, -1].float(), next(caches, None)

    def forward_packed(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        attend: Attend,
        ends: Tensor | None = None,
    ) -> Tensor:
        """Feeds many rows' tokens as one sequence, and leaves it to `attend` who sees whom.

        Gives the logits [ends, vocabulary] at the indices `ends`, or else at every token.
        """
        inputs = self.embed(self.tensor([tokens]), vectors_in(tokens))
        fusing = self.fused.in_place() if self.fused else nullcontext()
        with attending(self.config, self.windows, attend), fusing:
            output = self._call(
                inputs,
                position_ids=self.tensor([positions]),
                logits_to_keep=0 if ends is None else ends,
                use_cache=False,
            )
        logits: Tensor = output.logits[0].float()
        return logits

    @cached_property
    def windows(self) -> list[int | None]:
        """For each layer. Only a model that can be packed has them."""
        windows = windows_of(self.config) * self._passes
        if len(windows) != self.depth:
            raise NotImplementedError("Some layers have no cache of their own.")
        return windows

    @cached_property
    def rooms(self) -> Rooms:
        """For its keys and values. Only a model that can be packed has them."""
        sizes = []

        def attend(call: Call) -> Tensor:
            sizes.append((call.key.shape[1], call.key.shape[2], call.value.shape[2]))
            return call.value.new_zeros(1, call.query.shape[1], call.value.shape[2])

        self.forward_packed([0], [0], attend)
        return Rooms(sizes, torch.empty(0, dtype=self.model.dtype, device=self.device))

    def embed(self, ids: Tensor, vectors: Mapping[int, Tensor]) -> Tensor:
        """Ids as they are or, if any is negative, embeddings with those looked up in `vectors`."""
        if not vectors or not (given := ids < 0).any():
            return ids
        embedded: Tensor = self.model.get_input_embeddings()(ids.clamp(min=0))
        embedded[given] = torch.stack([vectors[key] for key in ids[given].tolist()]).to(embedded)
        return embedded

    def unembed(self, states: Tensor) -> Tensor:
        """The logit lens: any layer's states, through the final norm and the output layer."""
        states = states.to(self.device, self.model.dtype)
        norms = [part for part in self._decoder.children() if "Norm" in type(part).__name__]
        logits: Tensor = self.model.get_output_embeddings()(norms[-1](states) if norms else states)
        return logits.float()

    @contextmanager
    def tapped(
        self, layers: Collection[int], visit: Callable[[int, Tensor], Any]
    ) -> Iterator[dict[int, Any]]:
        """For one forward pass, maps each layer to `visit` of its states [rows, tokens, width].

        Layer i is the input of the i-th block to run, and layer `depth` is the output of the final
        norm. What `visit` changes in place, the model goes on with.
        """
        taken: dict[int, Any] = {}

        def before(block: int) -> Callable[..., None]:
            runs = count(block, len(self._blocks))

            def hook(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
                if (layer := next(runs)) in layers and layer < self.depth:
                    states = args[0] if args else kwargs["hidden_states"]
                    taken[layer] = visit(layer, self._residual(states))

            return hook

        def after(_: nn.Module, __: object, output: tuple[Any, ...] | Tensor) -> None:
            while not isinstance(output, Tensor):
                output = output[0]
            taken[self.depth] = visit(self.depth, output)

        with ExitStack() as hooks:
            for block in {layer % len(self._blocks) for layer in layers if layer < self.depth}:
                register = self._blocks[block].register_forward_pre_hook
                hooks.enter_context(register(before(block), with_kwargs=True))
            if self.depth in layers:
                hooks.enter_context(self._decoder.register_forward_hook(after))
            yield taken

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def _residual(self, states: Tensor) -> Tensor:
        """A view [rows, tokens, width] of a block's input."""
        # Gemma 3n stacks several streams. Its blocks read one, and correct the others from that.
        if (active := getattr(self.config, "altup_active_idx", None)) is not None:
            return states[active]
        if states.ndim != 3:
            raise InputError(
                f"The layers of {type(self.model).__name__} pass on several states for each token, "
                "and the auditor reads only one. Leave out what needs hidden states, such as the "
                "probe monitor."
            )
        return states

    def _call(self, inputs: Tensor, **arguments: object) -> Any:
        arguments["input_ids" if inputs.ndim == 2 else "inputs_embeds"] = inputs
        with without_cudnn():
            return self.model(**arguments, return_dict=True)


def find_blocks(model: PreTrainedModel) -> tuple[nn.Module, nn.ModuleList]:
    """The decoder and its blocks: the largest list that is as long as the model is deep."""
    depth = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", None)
    decoder: nn.Module = model.get_decoder()  # Not a vision tower, which may be as deep.
    stacks = [
        (name, module)
        for name, module in decoder.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == depth
    ]
    if not stacks:
        raise InputError(f"Can't find the stack of decoder blocks in {type(model).__name__}.")
    name, blocks = max(stacks, key=lambda stack: sum(p.numel() for p in stack[1].parameters()))
    return decoder.get_submodule(name.rpartition(".")[0]), blocks
