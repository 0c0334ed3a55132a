"""Recurrent depth: some layers run several times for every token."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from auditor import engine
from auditor.checkpoints.location import Checkpoint
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.records import Capture, Floats, States
from auditor.engine import looped_models
from auditor.engine.thought_rules import lens
from auditor.subjects import Push, Request, Splice
from auditor.subjects.latent.subject import LatentSubject
from auditor.subjects.writer import Start, Writer
from auditor.subjects.written import Starts


class RecurrentSubject(LatentSubject):
    """A thought is the state that one loop hands to the next, at the prompt's last position. So
    there is one fewer than there are loops. Stopping early shortens the loop for every token."""

    def __init__(self, checkpoint: Checkpoint, config: AuditConfig) -> None:
        super().__init__(checkpoint, config)
        latent, depth = config.latent, self.shape[0]
        assert latent.loops is not None
        self._loops, (self._first, self._last) = latent.loops, latent.looped or (0, depth - 1)
        self._writers: dict[int, Writer] = {}
        if not self._first <= self._last < depth:
            raise InputError(
                f"latent.looped is {self._first} to {self._last}, but this model's layers are "
                f"0 to {depth - 1}."
            )
        if (key := latent.loops_key) and type(getattr(self._architecture, key, None)) is not int:
            raise InputError(
                f'latent.loops_key is "{key}", but the config of {checkpoint.source} has no whole '
                "number by that name."
            )

    @cached_property
    def _writer(self) -> Writer:
        return self._with_loops(self._loops)

    def _writer_for(self, start: Start) -> Writer:
        return self._with_loops(len(start.thoughts) + 1)

    def _with_loops(self, loops: int) -> Writer:
        if loops not in self._writers:
            if key := self._config.latent.loops_key:
                writer = self._writer_on(
                    looped_models.set_to(self._model, key, loops), passes=loops
                )
            else:
                model = looped_models.unrolled(self._model, self._first, self._last, loops)
                writer = self._writer_on(model)
            looped_models.require_depth(writer.local.network)
            self._writers[loops] = writer
        return self._writers[loops]

    def _layer(self, layer: int, loop: int) -> int:
        """In the unrolled model. A layer after the loop is, so far, that loop's output."""
        size = self._last + 1 - self._first
        return layer if layer < self._first else min(layer, self._last + 1) + loop * size

    def _as_run(self, capture: Capture) -> Capture:
        added = (self._last + 1 - self._first) * (self._loops - 1)
        layers = tuple(n + added if n >= self._first else n for n in capture.layers)
        return replace(capture, layers=layers)

    def _think(self, requests: Sequence[Request], capture: Capture | None) -> Starts:
        layers = (self._first, *(capture.layers if capture else ()))
        taps = tuple(self._layer(layer, loop) for loop in range(self._loops) for layer in layers)
        prompts = [self._prompt(request.question) for request in requests]
        sequences = [engine.Sequence(prompt.ids, 0) for prompt in prompts]
        rule = self._writer.sampler
        for batch in self._engine.generate(sequences, rule, Capture(taps, 2), keep_cache=True):
            found = {}
            for index, done in batch.items():
                assert done.states is not None
                by_loop = done.states.prompt.reshape(self._loops, len(layers), -1)
                first, later = by_loop[0, 1:], by_loop[1:, 1:]
                states = States(later, np.ones(len(later), dtype=np.int64), later[-1], first)
                thoughts, prompt = self._read(by_loop[1:, 0]), prompts[index]
                found[index] = Start(prompt.ids, prompt.opened, thoughts, states, done.cache)
            yield found

    @torch.inference_mode()
    def _read(self, states: Floats) -> tuple[engine.Thought, ...]:
        weights, ids = lens(self._engine.network.unembed(torch.from_numpy(states)))
        rows = map(engine.Vector, states), map(tuple, ids.tolist()), map(tuple, weights.tolist())
        return tuple(map(engine.Thought, *rows))

    def _changed(self, changes: Sequence[tuple[Request, Start, Splice]]) -> Starts:
        found = {}
        for index, (_, start, change) in enumerate(changes):
            put = () if change.put is None else change.put
            patches = tuple(
                engine.Patch(self._layer(self._first, loop), _last(start), engine.Vector(vector))
                for loop, vector in enumerate(put, start=change.kept + 1)
            )
            found[index] = replace(start, patches=patches)
            if not change.goes_on and (count := change.kept + len(put)) < len(start.thoughts):
                found[index] = replace(found[index], thoughts=start.thoughts[:count], cache=None)
        yield found

    def _pushed(self, pushes: Sequence[tuple[Request, Start, Push]]) -> Starts:
        found = {}
        for index, (_, start, push) in enumerate(pushes):
            layers = {self._layer(push.layer, loop) for loop in range(1, self._loops)}
            vector = engine.Vector(push.vector)
            patches = (engine.Patch(n, _last(start), vector, adds=True) for n in sorted(layers))
            found[index] = replace(start, patches=tuple(patches))
        yield found


def _last(start: Start) -> range:
    return range(len(start.ids) - 1, len(start.ids))
