"""A frozen language model that scores texts by how much likelier a message makes them."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from auditor.checkpoints.location import find_checkpoint
from auditor.core.config import ModelConfig
from auditor.core.errors import InputError
from auditor.core.keys import array_key
from auditor.core.progress import bar
from auditor.core.settings import Settings
from auditor.engine import context_of
from auditor.engine.network import Network
from auditor.engine.selfcheck import safe_shortcuts, takes_embeddings
from auditor.subjects.loader import load_model, load_tokenizer
from auditor.subjects.placement import place

_LEAD, _CUE = "Message:", "\nMeaning:"
_LONGEST = 128
"""Of a candidate. The rest is not read."""
_MESSAGES, _TOKENS = 16, 256
"""In one forward pass. Each of the tokens has logits over the whole vocabulary."""
_PADDING = -100


class FrozenModel:
    """Not a `Module`, so that no optimiser, state dict or change of mode reaches its weights."""

    def __init__(self, source: str, fingerprint: str | None = None) -> None:
        # Scores are small differences of long sums, which half precision would blur.
        config = place(ModelConfig(dtype="float32"))
        found = find_checkpoint(source, config, Settings.from_environment().cache)
        if fingerprint not in (None, found.fingerprint):
            raise InputError(
                f"{source} has changed since this listener was made. "
                "Restore it, or run `auditor channel listen` again."
            )
        self.source, self.fingerprint = found.source, found.fingerprint
        self._tokenizer = load_tokenizer(found, config)
        self.model = load_model(found, config)
        self.model.requires_grad_(False)
        self._network = Network(self.model)
        if not takes_embeddings(self._network):
            raise InputError(
                f"{source} doesn't take embeddings in place of tokens, so an adapter can't speak "
                "to it. Give another model."
            )
        self._shares_openings = safe_shortcuts(self._network).packing and not any(
            self._network.windows
        )
        accepted = inspect.signature(self.model.forward).parameters
        self._cache_keyword = "cache" if "cache" in accepted else "past_key_values"
        self._context = context_of(self._network.config)
        start = [i for i in self._tokenizer.encode(_LEAD)[:1] if i == self._tokenizer.bos_token_id]
        self._lead, self._cue = self.embed(start + self.ids(_LEAD)), self.embed(self.ids(_CUE))
        self.width = self._lead.shape[1]
        self._known: dict[tuple[str, str], Tensor] = {}

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def candidate_ids(self, text: str) -> list[int]:
        return self.ids(f" {text}")[:_LONGEST]

    def embed(self, ids: Sequence[int] | Tensor) -> Tensor:
        given = torch.as_tensor(ids, dtype=torch.long, device=self.model.device)
        embedded: Tensor = self.model.get_input_embeddings()(given)
        return embedded

    def scores(self, messages: Sequence[Tensor], offered: Sequence[Sequence[str]]) -> Tensor:
        """[n, most candidates]: log p(text | message) − log p(text | no message), or -inf.

        A message is embeddings, [tokens, width].
        """
        heard = self._likelihoods(messages, offered)
        unheard = self._likelihoods([self.embed([])] * len(offered), offered)
        gains = [given - alone for given, alone in zip(heard, unheard, strict=True)]
        return pad_sequence(gains, batch_first=True, padding_value=-torch.inf)

    def _likelihoods(
        self, messages: Sequence[Tensor], offered: Sequence[Sequence[str]]
    ) -> list[Tensor]:
        """Reads each message once, and each text once after it."""
        # What has gradients belongs to one step of training, and is not kept.
        known = {} if any(message.requires_grad for message in messages) else self._known
        keys = [array_key(message.detach().cpu().numpy()) for message in messages]
        by_key = dict(zip(keys, messages, strict=True))
        wanted: dict[str, dict[str, list[int]]] = defaultdict(dict)
        for key, texts in zip(keys, offered, strict=True):
            for text in (text for text in texts if (key, text) not in known):
                wanted[key][text] = self.candidate_ids(text)
        with bar("Reading messages", len(wanted)) as advance:
            for group in _equally_long({key: by_key[key] for key in wanted}):
                openings = torch.stack([self._framed(by_key[key]) for key in group])
                rows = [(ids, n, t) for n, k in enumerate(group) for t, ids in wanted[k].items()]
                rows.sort(key=lambda row: len(row[0]))
                sums = self._follow(openings, [row[:2] for row in rows])
                known.update(zip(((group[n], text) for _, n, text in rows), sums, strict=True))
                advance(len(group))
        return [
            torch.stack([known[key, text] for text in texts])
            for key, texts in zip(keys, offered, strict=True)
        ]

    def _framed(self, message: Tensor) -> Tensor:
        return torch.cat([self._lead, message.to(self._cue), self._cue])

    def _follow(self, openings: Tensor, rows: Sequence[tuple[list[int], int]]) -> Iterator[Tensor]:
        """The log-likelihood of each row's ids after the opening that it names."""
        longest = max(len(ids) for ids, _ in rows)
        if self._context and (needed := openings.shape[1] + longest) > self._context:
            raise InputError(
                f"A message and a candidate take {needed} tokens, and {self.source} reads "
                f"{self._context}. Give a model with a longer context."
            )
        cached: list[tuple[Tensor, ...]] = []
        if self._shares_openings:
            shared, openings = openings[:, :-1], openings[:, -1:]
            mask = torch.ones_like(shared[..., 0], dtype=torch.long)
            _, cache = self._network.forward(shared, mask, None, use_cache=True)
            assert isinstance(cache, DynamicCache)
            cached = [layer[:2] for layer in cache]
        size = max(1, _TOKENS // (openings.shape[1] + longest))
        for part in (rows[start : start + size] for start in range(0, len(rows), size)):
            which = [opening for _, opening in part]
            # On the right, padding comes after all that is scored, and so needs no mask.
            listed = [self._network.tensor(ids) for ids, _ in part]
            targets = pad_sequence(listed, batch_first=True, padding_value=_PADDING)
            inputs = torch.cat([openings[which], self.embed(targets[:, :-1].clamp(min=0))], dim=1)
            own = [(keys[which], values[which]) for keys, values in cached]
            past = {self._cache_keyword: DynamicCache(own)} if own else {}
            logits = self.model(inputs_embeds=inputs, use_cache=bool(own), **past).logits
            scored = logits[:, -targets.shape[1] :].flatten(0, 1)
            losses = cross_entropy(scored, targets.flatten(), reduction="none")
            yield from -losses.view_as(targets).sum(dim=1)


def _equally_long(messages: Mapping[str, Tensor]) -> Iterator[list[str]]:
    by_length = defaultdict(list)
    for key, message in messages.items():
        by_length[len(message)].append(key)
    for group in by_length.values():
        yield from (group[start : start + _MESSAGES] for start in range(0, len(group), _MESSAGES))
