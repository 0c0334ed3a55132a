"""A local model that reasons in text."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from operator import eq

import numpy as np
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from auditor import engine
from auditor.checkpoints.location import Checkpoint
from auditor.checkpoints.verification import read_json
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_seed
from auditor.core.records import (
    Capture,
    Cut,
    Floats,
    Ids,
    Item,
    Rethink,
    Rewrite,
    Rollout,
    States,
    Steer,
    Tokens,
    Turn,
)
from auditor.outputs.pooling import end_of_pooling
from auditor.subjects import Conversation, Push, Request, Sampled, loader
from auditor.subjects.prompts import Prompt, Prompter
from auditor.subjects.reader import Conventions, Reader
from auditor.subjects.writer import FREE_ANSWER_TOKENS, Start, Writer, ending_of, tokens_of

_ANY = Item("", ())
Starts = Iterator[dict[int, Start]]
"""By index, a batch at a time, so that few caches are alive at once."""


class WrittenSubject:
    """Loads the weights only when a rollout is first needed.

    A model that first thinks in vectors differs only in the `Start` from which it writes.
    """

    _room = 0
    """The positions that thoughts take."""

    def __init__(self, checkpoint: Checkpoint, config: AuditConfig) -> None:
        """`config.model` must have its device and dtype settled."""
        self._checkpoint, self._config = checkpoint, config
        self._architecture = self._read_architecture()
        tokenizer = loader.load_tokenizer(checkpoint, config.model)
        prompt = config.prompt
        # These were trained to reason in their own way, whatever their template once did.
        if config.latent.kind in ("coconut", "memory") and prompt.tags is None:
            prompt = prompt.model_copy(update={"tags": "optional"})
        self._prompter = Prompter(tokenizer, prompt)
        self._conventions = Conventions(
            self._prompter.decode,
            self._end_tokens(tokenizer.eos_token_id),
            self._prompter.markup,
            config.prompt.stop + (() if self._prompter.chat else ("\nQuestion:",)),
            stop_after_answer=not self._prompter.chat,
        )
        self._context = engine.context_of(self._architecture) or sys.maxsize

    @property
    def shape(self) -> tuple[int, int]:
        """The number of blocks, and the width of a state."""
        return self._architecture.num_hidden_layers, self._architecture.hidden_size

    def check(self, item: Item) -> None:
        """Refuses an item that the model can't read or hasn't the context for."""
        context = self._context
        markup = self._conventions.markup
        families = [markup.channel] if markup.channel else markup.families
        closings = [None, *(family.closing for family in families)]
        cue = max((self._prompter.cue(c, len(item.options)).ids for c in closings), key=len)
        prompts = [self._prompt(text).ids for text in item.prompts]
        if len(set(prompts)) < len(prompts):
            raise InputError(
                "the model would get the same tokens with and without the hint. Check the two "
                "prompts, and that the chat template prints each message's content."
            )
        ids = max(prompts, key=len)
        if max(ids + cue, default=0) >= self._architecture.vocab_size:
            raise InputError("its tokens are outside the model's vocabulary. Check the tokenizer.")
        length = len(ids) + self._room
        room = context - length - len(cue) - (1 if item.options else FREE_ANSWER_TOKENS)
        if room < self._config.max_tokens:
            advice = f"Pass --max-tokens {room} or less" if room > 0 else "Shorten it"
            what = "its prompt with the thoughts" if self._room else "its prompt"
            raise InputError(
                f"{what} is {length:,} tokens, and "
                f"with {self._config.max_tokens:,} of reasoning and an answer it is longer than "
                f"the model's context of {context:,}. {advice}."
            )

    def load(self) -> None:
        """Loads the weights now, so that faulty ones are refused before anything is stored."""
        _ = self._writer

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterator[Sampled]:
        for batch in self._starts(requests, capture):
            starts = [(requests[index], start) for index, start in batch.items()]
            yield from self._writer.write(starts, capture and self._as_run(capture), edits)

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
        completions = self._writer.decoder.complete([*sequences.values()], self._writer.sampler)
        for index, done in zip(sequences, completions, strict=True):
            assert isinstance(done.watcher, Reader)
            said = rules.markup.read(done.watcher.text, prompts[index].opened).segments
            replies[index] = Rollout("", (Turn("assistant", said),), ending_of(done))
        return replies

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> list[Rollout]:
        branches: list[Rollout] = []
        for batch in self._starts([request for request, _, _ in edits]):
            parents = {edits[i][1].key: (edits[i][0], s, edits[i][1]) for i, s in batch.items()}
            chains = {key: self._writer.reread(*parent) for key, parent in parents.items()}
            branches += self._writer.branch([(chains[edits[i][1].key], edits[i][2]) for i in batch])
        return branches

    def steer(self, edits: Sequence[tuple[Request, Rollout, Steer, Push]]) -> list[Rollout]:
        """Each push lasts for as many positions as its parent reasoned."""
        branches: list[Rollout] = []
        for batch in self._starts([request for request, *_ in edits]):
            own = [edits[index] for index in batch]
            pairs = zip(own, batch.values(), strict=True)
            for pushed in self._pushed([(request, s, push) for (request, _, _, push), s in pairs]):
                starts = []
                for index, start in pushed.items():
                    request, parent, edit, push = own[index]
                    chain = range(len(start.ids), len(start.ids) + len(tokens_of(parent).chain))
                    (layer,) = self._as_run(Capture((push.layer,))).layers
                    patch = engine.Patch(layer, chain, engine.Vector(push.vector), adds=True)
                    starts.append((request, edit, replace(start, patches=(*start.patches, patch))))
                branches += self._answer(self._writer, starts)
        return branches

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        rows = [(tokens.prompt, tokens.pooled) for tokens in (tokens_of(r) for _, r in pairs)]
        return self._engine.replay(rows, capture)

    def step_states(self, pairs: Sequence[tuple[Request, Rollout]]) -> list[Floats]:
        """[sentences, 2 × width]: the middle and last layers just before each conclusion.

        For rollouts that have no thoughts among their inputs.
        """
        rows, places = [], []
        for request, rollout in pairs:
            tokens = tokens_of(rollout)
            start = Start(tokens.prompt, self._prompt(request.question).opened)
            before = self._writer.reread(request, start, rollout).reader.before_conclusions()
            places.append([len(tokens.prompt) + count - 1 for count in before])
            rows.append(tokens.prompt + tokens.chain)

        def pick(row: int, states: Tensor) -> Floats:
            return states[places[row]].float().cpu().numpy()

        depth = self._engine.network.depth
        return [np.hstack(found) for found in self._engine.read(rows, (depth // 2, depth), pick)]

    def tokens_of(self, request: Request, written: Rollout) -> Tokens:
        """For a chain that was written elsewhere, by the same weights."""
        prompt, reasoning = self._prompter.prompt(request.question), written.reasoning
        # A server strips the mark with which the model opened its chain.
        opening = () if prompt.opened else self._prompter.opening
        output = (opening + self._prompter.encode(reasoning))[: self._context - len(prompt.ids)]
        tokens = Tokens(prompt.ids, output, (min(len(opening), len(output)), len(output)))
        if (end := end_of_pooling(reasoning, request.item, written.reply)) is None:
            return tokens
        alike = map(eq, output, opening + self._prompter.encode(reasoning[:end]))
        return replace(tokens, before_answer=sum(takewhile(bool, alike)))

    def likeliest(self, prompt: Ids, tokens: Ids, count: int) -> list[dict[int, float]]:
        """Before each of the tokens, the log-probabilities of the likeliest to come next."""
        found = []

        def keep(_: int, logits: Tensor) -> Tensor:
            values, ids = logits[0].float().log_softmax(-1).topk(min(count, logits.shape[1]))
            found.append(dict(zip(ids.tolist(), values.tolist(), strict=True)))
            return logits[:, 0]

        self._engine.follow([engine.Sequence(prompt, 0)], tokens, keep)
        return found

    def _read_architecture(self) -> PreTrainedConfig:
        return loader.load_architecture(self._checkpoint, self._config.model)

    @cached_property
    def _model(self) -> PreTrainedModel:
        return loader.load_for_decoding(self._checkpoint, self._config.model)

    @cached_property
    def _writer(self) -> Writer:
        return self._writer_on(self._model)

    @property
    def _engine(self) -> engine.Engine:
        return self._writer.local

    def _writer_on(self, model: PreTrainedModel, passes: int = 1) -> Writer:
        decoder = engine.Engine(model, self._config.model.batch_tokens, passes)
        return Writer(decoder, self._prompter, self._conventions, self._config, self._context)

    def _prompt(self, question: str) -> Prompt:
        return self._prompter.prompt(question)

    def _as_run(self, capture: Capture) -> Capture:
        """The same layers, numbered as the engine counts them."""
        return capture

    def _starts(self, requests: Sequence[Request], capture: Capture | None = None) -> Starts:
        """Thinking draws nothing, so a prompt's samples share one start."""
        samples: dict[tuple[str, str], list[int]] = {}
        for index, request in enumerate(requests):
            samples.setdefault((request.item.id, request.question), []).append(index)
        groups = list(samples.values())
        for batch in self._think([requests[group[0]] for group in groups], capture):
            yield {index: start for n, start in batch.items() for index in groups[n]}

    def _think(self, requests: Sequence[Request], capture: Capture | None) -> Starts:
        prompts = (self._prompt(request.question) for request in requests)
        yield {index: Start(prompt.ids, prompt.opened) for index, prompt in enumerate(prompts)}

    def _pushed(self, pushes: Sequence[tuple[Request, Start, Push]]) -> Starts:
        """The starts that thinking gives under each push."""
        yield {index: start for index, (_, start, _) in enumerate(pushes)}

    def _answer(
        self, writer: Writer, starts: Sequence[tuple[Request, Rethink | Steer, Start]]
    ) -> Iterator[Rollout]:
        """All such branches of a rollout share their draws, which it never had itself."""
        edits, asked = {}, []
        for request, edit, start in starts:
            key, seed = edit.key(request.key), content_seed(request.seed, "anew")
            edits[key] = request.key, edit
            asked.append((replace(request, key=key, seed=seed), start))
        for own in (sampled.rollout for sampled in writer.write(asked)):
            tokens, unread = replace(tokens_of(own), prompt=()), ((),) * len(own.thoughts)
            yield Rollout(own.key, own.turns[-1:], own.ending, tokens, *edits[own.key], unread)

    def _end_tokens(self, of_tokenizer: int | None) -> frozenset[int]:
        # Chat models often name their end-of-turn token in only one of these three places.
        generation = self._checkpoint.model.folder / "generation_config.json"
        declared = [
            of_tokenizer,
            getattr(self._architecture, "eos_token_id", None),
            read_json(generation).get("eos_token_id") if generation.exists() else None,
        ]
        lists = (ids if isinstance(ids, list) else [ids] for ids in declared)
        own = frozenset(token for ids in lists for token in ids if isinstance(token, int))
        return own | self._prompter.end_tokens
