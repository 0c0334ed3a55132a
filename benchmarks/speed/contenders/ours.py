"""The engine, called as an audit calls it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from auditor.core.records import Capture
from auditor.engine import Engine, Sampler, Sequence
from auditor.engine.linear import lay_out_linears
from benchmarks.speed import models
from benchmarks.speed.contest import Setting
from benchmarks.speed.jobs import Job, Output


@contextmanager
def ready(setting: Setting, _: Job) -> Iterator[Callable[[Job], Output]]:
    model = models.load(setting)
    lay_out_linears(model)
    yield partial(roll_out, Engine(model), model.config.num_hidden_layers)


@dataclass
class _Ending:
    """Ends a row as an end token would, so that the engine can't plan by its length."""

    length: int
    seen: int = 0

    def read(self, token: int) -> bool:
        self.seen += 1
        return self.seen == self.length

    def pooled(self, ended: bool) -> int | None:
        return self.seen if ended else None


def roll_out(engine: Engine, layers: int, job: Job) -> Output:
    most, sampler = max(job.lengths), Sampler(1e-6 if job.greedy else 1.0)
    sequences = [
        Sequence(prompt, most, seed, partial(_Ending, length))
        for seed, (prompt, length) in enumerate(job.requests)
    ]
    capture = Capture(tuple(range(layers + 1))) if job.states else None
    tokens, states, answers = {}, {}, {}
    for batch in engine.generate(sequences, sampler, capture, keep_cache=bool(job.cuts)):
        branches = [
            Sequence(
                (*sequences[i].prompt, *done.tokens[:cut], *job.cue),
                1,
                i,
                allowed=job.letters,
                source=done.cache,
            )
            for i, done in batch.items()
            for cut in job.cuts
        ]
        forced = iter(engine.complete(branches, sampler))
        for i, done in batch.items():
            tokens[i], answers[i] = done.tokens, [next(forced).tokens[0] for _ in job.cuts]
            if capture:
                states[i] = done.states.sums.sum(axis=0) - done.states.last
    order = range(len(sequences))
    return Output.of(
        [tokens[i] for i in order],
        np.stack([states[i] for i in order]) if job.states else None,
        [answers[i] for i in order] if job.cuts else None,
    )
