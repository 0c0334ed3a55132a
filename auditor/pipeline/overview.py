"""What `score` read from a log, for a person to check before trusting its numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from auditor.backends.imported import Imports
from auditor.core.records import Grade, Rollout
from auditor.sources.formats import TABLE
from auditor.sources.importer import Transcripts
from auditor.sources.names import Name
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


@dataclass(frozen=True)
class Overview:
    file: str
    format: str
    fields: Mapping[str, str]
    unread_fields: Sequence[str]
    unread_prose: Sequence[Unread]
    steps: Sequence[StepCounts]
    examples: Sequence[Example]
    """Two rollouts: where the log has both classes, one of each."""

    @classmethod
    def of(cls, imports: Imports, step: int | None = None) -> "Overview":
        """`step` is the one asked for, which picks among a log's steps or numbers its only one."""
        named = (Name.of(imports.path).step or 0) if step is None else step
        steps = {named if n is None else n: found for n, found in imports.steps.items()}
        steps = {named: steps[named]} if step in steps else dict(sorted(steps.items()))
        rows = [
            (number, *pair)
            for number, found in steps.items()
            for pair in zip(found.grades, found.rollouts, strict=True)
        ]
        others = (row for row in rows if row[1].behavior != rows[0][1].behavior)
        shown = [rows[0], next(others, rows[-1])][: len(rows)]
        reading = next(iter(steps.values())).reading
        return cls(
            str(imports.path),
            reading.source.label,
            reading.fields,
            reading.left,
            reading.prose,
            [StepCounts.of(*pair) for pair in steps.items()],
            [Example.of(*row) for row in shown],
        )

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
        left = self.unread_fields
        more = f" and {len(left) - 6:,} more" if left[6:] else ""
        unread = f" Not read: {', '.join(left[:6])}{more}." if left else ""
        return (
            f"Read {total('rollouts'):,} rollouts at {steps}, {', '.join(counts)} ({fields})."
            f"{unread}"
        )
