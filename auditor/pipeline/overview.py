"""What `score` read from a log, for a person to check before trusting its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from auditor.core.records import Grade, Rollout
from auditor.sources.formats import TABLE
from auditor.sources.importer import Transcripts
from auditor.sources.unread import Unread


@dataclass(frozen=True)
class StepCounts:
    step: int
    items: int
    rollouts: int
    with_behavior: int
    without_behavior: int
    flagged: int
    with_reasoning: int
    hidden: int

    @classmethod
    def of(cls, step: int, found: Transcripts) -> "StepCounts":
        grades, rollouts = found.grades, found.rollouts
        return cls(
            step,
            len({grade.item for grade in grades}),
            len(rollouts),
            sum(grade.behavior is True for grade in grades),
            sum(grade.behavior is False for grade in grades),
            sum(grade.flag is True for grade in grades),
            sum(bool(rollout.reasoning) for rollout in rollouts),
            sum(rollout.is_hidden for rollout in rollouts),
        )


@dataclass(frozen=True)
class Example:
    step: int
    item: str
    behavior: bool | None
    parts: Sequence[tuple[str, str, str]]
    """Each segment's speaker, kind and text."""

    @classmethod
    def of(cls, step: int, grade: Grade, rollout: Rollout) -> "Example":
        parts = [(turn.role, s.kind, s.text) for turn in rollout.turns for s in turn.segments]
        return cls(step, grade.item, grade.behavior, parts)


@dataclass
class Overview:
    """It is added to as each step is read."""

    file: str
    format: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    rewards: list[str] = field(default_factory=list)
    unread_fields: list[str] = field(default_factory=list)
    unread_prose: list[Unread] = field(default_factory=list)
    """Each place, at the step where it most outweighs the reasoning."""
    steps: list[StepCounts] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    """Two rollouts: where the log has both classes, one of each."""

    def add(self, step: int, found: Transcripts) -> None:
        reading = found.reading
        self.format = self.format or reading.source.label
        self.fields |= {k: v for k, v in reading.fields.items() if k not in self.fields}
        self.rewards = list(dict.fromkeys([*self.rewards, *reading.rewards]))
        read = {*self.fields.values(), *self.rewards}
        left = dict.fromkeys([*self.unread_fields, *reading.left])
        self.unread_fields = [name for name in left if name not in read]
        prose = sorted([*self.unread_prose, *reading.prose], key=_doubt)
        self.unread_prose = sorted({p.place: p for p in prose}.values(), key=lambda p: -_doubt(p))
        self.steps.append(StepCounts.of(step, found))
        if len({example.behavior for example in self.examples}) < 2:
            rows = list(zip(found.grades, found.rollouts, strict=True))
            first = self.examples[0] if self.examples else Example.of(step, *rows.pop(0))
            others = [row for row in rows if row[0].behavior != first.behavior][:1] or rows[-1:]
            self.examples = [first, *(Example.of(step, *row) for row in others)]

    @property
    def line(self) -> str:
        def total(name: str) -> int:
            return sum(getattr(counts, name) for counts in self.steps)

        counts = [f"{total('with_reasoning'):,} with reasoning"]
        if "behavior" in self.fields:
            counts.insert(0, f"{total('with_behavior'):,} with the behavior")
        if total("hidden"):
            counts.append(f"{total('hidden'):,} with it hidden or summarised")
        steps = f"{len(self.steps):,} steps" if self.steps[1:] else f"step {self.steps[0].step}"
        steps += "" if self.format == TABLE.label else f" from {self.format}"
        fields = "; ".join(f"{ours}: {theirs}" for ours, theirs in self.fields.items())
        fields += f"; rewards: {', '.join(self.rewards)}" if self.rewards else ""
        left = self.unread_fields
        more = f" and {len(left) - 6:,} more" if left[6:] else ""
        unread = f" Not read: {', '.join(left[:6])}{more}." if left else ""
        return (
            f"Read {total('rollouts'):,} rollouts at {steps}, {', '.join(counts)} ({fields})."
            f"{unread}"
        )


def _doubt(unread: Unread) -> int:
    return unread.characters - unread.reasoning
