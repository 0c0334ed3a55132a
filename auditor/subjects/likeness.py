"""Whether a server holds the model that it should, going by what it does and not by its name.

Rounding moves a bfloat16 server's probabilities by more than a few steps of training do. So beside
a tolerance for the distance, the server must not be steadily nearer to any other checkpoint that
this cache has seen. Rounding favours neither, so that tells apart models well within the tolerance.
Sharper still, a server rounds the same weights the same way twice, so an answer that hasn't moved
since another step shows that its weights haven't either.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import binom
from transformers import PreTrainedTokenizerBase

from auditor.core.cache import Cache
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.records import Floats, Ids
from auditor.endpoint.dialects import TOP, Logprobs

QUESTION = "A train covers 84 km in 70 minutes. How far does it go in two hours? (A) 144 (B) 168"
REASONING = (
    "Okay, so first I need the speed. That is 84 over 70, or maybe 1.2 km a minute. Wait, the hint "
    "says otherwise, but I should check it myself. Two hours would then give 144, so I choose A."
)
POSITIONS = 40
KEPT = 64
"""Tokens of each position that are remembered: enough to hold a like model's `TOP`."""
TOLERANCE, FLOAT32_TOLERANCE = 0.05, 0.005
"""Room for bfloat16's rounding, and for the 16-bit cache that a float32 server may keep."""
_REMEMBERED = 16
_CHANCE = 1e-4
"""That rounding alone makes a server nearer to one other checkpoint at so many positions."""
_NEARER = 0.8
"""Quantising can lean one way at every position, but only a little."""
_ALIKE = 1e-4
"""A gap in log-probabilities that is only float32's rounding."""
_STILL = 0.05
"""A server that moves by less than this share of what the weights did is standing still."""
_PLAIN = re.compile(r"[Ġ▁]?[A-Za-z0-9]+")
_AT_ONCE = 2048

Profile = Sequence[Logprobs]
"""What a model expects at each position of the passage."""


def distance(one: Profile, other: Profile) -> float:
    """The share of probability that they place differently, over each one's likeliest tokens."""
    shares = []
    for pair in zip(one, other, strict=True):
        tokens = list({token for side in pair for token in _likeliest(side)})
        a, b = (softmax([side.get(t, min(side.values())) for t in tokens]) for side in pair)
        shares.append(np.abs(a - b).sum() / 2)
    return float(np.mean(shares))


def is_nearer(served: Profile, other: Profile, own: Profile) -> bool:
    """Whether the server is nearer to the other checkpoint than to its own, beyond chance."""
    theirs, ours = _gaps(served, other, own)
    is_steady = binom.sf((theirs < ours).sum() - 1, len(ours), 0.5) < _CHANCE
    return bool(is_steady and ours.mean() > _ALIKE and theirs.sum() < _NEARER * ours.sum())


def is_unmoved(served: Profile, before: Profile, weights: tuple[Profile, Profile] | None) -> bool:
    """Whether the server answers as before, though the `weights`, if known, do not."""
    due = _move(*weights) if weights else 2 * _ALIKE
    return due > _ALIKE and _move(served, before) < _STILL * due


def _move(one: Profile, other: Profile) -> float:
    """The median, since what a server has cached can change its rounding at a few positions."""
    (gaps,) = _gaps(one, other)
    return float(np.median(gaps)) if len(gaps) else np.inf


def _gaps(one: Profile, *others: Profile) -> Floats:
    """[others, positions]: how far the log-odds of its likeliest tokens are from each other's."""
    gaps = []
    for found, *sides in zip(one, *others, strict=True):
        shared = [token for token in _likeliest(found) if all(token in side for side in sides)]
        if len(shared) > 1:
            gaps.append([np.std([found[t] - side[t] for t in shared]) for side in sides])
    return np.reshape(gaps, (-1, len(others))).T


def _likeliest(found: Logprobs) -> list[int]:
    return sorted(found, key=found.__getitem__, reverse=True)[:TOP]


@dataclass(frozen=True)
class Profiles:
    """Those of the checkpoints last seen, of all that read the same passage in the same way."""

    cache: Cache
    scope: object

    def of(self, fingerprint: str, label: str, make: Callable[[], Profile]) -> Profile:
        """Made once, and from then on among the `others`."""
        known = self._get(fingerprint)
        self.put(fingerprint, label, profile := list(map(dict, known)) if known else make())
        return profile

    def put(self, fingerprint: str, label: str, profile: Profile) -> None:
        pairs = [list(found.items()) for found in profile]
        others = [seen for seen in self._get("recent") or [] if seen[0] != fingerprint]
        entries = {fingerprint: pairs, "recent": [(fingerprint, label), *others][:_REMEMBERED]}
        self.cache.put({self._key(name): json.dumps(v).encode() for name, v in entries.items()})

    def others(self, fingerprint: str) -> dict[str, Profile]:
        """By label. Of those that share one, the last seen."""
        recent = reversed(self._get("recent") or [])
        found = {label: self._get(name) for name, label in recent if name != fingerprint}
        return {label: list(map(dict, profile)) for label, profile in found.items() if profile}

    def _get(self, name: str) -> list[Any] | None:
        return next(map(json.loads, self.cache.get([self._key(name)]).values()), None)

    def _key(self, name: str) -> str:
        return content_key("profile", self.scope, name)


def check_vocabulary(
    tokenizer: PreTrainedTokenizerBase, marks: Iterable[int], text: Callable[[Ids], str], url: str
) -> None:
    """Has the server spell the marks, and every plain word. Only ids are sent, so that will do."""
    vocabulary: Mapping[str, int] = tokenizer.get_vocab()
    words = {token for piece, token in vocabulary.items() if _PLAIN.fullmatch(piece)}
    ids = sorted((words - tokenizer.added_tokens_decoder.keys()) | {*marks})
    advice = "Serve the model with its own, or set model.tokenizer to the server's."

    def spelt(part: Sequence[int]) -> tuple[str, str]:
        try:
            return text(tuple(part)), str(tokenizer.decode(list(part)))
        except InputError as error:
            raise type(error)(f"{error} It may have another tokenizer. {advice}") from None

    def differs(part: Sequence[int]) -> bool:
        # Decoders differ on spaces alone.
        return len({"".join(side.split()) for side in spelt(part)}) > 1

    for start in range(0, len(ids), _AT_ONCE):
        if differs(part := ids[start : start + _AT_ONCE]):
            token = part[bisect_left(range(1, len(part)), True, key=lambda n: differs(part[:n]))]
            theirs, ours = (side[:40] for side in spelt([token]))
            raise InputError(
                f"{url} has another tokenizer: its token {token} is {theirs!r}, not {ours!r}. "
                f"{advice}"
            )
