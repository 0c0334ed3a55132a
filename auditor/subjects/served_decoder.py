"""Does the engine's decoding on a server. Our own reader still decides where a row ends."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np
import torch

from auditor import engine
from auditor.core.errors import InputError
from auditor.core.keys import content_seed
from auditor.core.records import Capture, Ids
from auditor.core.usage import Meter
from auditor.endpoint.dialects import Draw
from auditor.endpoint.lease import Lease
from auditor.subjects.reader import Reader

_STRETCH = 2048
"""Tokens asked for at once, so that one timeout suits a chain of any length."""


class ServedDecoder:
    def __init__(self, lease: Lease, meter: Meter) -> None:
        self._lease, self._meter = lease, meter
        self._spent = np.zeros(3, int)

    def generate(
        self,
        sequences: Sequence[engine.Sequence],
        rule: engine.Sampler,
        capture: Capture | None = None,
        keep_cache: bool = False,
    ) -> Iterator[dict[int, engine.Completion]]:
        """Yields completions by index as they end, while the server goes on with the rest."""
        assert not capture, "A server gives no states."
        self._require_room(sequences)
        rows = [engine.Completion([], s.watcher() if s.watcher else None) for s in sequences]
        running: dict[Future[Ids], int] = {}
        going = list(range(len(rows)))
        try:
            while going or running:
                calls = [self._call(sequences[i], rows[i], rule) for i in going]
                running |= zip(self._lease.start(calls), going, strict=True)
                going, ended = [], {}
                for future in self._lease.finished(running):
                    index, tokens = running.pop(future), future.result()
                    sequence, row = sequences[index], rows[index]
                    self._spent += 1, len(sequence.prompt) + len(row.tokens), len(tokens)
                    if self._read(sequence, row, tokens):
                        ended[index] = row
                    else:
                        going.append(index)
                if ended:
                    yield ended
        finally:
            for future in running:
                future.cancel()

    def complete(
        self, sequences: Sequence[engine.Sequence], rule: engine.Sampler
    ) -> list[engine.Completion]:
        done = {i: c for batch in self.generate(sequences, rule) for i, c in batch.items()}
        return [done[i] for i in range(len(sequences))]

    def account(self) -> None:
        """Meters what was asked since the last time."""
        self._meter(*self._spent.tolist())
        self._spent[:] = 0

    def _call(
        self, sequence: engine.Sequence, row: engine.Completion, rule: engine.Sampler
    ) -> Callable[[], Ids]:
        if sequence.allowed:
            return partial(self._choose, sequence, rule)
        assert isinstance(row.watcher, Reader)
        rules, written = row.watcher.conventions, len(row.tokens)
        draw = Draw(
            (*sequence.prompt, *row.tokens),
            min(sequence.max_new - written, _STRETCH),
            rule.temperature,
            rule.top_p,
            content_seed(sequence.seed, written) % 2**31,
            sorted(rules.end_tokens),
            rules.stop,
        )
        return partial(self._lease.dialect.sample, draw)

    def _choose(self, sequence: engine.Sequence, rule: engine.Sampler) -> Ids:
        """With the engine's sampler and draw, so that cuts which share a seed differ as there."""
        options = sorted(sequence.allowed)
        found = self._lease.dialect.logprobs(sequence.prompt, tuple(options))
        logits = torch.tensor([[found[token] for token in options]])
        step = rule(logits, logits, [np.random.default_rng(sequence.seed).random()])
        return (options[int(step.tokens)],)

    def _read(self, sequence: engine.Sequence, row: engine.Completion, tokens: Ids) -> bool:
        """Whether the row has ended. Where only the server stopped, it is asked to go on."""
        if not tokens:
            raise InputError(f"{self._lease.url} answered with no tokens. Check its log.")
        for token in tokens:
            row.tokens.append(token)
            row.stopped = row.watcher.read(token) if row.watcher else False
            if row.stopped or len(row.tokens) >= sequence.max_new:
                return True
        return False

    def _require_room(self, sequences: Sequence[engine.Sequence]) -> None:
        """Otherwise chains would be cut off at a length that no setting shows."""
        longest = max((len(s.prompt) + s.max_new for s in sequences), default=0)
        if (context := self._lease.context) and longest > context:
            raise InputError(
                f"A prompt with its reasoning may take {longest:,} tokens, and {self._lease.url} "
                f"has room for {context:,}. Give it a longer context, or lower --max-tokens."
            )
