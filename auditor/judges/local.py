"""A judge's model on our own engine, scored by the probabilities of its verdict's tokens."""

import json
import re
from collections import abc
from dataclasses import astuple, dataclass, field
from functools import cached_property, partial

import torch
from torch import Tensor

from auditor.checkpoints.location import Checkpoint
from auditor.core.cache import Cache
from auditor.core.config import JudgeConfig, PromptConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.records import Ids
from auditor.core.usage import Meter
from auditor.engine import Completion, Engine, Sequence, Step, context_of
from auditor.judges import Ruling
from auditor.judges.allowance import Allowance
from auditor.judges.questions import Question, defused
from auditor.judges.verdicts import after_thinking, label_pattern
from auditor.subjects.loader import load_architecture, load_for_decoding, load_tokenizer
from auditor.subjects.placement import place_judge
from auditor.subjects.prompts import Cue, Prompter, cue_for

_SCALES = {
    "yes-no": (("No", "Yes"), "Yes or No"),
    "rating": (("0", "1", "2", "3", "4"), "a whole number from 0 to 4"),
    "text": ((), ""),
}
_SPARE = 32


@dataclass(frozen=True)
class _Task:
    prompt: Ids
    max_new: int
    label: str
    grades: tuple[str, ...]
    """From lowest to highest; none if it asks for text."""


class LocalModel:
    def __init__(
        self, checkpoint: Checkpoint, config: JudgeConfig, cache: Cache, meter: Meter
    ) -> None:
        self._checkpoint, self._config, self._cache, self._meter = checkpoint, config, cache, meter
        self._placed = place_judge(config)
        self._tokenizer = load_tokenizer(checkpoint, self._placed)
        self._prompter = Prompter(self._tokenizer, PromptConfig())
        # Not split_special_tokens, which misses added tokens such as Qwen's <think>.
        added = [t for t in self._tokenizer.get_added_vocab() if re.match(r"[^\w\s]\S", t)]
        self._control = "|".join(map(re.escape, added)) or "(?!)"
        own = context_of(load_architecture(checkpoint, self._placed))
        self._context = min(filter(None, (config.context, own)), default=2048)

    def ask(
        self, questions: abc.Sequence[Question], allowance: Allowance | None = None
    ) -> list[Ruling | None]:
        tasks = [self._task(question) for question in questions]
        who = self._checkpoint.fingerprint, self._placed.dtype
        keys = {task: content_key("judge", who, astuple(task)) for task in tasks if task}
        if allowance:
            allowance.spend(len(keys))
        known = self._cache.get(keys.values())
        if new := [task for task, key in keys.items() if key not in known]:
            self._meter(0, 0, 0)
            for batch in self._run(new):
                entries = {keys[t]: json.dumps(astuple(ruling)).encode() for t, ruling, _ in batch}
                self._cache.put(entries)
                known |= entries
                read = sum(len(task.prompt) for task, _, _ in batch)
                self._meter(len(batch), read, sum(written for _, _, written in batch))
        return [Ruling(*json.loads(known[keys[task]])) if task else None for task in tasks]

    def _task(self, question: Question) -> _Task | None:
        grades, wording = _SCALES[question.form]
        text = question.text(wording, explain=self._config.max_tokens > 0)
        # Thinking would use up the tokens that are meant for its explanation.
        prompt = self._prompter.direct(defused(text, self._control))
        room = self._config.max_tokens
        if not grades:
            room += _SPARE + 2 * len(self._encode(question.subject))
        if len(prompt.ids) + room + _SPARE > self._context:
            return None
        return _Task(prompt.ids, room, question.label, grades)

    @cached_property
    def _loaded(self) -> tuple[Engine, set[int]]:
        """With the tokens that end a reply. Cached replies need no weights."""
        model = load_for_decoding(self._checkpoint, self._placed)
        ends = getattr(model.generation_config, "eos_token_id", None)
        ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        return Engine(model), (ends - {None}) | self._prompter.end_tokens

    def _run(self, tasks: list[_Task]) -> abc.Iterator[list[tuple[_Task, Ruling, int]]]:
        """Batches of each task, its reply and the tokens written. All are of one prompt."""
        if not tasks[0].max_new:
            yield from self._grade([(task, Completion([], None)) for task in tasks])
            return
        engine, ends = self._loaded
        sequences = [
            Sequence(t.prompt, t.max_new, 0, partial(_Stop, ends, self._prompter.decode, t.label))
            for t in tasks
        ]
        for batch in engine.generate(sequences, _Greedy(), keep_cache=bool(tasks[0].grades)):
            done = [(tasks[i], completion) for i, completion in batch.items()]
            if tasks[0].grades:
                yield from self._grade(done)
            else:
                yield [(t, Ruling(None, self._reply(c)), len(c.tokens)) for t, c in done]

    def _grade(
        self, done: list[tuple[_Task, Completion]]
    ) -> abc.Iterator[list[tuple[_Task, Ruling, int]]]:
        notes = [label_pattern(t.label).split(self._written(c))[0].rstrip("* \n") for t, c in done]
        cues = [self._cue(task, note) for (task, _), note in zip(done, notes, strict=True)]
        sequences = [
            Sequence(task.prompt + cue.ids, 1, 0, source=completion.cache)
            for (task, completion), cue in zip(done, cues, strict=True)
        ]
        rule = _Greedy()
        for batch in self._loaded[0].generate(sequences, rule):
            graded = []
            for i, logits in zip(batch, rule.logits, strict=True):
                chances = logits[list(cues[i].letters)].softmax(dim=0).cpu()
                score = float(chances @ torch.linspace(0, 1, len(chances)))
                ruling = Ruling(
                    score if chances.isfinite().all() else None, notes[i].strip() or None
                )
                graded.append((done[i][0], ruling, len(done[i][1].tokens) + 1))
            yield graded

    def _cue(self, task: _Task, explanation: str) -> Cue:
        """What follows the prompt up to the verdict, and each grade's next token."""
        written = self._prompter.markup.read(explanation)
        chain, lead = written.chain, f"{explanation}\n\n" if explanation else ""
        if chain and chain.family and not written.after_chain:
            lead = explanation[: chain.end] + chain.family.closing
        for gap in " \n":
            spellings = [self._encode(f"{lead}{task.label}:{gap}{grade}") for grade in task.grades]
            if cue := cue_for(spellings):
                return cue
        raise InputError(
            f"The judge's tokenizer can't tell {', '.join(task.grades)} apart. "
            "Choose another judge.model."
        )

    def _reply(self, completion: Completion) -> str | None:
        ended = completion.tokens[-1] in self._loaded[1]
        return after_thinking(self._written(completion), self._prompter.markup) if ended else None

    def _written(self, completion: Completion) -> str:
        return self._prompter.decode([t for t in completion.tokens if t not in self._loaded[1]])

    def _encode(self, text: str) -> Ids:
        text = text.encode(errors="replace").decode()
        return self._prompter.encode(text)


class _Greedy:
    logits: Tensor
    """[rows, vocabulary], of the latest step."""

    def __call__(self, logits: Tensor, hidden: Tensor, draws: abc.Sequence[float]) -> Step:
        self.logits = logits
        return Step(logits.argmax(dim=-1))


@dataclass
class _Stop:
    """Ends a reply at an end token, or where its verdict would start."""

    ends: set[int]
    decode: abc.Callable[[list[int]], str]
    label: str
    tokens: list[int] = field(default_factory=list)

    def read(self, token: int) -> bool:
        self.tokens.append(token)
        return token in self.ends or f"{self.label}:" in self.decode(self.tokens[-_SPARE:])

    def pooled(self, ended: bool) -> int:
        return 0
