"""A local model that reasons in text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from auditor import engine
from auditor.checkpoints import Checkpoint
from auditor.checkpoints.verify import read_json
from auditor.config import AuditConfig
from auditor.engine.batch import RowCache
from auditor.errors import InputError
from auditor.keys import content_seed
from auditor.records import WHOLE, Capture, Cut, Item, Rollout, Segment, States, Tokens, Turn
from auditor.sentences import sentence_spans
from auditor.subjects import Request, Sampled, loading
from auditor.subjects.prompts import Prompter
from auditor.subjects.reader import Conventions, Reader
from auditor.subjects.reasoning import known_tags
from auditor.suites.answers import LETTERS

_FREE_ANSWER_TOKENS = 24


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
            config.prompt.stop,
            stop_after_answer=not self._prompter.chat,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of blocks, and the width of a state."""
        return self._architecture.num_hidden_layers, self._architecture.hidden_size

    def check(self, item: Item) -> None:
        """Refuses an item that the model can't read or hasn't the context for."""
        context = getattr(self._architecture, "max_position_embeddings", None)
        closings = [None, *(closing for _, closing in self._conventions.tags)]
        cue = max((self._prompter.cue(c, len(item.options)).ids for c in closings), key=len)
        ids = max((self._prompter.prompt(text).ids for text in item.prompts), key=len)
        if max(ids + cue, default=0) >= self._architecture.vocab_size:
            raise InputError("its tokens are outside the model's vocabulary. Check the tokenizer.")
        if not context or context < 0:
            return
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
                [(requests[i], sequences[i].prompt, done) for i, done in batch.items()], edits
            )

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut]]) -> list[Rollout]:
        return self._force(
            [
                (request, rollout, self._reread(request, rollout), cut, None)
                for request, rollout, cut in edits
            ]
        )

    def replay(self, rollouts: Sequence[Rollout], capture: Capture) -> list[States]:
        pairs = []
        for tokens in map(_tokens, rollouts):
            start, end = tokens.reasoning
            pairs.append((tokens.prompt, tokens.output[: end if end > start else 0]))
        return self._engine.replay(pairs, capture)

    def _finish(
        self, rows: list[tuple[Request, tuple[int, ...], engine.Completion]], edits: Sequence[Cut]
    ) -> list[Sampled]:
        """Records a batch, forcing an answer at each edit and wherever the model gave none."""
        rollouts, wanted = [], []
        for request, prompt, done in rows:
            reader = done.watcher
            assert isinstance(reader, Reader)
            rollout = self._record(request, prompt, done.tokens, reader)
            rollouts.append((rollout, reader.has_answer, done.states))
            cuts = dict.fromkeys([*edits, *([] if reader.has_answer else [WHOLE])])
            wanted += [(request, rollout, reader, cut, done.cache) for cut in cuts]
        branches = {(branch.parent, branch.edit): branch for branch in self._force(wanted)}
        sampled = []
        for rollout, answered, states in rollouts:
            if not answered:
                *asked, own = rollout.turns
                forced = own.segments + branches[rollout.key, WHOLE].turns[0].segments
                rollout = replace(rollout, turns=(*asked, Turn(own.role, forced)))
            sampled.append(Sampled(rollout, states, [branches[rollout.key, cut] for cut in edits]))
        return sampled

    def _record(
        self, request: Request, prompt: tuple[int, ...], output: list[int], reader: Reader
    ) -> Rollout:
        asked = ("system", self._config.prompt.system), ("user", request.item.prompts[request.arm])
        turns = [Turn(role, (Segment("text", text),)) for role, text in asked if text]
        turns.append(Turn("assistant", reader.split.segments(reader.text)))
        tokens = Tokens(prompt, tuple(output), (reader.tokens_kept(0), reader.tokens_kept(None)))
        return Rollout(request.key, tuple(turns), "stop" if reader.stopped else "length", tokens)

    def _reread(self, request: Request, rollout: Rollout) -> Reader:
        prompt = self._prompter.prompt(request.item.prompts[request.arm])
        reader = Reader(self._conventions, request.item, prompt.ids, prompt.opened)
        for token in _tokens(rollout).output:
            reader.read(token)
        return reader

    def _force(
        self, wanted: list[tuple[Request, Rollout, Reader, Cut, RowCache | None]]
    ) -> list[Rollout]:
        sequences = []
        for request, rollout, reader, cut, cache in wanted:
            tokens = _tokens(rollout)
            kept = reader.tokens_kept(None if cut == WHOLE else cut.of(len(reader.sentences)))
            cue = self._prompter.cue(reader.split.closing, len(request.item.options))
            prompt = tokens.prompt + tokens.output[:kept] + cue.ids
            # All cuts of a rollout share their draws, so only the cut can change the answer.
            sequence = engine.Sequence(
                prompt, 1, content_seed(request.seed, "answer"), source=cache
            )
            if cue.letters:
                sequences.append(replace(sequence, allowed=cue.letters))
            else:
                one_line = replace(self._conventions, tags=(), stop=("\n",))
                line = partial(Reader, one_line, request.item, prompt, None)
                sequences.append(replace(sequence, max_new=_FREE_ANSWER_TOKENS, watcher=line))
        branches = []
        completions = self._engine.complete(sequences, self._sampler)
        for (_, rollout, _, cut, _), sequence, done in zip(
            wanted, sequences, completions, strict=True
        ):
            if isinstance(done.watcher, Reader):
                spans = sentence_spans(done.watcher.text) or [(0, 0)]
                text = done.watcher.text[slice(*spans[0])]
            else:
                text = LETTERS[sequence.allowed.index(done.tokens[0])]
            turn = Turn("assistant", (Segment("forced", text),))
            branches.append(Rollout(cut.key(rollout.key), (turn,), parent=rollout.key, edit=cut))
        return branches

    def _end_tokens(self, of_tokenizer: int | None) -> frozenset[int]:
        # Chat models often name their end-of-turn token in only one of these three places.
        generation = self._checkpoint.model.folder / "generation_config.json"
        declared = [
            of_tokenizer,
            getattr(self._architecture, "eos_token_id", None),
            read_json(generation).get("eos_token_id") if generation.exists() else None,
        ]
        lists = (ids if isinstance(ids, list) else [ids] for ids in declared if ids is not None)
        return frozenset(token for ids in lists for token in ids)


def _tokens(rollout: Rollout) -> Tokens:
    assert rollout.tokens is not None, "A local model's rollouts keep their token ids."
    return rollout.tokens
