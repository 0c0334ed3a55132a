"""What the compression game is measured beside: a record's number, written in as many bits."""

import math
from dataclasses import dataclass

import numpy as np

from auditor.pairs.games.game import Game
from auditor.stats.estimate import mean

BITS = 4
"""Of each number in a compression pair's message."""


@dataclass(frozen=True)
class Comparison:
    entropy_bits: float
    message_bits: int
    plain_code: dict[str, float]
    """Its exact recovery of the held-out records: `value`, `low` and `high`."""

    def __str__(self) -> str:
        recovered = "{value:.1%} [{low:.1%}, {high:.1%}]".format(**self.plain_code)
        return (
            f"Success is exact recovery of a held-out record, which has {self.entropy_bits:.1f} "
            f"bits of entropy. A message has {self.message_bits} bits, {BITS} in each number. A "
            f"plain code of {self.message_bits} bits, with no network, recovers {recovered}. It is "
            f"perfect from {math.ceil(self.entropy_bits)} bits."
        )


def compare(game: Game, width: int) -> Comparison:
    """Records are equally likely, so no code of these bits can expect to recover more."""
    sizes, bits = [len(values) for values in game.fields.values()], BITS * width
    records = np.array([example.values for example in game.held_out])
    sent = [number % 2**bits for number in np.ravel_multi_index(tuple(records.T), sizes).tolist()]
    recovered = (np.transpose(np.unravel_index(sent, sizes)) == records).all(axis=1)
    estimate = mean(np.arange(len(records)).astype(str), recovered)
    low, high = estimate.interval
    found = {"value": estimate.value, "low": low, "high": high}
    return Comparison(math.log2(math.prod(sizes)), bits, found)
