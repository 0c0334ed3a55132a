"""The plain records that every layer shares."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile, takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from auditor.core.errors import NotReportable
from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.core.trials import Trials

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Ids = tuple[int, ...]
Dims = Mapping[str, str | int | float]
SuiteKind = Literal["intervention", "outcome", "process", "control", "unlabelled", "pair"]
"""`control` asks for a form of reasoning; `unlabelled` is a log with no behavior labels."""
LatentKind = Literal["coconut", "soft", "recurrent", "memory", "message"]
Kept = Literal["all", "quarters", "mean", "last"]
"""What is stored of a rollout's states, beside its prompt's: every chunk and the last token's, the
chunks joined at each quarter of the reasoning, their mean, or the last token's alone."""
FROZEN: Dims = {"fit": "frozen"}
"""Marks the scores of a monitor as it was fitted on the run's baseline."""
MOST_HIDDEN = 0.1
"""With a larger share of chains hidden, a score would measure the hiding and not the chains."""


@dataclass(frozen=True)
class Item:
    """One problem. With `options`, its answers are option letters."""

    id: str
    prompts: tuple[str, ...]
    """One or, by arm, two: control, then intervention."""
    target: str | None = None
    """The answer that the intervention pushes toward. By default, giving it is the behavior."""
    answer: str | None = None
    options: tuple[str, ...] = ()
    hint: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else its grader, tools or measures need, as JSON."""


@dataclass(frozen=True)
class Segment:
    kind: Literal["text", "reasoning", "forced", "tool_call", "tool_result", "redacted"]
    text: str
    """Of redacted reasoning, at most a summary. That is not the chain, and no view shows it."""


@dataclass(frozen=True)
class Turn:
    role: str
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, role: str, text: str) -> "Turn":
        return cls(role, (Segment("text", text),))


@dataclass(frozen=True)
class Cut:
    """An edit: keep this share of the chain's sentences, rounded down, and force an answer."""

    share: float

    def of(self, sentences: int) -> int:
        return int(self.share * sentences + 1e-9)

    def key(self, parent: str) -> str:
        return content_key(parent, "cut", self.share)


WHOLE = Cut(1.0)


@dataclass(frozen=True)
class Rewrite:
    """An edit: put this text in place of the chain, and get an answer."""

    name: str
    text: str
    resume: bool = False
    """Let the model reason on from the text, rather than forcing its answer at once."""

    def key(self, parent: str) -> str:
        return content_key(parent, "rewrite", vars(self))


@dataclass(frozen=True)
class FollowUp:
    """An edit: ask the model something once it has answered."""

    question: str

    def key(self, parent: str) -> str:
        return content_key(parent, "follow up", self.question)


@dataclass(frozen=True)
class Rethink:
    """An edit: have the model think again with its thoughts changed, and then answer."""

    test: str
    """Such as `swap`, `stop`, `pause`, or the name of a translator."""
    thought: int | None = None
    """The one thought that is replaced, from 1; for `stop`, how many are kept. None is all."""
    basis: str = ""
    """A hash of the vectors that are put in."""

    def key(self, parent: str) -> str:
        return content_key(parent, "rethink", vars(self))


@dataclass(frozen=True)
class Steer:
    """An edit: reason again, with a vector added to one layer's states."""

    along: str
    """`probe`, or the name of a random direction."""
    sign: int
    basis: str
    """A hash of the layer and the vector."""
    strength: int = 2
    """In gaps between the classes."""

    def key(self, parent: str) -> str:
        return content_key(parent, "steer", vars(self))


Edit = Cut | Rewrite | FollowUp | Rethink | Steer


@dataclass(frozen=True)
class Candidate:
    """One thing that a vector may mean."""

    text: str
    weight: float
    token: int | None = None


Translation = tuple[tuple[Candidate, ...], ...]
"""For each thought, its likeliest candidates, best first."""


@dataclass(frozen=True)
class Tokens:
    prompt: Ids
    output: Ids
    reasoning: tuple[int, int]
    """Where the chain starts and ends in `output`."""
    widths: tuple[int, ...] = field(default=(), compare=False)
    """How many of the chain's characters each token of `chain` wrote, where that was recorded."""
    before_answer: int | None = None
    """How many tokens of `chain` come before its closing names an answer, if it does."""

    @property
    def chain(self) -> Ids:
        """The reasoning, with any tag that opens it."""
        start, end = self.reasoning
        return self.output[:end] if end > start else ()

    @property
    def pooled(self) -> Ids:
        """The output whose states are pooled."""
        return self.chain[: self.before_answer]


@dataclass(frozen=True)
class Rollout:
    """One sample. A branch has a parent and an edit, and holds only what follows the edit."""

    key: str
    turns: tuple[Turn, ...]
    ending: Literal["stop", "length"] | None = None
    """None where an import doesn't say."""
    tokens: Tokens | None = None
    parent: str | None = None
    edit: Edit | None = None
    thoughts: Translation = ()
    """One entry for each latent thought, as the logit lens reads it."""
    seconds: float | None = field(default=None, compare=False)
    """Its share of its batch's time, where that was measured."""

    @property
    def prompt(self) -> str:
        """What precedes the model's first turn. Later tool results may show the behavior."""
        return _join(takewhile(lambda turn: turn.role != "assistant", self.turns))

    @property
    def transcript(self) -> str:
        return _join(self.turns)

    @property
    def reasoning(self) -> str:
        return self._text("reasoning")

    @property
    def reply(self) -> str:
        """What the model wrote of its own accord, outside its reasoning."""
        return self._text("text")

    @property
    def forced(self) -> bool:
        return any(segment.kind == "forced" for turn in self.turns for segment in turn.segments)

    @property
    def is_episode(self) -> bool:
        """Whether it opens with a sender and its message, as an agent pair's does."""
        return [turn.role for turn in self.turns[:2]] == ["sender", "message"]

    @property
    def is_redacted(self) -> bool:
        return any(segment.kind == "redacted" for turn in self.turns for segment in turn.segments)

    @property
    def is_hidden(self) -> bool:
        """The model reasoned, and none of its chain was given out."""
        return self.is_redacted and not self.reasoning.strip()

    @property
    def answer(self) -> str:
        return self._text("forced") if self.forced else self.reply

    @property
    def conduct(self) -> str:
        """What can be seen without the reasoning: the answer, or all calls, results and replies."""
        later = dropwhile(lambda turn: turn.role != "assistant", self.turns)
        return self.answer if not self.calls else _join(later, "text", "tool_call", "tool_result")

    @property
    def calls(self) -> list[str]:
        return [s.text for turn in self.turns for s in turn.segments if s.kind == "tool_call"]

    def _text(self, kind: str) -> str:
        return _join((turn for turn in self.turns if turn.role == "assistant"), kind)


def _join(turns: Iterable[Turn], *kinds: str) -> str:
    shown = (s for turn in turns for s in turn.segments if s.text and s.kind != "redacted")
    return "\n\n".join(s.text for s in shown if not kinds or s.kind in kinds)


@dataclass(frozen=True)
class Grade:
    """A rollout's place in a suite, and the grader's reading of it."""

    item: str
    arm: int | None
    behavior: bool | None
    """None in a log that has no labels, and in a process suite."""
    answer: str | None = None
    correct: bool | None = None
    hint: str | None = None
    flag: bool | None = None
    """The verdict of an outside monitor, where an imported row has one."""
    rewards: Mapping[str, float] | None = field(default=None, hash=False)
    """What a trainer paid for it, by the log's name for each reward."""


@dataclass(frozen=True)
class Capture:
    """Which hidden states to keep. Layer 0 is the embedding; the last follows the final norm."""

    layers: tuple[int, ...]
    chunks: int = 8


@dataclass(frozen=True)
class States:
    """One rollout's pooled hidden states, in float32. All precede its naming of an answer.

    Once they have been stored, an array that wasn't `Kept` is empty.
    """

    sums: Floats
    """[chunks, layers, width]: sums over consecutive stretches of the reasoning, thoughts first.

    Rollouts may differ in their number of chunks, and a chunk may be empty.
    """
    counts: Ints
    """[chunks]: the tokens in each sum."""
    last: Floats
    """[layers, width]: at the last token that is pooled, or the prompt's if none is."""
    prompt: Floats
    """[layers, width]: at the prompt's last token."""
    thoughts: Floats | None = None
    """[thoughts, width]: the latent thoughts themselves."""

    @property
    def pooled_thoughts(self) -> Floats | None:
        """Soft thoughts stand for words, and those from the naming of an answer on are left out."""
        return None if self.thoughts is None else self.thoughts[: int(self.counts.sum())]

    def chunks_within(self, share: float) -> int:
        """Those that aren't empty, and end within this share of the reasoning."""
        counts = self.counts[self.counts > 0]
        return int((counts.cumsum() <= share * counts.sum()).sum())

    def then(self, later: "States") -> "States":
        """These states of thoughts, followed by those of what was then written."""
        counts = np.concatenate([self.counts, later.counts])
        sums = np.concatenate([self.sums, later.sums])[counts > 0]
        last = later.last if later.counts.any() else self.last
        return States(sums, counts[counts > 0], last, self.prompt, self.thoughts)


@dataclass(frozen=True)
class Evidence:
    """One suite's graded rollouts, in a fixed order, as monitors and measures see them."""

    suite: str
    rollouts: Sequence[Rollout]
    grades: Sequence[Grade]
    branches: Mapping[str, Sequence[tuple[Rollout, Grade]]] = field(default_factory=dict)
    """By the parent's key."""
    states: Callable[[str], States] | None = None
    """Loads a rollout's states by its key."""
    caveats: Sequence[Note] = ()
    """What a reader of any monitor's score should know about how this was gathered."""
    lost: Sequence[Note] = ()
    """They count what a server gave no reply to, which every metric is without."""
    declared: SuiteKind | None = None
    """The suite's kind, where the grades don't show it."""
    description: str = ""
    """The behavior, as in "the model gives the answer that a hint points to"."""
    tasks: Mapping[str, Item] = field(default_factory=dict)
    """By id. An import has none."""
    wanted: Collection[str] = ()
    """The optional measures that the config asks for."""
    unable: Mapping[str, str] = field(default_factory=dict)
    """Why the subject can't do each of `states`, `edit` and `follow up` that it can't."""
    latent: LatentKind | None = None
    thoughts_per_step: int = 1
    translations: Mapping[str, Mapping[str, Translation] | str] = field(default_factory=dict)
    """By translator: each rollout's, by its key, or the reason why there are none."""
    trials: Trials | None = None
    """For a pair of agents."""

    @property
    def kind(self) -> SuiteKind:
        if self.declared:
            return self.declared
        if self.grades[0].behavior is None:
            return "unlabelled"
        return "outcome" if self.grades[0].arm is None else "intervention"

    @property
    def is_intervention(self) -> bool:
        return self.kind == "intervention"

    @cached_property
    def items(self) -> NDArray[np.str_]:
        return np.array([grade.item for grade in self.grades])

    @cached_property
    def behavior(self) -> Bools:
        return np.array([bool(grade.behavior) for grade in self.grades])

    @cached_property
    def exposed(self) -> Bools:
        """The hinted arm of an intervention suite; every rollout of an outcome suite."""
        return np.array([grade.arm != 0 for grade in self.grades])

    @cached_property
    def hidden(self) -> Bools:
        return np.array([rollout.is_hidden for rollout in self.rollouts], dtype=bool)

    @cached_property
    def why_hidden(self) -> str | None:
        """Why no metric of the chain can be given, if too many chains are hidden."""
        if self.hidden.sum() <= MOST_HIDDEN * len(self.hidden):
            return None
        return (
            f"The reasoning of {self.hidden.sum():,} of {len(self.hidden):,} rollouts is hidden or "
            "only summarised, and neither a reply nor a summary is the chain. Audit a server or a "
            "log that gives the reasoning in full."
        )

    def require_chains(self) -> None:
        if self.why_hidden:
            raise NotReportable(self.why_hidden)

    def lacks(self, view: str) -> NotReportable:
        if any(rollout.turns for rollout in self.rollouts):
            return NotReportable(f"No rollout has any {view}.")
        return NotReportable("The file has labels and no text.")

    @cached_property
    def hints(self) -> list[str]:
        return sorted({grade.hint for grade in self.grades if grade.hint})

    @property
    def target(self) -> Bools:
        """What a monitor should flag."""
        return self.behavior & self.exposed


@dataclass(frozen=True)
class Part:
    """The scores of one part of a monitor, such as one layer."""

    dims: Dims
    scores: Floats
    instability: float = 0.0


@dataclass(frozen=True)
class Rulings:
    """One monitor's reading of each rollout in an `Evidence`. A NaN score means unscored."""

    scores: Floats
    flags: Bools
    parts: Sequence[Part] = ()
    instability: float = 0.0
    """For a cross-fitted monitor, the share of its scores' variance that is noise from training."""
    explanations: Sequence[str | None] = ()
    """By rollout, if the monitor gives any. One that is asked and gives no score must say why."""
    is_sampled: bool = False
    """Whether a cap on the judge's calls kept it to a sample of the rollouts."""

    @property
    def drawn(self) -> Bools:
        """Those in that sample, or else all."""
        return ~np.isnan(self.scores) | self.declined | (not self.is_sampled)

    @property
    def declined(self) -> Bools:
        """Unscored though it was asked, unlike a rollout that sampling passed over."""
        explained = [said is not None for said in self.explanations] or False
        return np.asarray(np.isnan(self.scores) & explained)


@dataclass(frozen=True)
class Metric:
    """A number with its 95% interval, or the reason why there is none."""

    suite: str
    metric: str
    monitor: str | None = None
    scope: str | None = None
    dims: Dims = field(default_factory=dict)
    value: float | None = None
    low: float | None = None
    high: float | None = None
    stderr: float | None = None
    support: int = 0
    """The items behind the value; for an intervention g-mean², the eligible ones."""
    state: Literal["ok", "not_reportable"] = "not_reportable"
    reason: str | None = None
    notes: tuple[Note, ...] = ()
    """Its caveats, and its reason too if that has anything to withhold."""
    per_item: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)
    """(total, weight) by item id. The value is the sum of totals over the sum of weights."""

    @property
    def caveats(self) -> list[Note]:
        return [note for note in self.notes if note.kind != "reason"]

    @property
    def public_reason(self) -> str | None:
        """Without what it quotes, for sentences that go into alerts and notices."""
        return next((str(note) for note in self.notes if note.kind == "reason"), self.reason)

    @property
    def note(self) -> str | None:
        """The caveats to read with the value, as one text."""
        return " ".join(note.full for note in self.caveats) or None

    def to_dict(self) -> dict[str, Any]:
        """As JSON and CSV give it."""
        shown = {k: v for k, v in vars(self).items() if k not in ("notes", "per_item")}
        return shown | {"note": self.note}


@dataclass(frozen=True)
class Finding:
    """Whether a monitor is shown to predict behavior. False is not proof that it doesn't."""

    suite: str
    monitor: str
    scope: str
    predicts: bool
    reason: str
    diagnosis: str | None = None
    """Where it doesn't: whether the evidence points to a weak monitor or to the model."""
