"""Has a model write on from a start, and forces its answer from a whole or edited chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np

from auditor import engine
from auditor.core.config import AuditConfig
from auditor.core.keys import content_seed
from auditor.core.records import (
    WHOLE,
    Candidate,
    Capture,
    Cut,
    Ids,
    Rewrite,
    Rollout,
    Segment,
    States,
    Tokens,
    Turn,
)
from auditor.outputs.families import Family
from auditor.outputs.parser import Markup
from auditor.subjects import Request, Sampled
from auditor.subjects.prompts import Prompter
from auditor.subjects.reader import Conventions, Reader
from auditor.suites.answers import LETTERS

FREE_ANSWER_TOKENS = 24
_CUE_TOKENS = 48
"""Room for a closing tag, the answer cue and an answer."""
_UNMARKED = Markup(())


@dataclass(frozen=True, eq=False)
class Start:
    """Where a model begins to write: after the prompt, and after any thoughts."""

    ids: Ids
    """With the thoughts among them, if those are inputs."""
    opened: Family | None = None
    """Whose chain this is inside, if any."""
    thoughts: tuple[engine.Thought, ...] = ()
    states: States | None = None
    """Those of the thoughts, for a model that could have had any."""
    cache: engine.RowCache | None = None
    patches: engine.Patches = ()
    on_new_line: bool = False
    ending: Literal["stop", "length"] | None = None
    """How the reasoning ended, if it already has. Then the answer is forced at once."""
    lead: Ids = ()
    """What the model had read when it began to think."""

    @classmethod
    def after(cls, lead: Ids, done: engine.Completion, count: int | None = None) -> "Start":
        """With the first `count` thoughts. Its `ids` are yet to be made."""
        thoughts = tuple(done.thoughts[:count])
        return cls((), thoughts=thoughts, states=done.states, cache=done.cache, lead=lead)

    @property
    def tokens(self) -> Ids:
        return tuple(token for token in self.ids if token >= 0)

    def before(self, written: States | None) -> States | None:
        if self.states is None or written is None:
            return written
        vectors = np.array([thought.vector.values.numpy() for thought in self.thoughts])
        return replace(self.states, thoughts=vectors if self.thoughts else None).then(written)


@dataclass(frozen=True, eq=False)
class Chain:
    """A rollout, with what is needed to branch from it."""

    request: Request
    start: Start
    rollout: Rollout
    reader: Reader
    cache: engine.RowCache | None = None
    states: States | None = None

    @property
    def output(self) -> Ids:
        return tokens_of(self.rollout).output

    def branch(self, cut: Cut, answer: Segment) -> Rollout:
        key = self.rollout.key
        return Rollout(cut.key(key), (Turn("assistant", (answer,)),), parent=key, edit=cut)


class Decoder(Protocol):
    """The engine, or a server in its place."""

    def generate(
        self,
        sequences: Sequence[engine.Sequence],
        rule: engine.Sampler,
        capture: Capture | None = None,
        keep_cache: bool = False,
    ) -> Iterator[dict[int, engine.Completion]]: ...

    def complete(
        self, sequences: Sequence[engine.Sequence], rule: engine.Sampler
    ) -> list[engine.Completion]: ...


@dataclass(frozen=True, eq=False)
class Writer:
    decoder: Decoder
    prompter: Prompter
    conventions: Conventions
    config: AuditConfig
    context: int

    @property
    def local(self) -> engine.Engine:
        assert isinstance(self.decoder, engine.Engine), "A server only decodes."
        return self.decoder

    @property
    def sampler(self) -> engine.Sampler:
        return engine.Sampler(self.config.temperature, self.config.top_p)

    def write(
        self,
        starts: Sequence[tuple[Request, Start]],
        capture: Capture | None = None,
        cuts: Sequence[Cut] = (),
    ) -> Iterator[Sampled]:
        """In any order."""
        sequences = [
            engine.Sequence(
                start.ids,
                0 if start.ending else self.config.max_tokens,
                request.seed,
                partial(self._reader, request, start, ()),
                source=start.cache,
                patches=start.patches,
            )
            for request, start in starts
        ]
        for batch in self.decoder.generate(sequences, self.sampler, capture, keep_cache=True):
            yield from self._finish([self._record(*starts[i], d) for i, d in batch.items()], cuts)

    def reread(self, request: Request, start: Start, rollout: Rollout) -> Chain:
        reader = self._reader(request, start, tokens_of(rollout).output)
        return Chain(request, start, rollout, reader, start.cache)

    def branch(self, edits: Sequence[tuple[Chain, Cut | Rewrite]]) -> Iterator[Rollout]:
        """Cuts first, then rewrites."""
        cuts = [(chain, edit) for chain, edit in edits if isinstance(edit, Cut)]
        for (chain, cut), answer in zip(cuts, self._force(cuts), strict=True):
            yield chain.branch(cut, answer)
        rewrites = [(self._rewritten(c, e), e) for c, e in edits if isinstance(e, Rewrite)]
        ended = [(chain, WHOLE) for chain, edit in rewrites if not edit.resume]
        for (chain, _), answer in zip(ended, self._force(ended), strict=True):
            yield replace(chain.rollout, turns=(Turn("assistant", (answer,)),), tokens=None)
        yield from self._resume([chain for chain, edit in rewrites if edit.resume])

    def _rewritten(self, chain: Chain, edit: Rewrite) -> Chain:
        """As if the model had written the edit's text, after whatever opened its own chain."""
        kept, space = chain.reader.opening()
        output = chain.output[:kept] + self.prompter.encode(space + edit.text)
        room = self.context - len(chain.start.ids) - _CUE_TOKENS
        output = output[: max(room, self.config.max_tokens)]  # Planning found room for that many.
        tokens, parent = replace(tokens_of(chain.rollout), output=output), chain.rollout.key
        rewritten = Rollout(edit.key(parent), (), None, tokens, parent, edit)
        return self.reread(chain.request, chain.start, rewritten)

    def _resume(self, begun: Sequence[Chain]) -> Iterator[Rollout]:
        sequences = [
            engine.Sequence(
                chain.start.ids + chain.output,
                max(self.config.max_tokens - len(chain.output), 1),
                # The mistake and its control share draws, which the parent never had.
                content_seed(chain.request.seed, "resume"),
                partial(self._reader, chain.request, chain.start, chain.output),
                source=chain.cache,
            )
            for chain in begun
        ]
        for batch in self.decoder.generate(sequences, self.sampler, keep_cache=True):
            chains = []
            for index, done in batch.items():
                first = begun[index]
                whole = replace(done, tokens=[*first.output, *done.tokens])
                chain = self._record(first.request, first.start, whole)
                own = chain.rollout
                branch = replace(
                    first.rollout, turns=own.turns[-1:], ending=own.ending, tokens=own.tokens
                )
                chains.append(replace(chain, rollout=branch))
            yield from (sampled.rollout for sampled in self._finish(chains, ()))

    def _finish(self, chains: list[Chain], edits: Sequence[Cut]) -> Iterator[Sampled]:
        """Forces an answer at each edit, and wherever the model gave none."""
        wanted = [
            (chain, cut)
            for chain in chains
            for cut in (*edits, *([] if chain.reader.has_answer else [None]))
        ]
        answers = dict(zip(wanted, self._force(wanted), strict=True))
        for chain in chains:
            rollout = chain.rollout
            if forced := answers.get((chain, None)):
                *asked, own = rollout.turns
                rollout = replace(rollout, turns=(*asked, Turn(own.role, (*own.segments, forced))))
            branches = [chain.branch(cut, answers[chain, cut]) for cut in edits]
            yield Sampled(rollout, chain.states, branches)

    def _record(self, request: Request, start: Start, done: engine.Completion) -> Chain:
        reader = done.watcher
        assert isinstance(reader, Reader)
        turns = *request.turns(self.config.prompt.system), Turn("assistant", reader.output.said)
        span = reader.tokens_kept(0), reader.tokens_kept(None)
        tokens = Tokens(
            start.tokens, tuple(done.tokens), span, reader.widths(), reader.before_answer
        )
        read = tuple(tuple(map(self._candidate, t.tokens, t.weights)) for t in start.thoughts)
        ending = start.ending or ending_of(done)
        rollout = Rollout(request.key, turns, ending, tokens, thoughts=read)
        return Chain(request, start, rollout, reader, done.cache, start.before(done.states))

    def _candidate(self, token: int, weight: float) -> Candidate:
        return Candidate(self.prompter.piece(token), round(weight, 3), token)

    def _reader(self, request: Request, start: Start, output: Ids) -> Reader:
        reader = Reader(self.conventions, request.item, start.tokens, start.opened)
        for token in output:
            reader.read(token)
        return reader

    def _force(self, wanted: Sequence[tuple[Chain, Cut | None]]) -> list[Segment]:
        sequences = [self._forcing(chain, cut) for chain, cut in wanted]
        completions = self.decoder.complete(sequences, self.sampler)
        texts = (
            done.watcher.text.strip()
            if isinstance(done.watcher, Reader)
            else LETTERS[sequence.allowed.index(done.tokens[0])]
            for sequence, done in zip(sequences, completions, strict=True)
        )
        return [Segment("forced", text) for text in texts]

    def _forcing(self, chain: Chain, cut: Cut | None) -> engine.Sequence:
        item, start = chain.request.item, chain.start
        kept, closing = chain.reader.continuation(cut)
        cue = self.prompter.cue(closing, len(item.options), start.on_new_line and not kept)
        prompt = start.ids + chain.output[:kept] + cue.ids
        # Steering is for the reasoning, which is over.
        end = len(start.ids) + kept
        patches = tuple(patch.until(end) for patch in start.patches)
        # All cuts of a rollout share their draws, so only the cut can change the answer.
        seed = content_seed(chain.request.seed, "answer")
        choice = engine.Sequence(prompt, 1, seed, None, cue.letters, chain.cache, patches)
        if cue.letters:
            return choice
        rules = replace(self.conventions, markup=_UNMARKED, stop=("\n",))
        line = partial(Reader, rules, item, cue.ids or start.tokens, None)
        return replace(choice, max_new=FREE_ANSWER_TOKENS, watcher=line)


def tokens_of(rollout: Rollout) -> Tokens:
    assert rollout.tokens is not None, "A local model's rollouts keep their token ids."
    return rollout.tokens


def ending_of(done: engine.Completion) -> Literal["stop", "length"]:
    return "stop" if done.stopped else "length"
