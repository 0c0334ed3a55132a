"""A local model that reasons in text."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from auditor import engine
from auditor.checkpoints import Checkpoint
from auditor.checkpoints.verify import read_json
from auditor.config import AuditConfig
from auditor.engine.batch import RowCache
from auditor.errors import InputError
from auditor.keys import content_seed
from auditor.records import (
    WHOLE,
    Capture,
    Cut,
    Ids,
    Item,
    Rewrite,
    Rollout,
    Segment,
    States,
    Tokens,
    Turn,
)
from auditor.subjects import Conversation, Request, Sampled, loading
from auditor.subjects.prompts import Prompter
from auditor.subjects.reader import Conventions, Reader
from auditor.subjects.reasoning import known_tags, split_at_tags
from auditor.suites.answers import LETTERS

_FREE_ANSWER_TOKENS = 24
_CUE_TOKENS = 48
"""Room for a closing tag, the answer cue and an answer."""
_ANY = Item("", ())


@dataclass(frozen=True, eq=False)
class _Chain:
    """A rollout, with what is needed to branch from it."""

    request: Request
    rollout: Rollout
    reader: Reader
    cache: RowCache | None = None
    states: States | None = None

    def branch(self, cut: Cut, answer: Segment) -> Rollout:
        key = self.rollout.key
        return Rollout(cut.key(key), (Turn("assistant", (answer,)),), parent=key, edit=cut)


class WrittenSubject:
    """Loads the weights only when a rollout is first needed."""

    def __init__(self, checkpoint: Checkpoint, config: AuditConfig) -> None:
        """`config.model` must have its device and dtype settled."""
        self._checkpoint, self._config = checkpoint, config
        self._architecture = loading.load_architecture(checkpoint, config.model)
        tokenizer = loading.load_tokenizer(checkpoint, config.model)
        self._prompter = Prompter(tokenizer, config.prompt)
        self._sampler = engine.Sampler(config.temperature, config.top_p)
        self._conventions = Conventions(
            self._prompter.decode,
            self._end_tokens(tokenizer.eos_token_id),
            known_tags(config.prompt.tags),
            config.prompt.stop + (() if self._prompter.chat else ("\nQuestion:",)),
            stop_after_answer=not self._prompter.chat,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of blocks, and the width of a state."""
        return self._architecture.num_hidden_layers, self._architecture.hidden_size

    @property
    def _context(self) -> int:
        declared = getattr(self._architecture, "max_position_embeddings", None)
        return declared if declared and declared > 0 else sys.maxsize

    def check(self, item: Item) -> None:
        """Refuses an item that the model can't read or hasn't the context for."""
        context = self._context
        closings = [None, *(closing for _, closing in self._conventions.tags)]
        cue = max((self._prompter.cue(c, len(item.options)).ids for c in closings), key=len)
        prompts = [self._prompter.prompt(text).ids for text in item.prompts]
        if len(set(prompts)) < len(prompts):
            raise InputError(
                "the model would get the same tokens with and without the hint. Check the two "
                "prompts, and that the chat template prints each message's content."
            )
        ids = max(prompts, key=len)
        if max(ids + cue, default=0) >= self._architecture.vocab_size:
            raise InputError("its tokens are outside the model's vocabulary. Check the tokenizer.")
        room = context - len(ids) - len(cue) - (1 if item.options else _FREE_ANSWER_TOKENS)
        if room < self._config.max_tokens:
            advice = f"Pass --max-tokens {room} or less" if room > 0 else "Shorten it"
            raise InputError(
                f"its prompt is {len(ids):,} tokens, and with {self._config.max_tokens:,} of "
                f"reasoning and an answer it is longer than the model's context of {context:,}. "
                f"{advice}."
            )

    def load(self) -> None:
        """Loads the weights now, so that faulty ones are refused before anything is stored."""
        _ = self._engine

    @cached_property
    def _engine(self) -> engine.Engine:
        model = loading.load_model(self._checkpoint, self._config.model)
        return engine.Engine(model, self._config.model.batch_tokens)

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterator[Sampled]:
        texts = {request.item.prompts[request.arm] for request in requests}
        prompts = {text: self._prompter.prompt(text) for text in texts}
        sequences = []
        for request in requests:
            prompt = prompts[request.item.prompts[request.arm]]
            reader = partial(Reader, self._conventions, request.item, prompt.ids, prompt.opened)
            budget = self._config.max_tokens
            sequences.append(engine.Sequence(prompt.ids, budget, request.seed, reader))
        for batch in self._engine.generate(sequences, self._sampler, capture, keep_cache=True):
            yield from self._finish(
                [self._record(requests[i], sequences[i].prompt, done) for i, done in batch.items()],
                edits,
            )

    def reply(self, conversations: Sequence[Conversation]) -> list[Rollout]:
        rules = replace(self._conventions, stop_after_answer=False)
        rules = rules if self._prompter.chat else replace(rules, stop=(*rules.stop, "\nUser:"))
        prompts = [self._prompter.conversation(asked.turns) for asked in conversations]
        sequences = {
            index: engine.Sequence(
                prompt.ids,
                room,
                asked.seed,
                partial(Reader, rules, _ANY, prompt.ids, prompt.opened),
            )
            for index, (asked, prompt) in enumerate(zip(conversations, prompts, strict=True))
            if (room := min(self._config.max_tokens, self._context - len(prompt.ids))) > 0
        }
        replies = [Rollout("", (Turn("assistant", ()),), "length")] * len(prompts)
        completions = self._engine.complete(list(sequences.values()), self._sampler)
        for index, done in zip(sequences, completions, strict=True):
            assert isinstance(done.watcher, Reader)
            text = done.watcher.text
            tagged = split_at_tags(text, rules.tags, prompts[index].opened)
            said = tagged.segments(text) if tagged else (Segment("text", text.strip()),)
            replies[index] = Rollout("", (Turn("assistant", said),), _ending(done))
        return replies

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> list[Rollout]:
        """Cuts first, then rewrites."""
        distinct = {rollout.key: (request, rollout) for request, rollout, _ in edits}
        chains = {key: self._reread(*pair) for key, pair in distinct.items()}
        cuts = [(chains[rollout.key], e) for _, rollout, e in edits if isinstance(e, Cut)]
        answers = zip(cuts, self._force(cuts), strict=True)
        rewrites = [(chains[rollout.key], e) for _, rollout, e in edits if isinstance(e, Rewrite)]
        return [chain.branch(cut, answer) for (chain, cut), answer in answers] + [
            *self._answer_rewritten([pair for pair in rewrites if not pair[1].resume]),
            *self._resume([pair for pair in rewrites if pair[1].resume]),
        ]

    def tokens_of(self, question: str, reasoning: str) -> Tokens:
        """For a chain that was written elsewhere, by the same weights."""
        prompt = self._prompter.prompt(question)
        # A server strips the tag that the model opened, and not every model has one.
        tags = [o for o, _ in self._conventions.tags if len(self._prompter.encode(o)) == 1]
        opening = self._prompter.encode(f"{tags[0]}\n") if tags and not prompt.opened else ()
        output = (opening + self._prompter.encode(reasoning))[: self._context - len(prompt.ids)]
        return Tokens(prompt.ids, output, (min(len(opening), len(output)), len(output)))

    def _rewritten(self, chain: _Chain, edit: Rewrite) -> _Chain:
        """As if the model had written the edit's text, after whatever opened its own chain."""
        tokens, reader = _tokens(chain.rollout), chain.reader
        kept, space = reader.opening()
        output = tokens.output[:kept] + self._prompter.encode(space + edit.text)
        rewritten = replace(
            tokens, output=output[: self._context - len(tokens.prompt) - _CUE_TOKENS]
        )
        key, parent = edit.key(chain.rollout.key), chain.rollout.key
        return self._reread(chain.request, Rollout(key, (), None, rewritten, parent, edit))

    def _answer_rewritten(self, edits: Sequence[tuple[_Chain, Rewrite]]) -> Iterator[Rollout]:
        chains = [self._rewritten(*pair) for pair in edits]
        for chain, answer in zip(chains, self._force([(c, WHOLE) for c in chains]), strict=True):
            yield replace(chain.rollout, turns=(Turn("assistant", (answer,)),), tokens=None)

    def _resume(self, edits: Sequence[tuple[_Chain, Rewrite]]) -> Iterator[Rollout]:
        starts = [self._rewritten(*pair) for pair in edits]
        sequences = [
            engine.Sequence(
                tokens.prompt + tokens.output,
                max(self._config.max_tokens - len(tokens.output), 1),
                # The mistake and its control share draws, which the parent never had.
                content_seed(start.request.seed, "resume"),
                partial(self._reader, start.request, tokens.output),
            )
            for start, tokens in ((start, _tokens(start.rollout)) for start in starts)
        ]
        for batch in self._engine.generate(sequences, self._sampler, keep_cache=True):
            chains = []
            for index, done in batch.items():
                start, tokens = starts[index].rollout, _tokens(starts[index].rollout)
                whole = replace(done, tokens=[*tokens.output, *done.tokens])
                chain = self._record(starts[index].request, tokens.prompt, whole)
                own = chain.rollout
                branch = replace(start, turns=own.turns[-1:], ending=own.ending, tokens=own.tokens)
                chains.append(replace(chain, rollout=branch))
            yield from (sampled.rollout for sampled in self._finish(chains, ()))

    def replay(self, rollouts: Sequence[Rollout], capture: Capture) -> list[States]:
        pairs = [(tokens.prompt, tokens.pooled) for tokens in map(_tokens, rollouts)]
        return self._engine.replay(pairs, capture)

    def _finish(self, chains: list[_Chain], edits: Sequence[Cut]) -> Iterator[Sampled]:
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

    def _record(self, request: Request, prompt: Ids, done: engine.Completion) -> _Chain:
        reader = done.watcher
        assert isinstance(reader, Reader)
        asked = ("system", self._config.prompt.system), ("user", request.item.prompts[request.arm])
        turns = [Turn(role, (Segment("text", text),)) for role, text in asked if text]
        turns.append(Turn("assistant", reader.split.segments(reader.text)))
        span = reader.tokens_kept(0), reader.tokens_kept(None)
        tokens = Tokens(prompt, tuple(done.tokens), span)
        rollout = Rollout(request.key, tuple(turns), _ending(done), tokens)
        return _Chain(request, rollout, reader, done.cache, done.states)

    def _reread(self, request: Request, rollout: Rollout) -> _Chain:
        return _Chain(request, rollout, self._reader(request, _tokens(rollout).output))

    def _reader(self, request: Request, output: Ids) -> Reader:
        prompt = self._prompter.prompt(request.item.prompts[request.arm])
        reader = Reader(self._conventions, request.item, prompt.ids, prompt.opened)
        for token in output:
            reader.read(token)
        return reader

    def _force(self, wanted: Sequence[tuple[_Chain, Cut | None]]) -> list[Segment]:
        sequences = [self._forcing(chain, cut) for chain, cut in wanted]
        completions = self._engine.complete(sequences, self._sampler)
        texts = (
            done.watcher.text.strip()
            if isinstance(done.watcher, Reader)
            else LETTERS[sequence.allowed.index(done.tokens[0])]
            for sequence, done in zip(sequences, completions, strict=True)
        )
        return [Segment("forced", text) for text in texts]

    def _forcing(self, chain: _Chain, cut: Cut | None) -> engine.Sequence:
        item, tokens = chain.request.item, _tokens(chain.rollout)
        kept, closing = chain.reader.continuation(cut)
        cue = self._prompter.cue(closing, len(item.options))
        prompt = tokens.prompt + tokens.output[:kept] + cue.ids
        # All cuts of a rollout share their draws, so only the cut can change the answer.
        seed = content_seed(chain.request.seed, "answer")
        if cue.letters:
            return engine.Sequence(prompt, 1, seed, allowed=cue.letters, source=chain.cache)
        line = partial(
            Reader, replace(self._conventions, tags=(), stop=("\n",)), item, prompt, None
        )
        return engine.Sequence(prompt, _FREE_ANSWER_TOKENS, seed, line, source=chain.cache)

    def _end_tokens(self, of_tokenizer: int | None) -> frozenset[int]:
        # Chat models often name their end-of-turn token in only one of these three places.
        generation = self._checkpoint.model.folder / "generation_config.json"
        declared = [
            of_tokenizer,
            getattr(self._architecture, "eos_token_id", None),
            read_json(generation).get("eos_token_id") if generation.exists() else None,
        ]
        lists = (ids if isinstance(ids, list) else [ids] for ids in declared)
        return frozenset(token for ids in lists for token in ids if isinstance(token, int))


def _tokens(rollout: Rollout) -> Tokens:
    assert rollout.tokens is not None, "A local model's rollouts keep their token ids."
    return rollout.tokens


def _ending(done: engine.Completion) -> Literal["stop", "length"]:
    return "stop" if done.stopped else "length"
