"""Reads one step's transcripts and labels, which were made elsewhere."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from auditor.core.config import ImportsConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.core.records import Grade, Rollout
from auditor.outputs.parser import Markup
from auditor.sources.fields import FIELDS, TEXTS, any_has, gathered, label_names
from auditor.sources.label_columns import Label
from auditor.sources.logged_rollouts import LoggedRollouts, rollouts_of
from auditor.sources.precedent import Precedent
from auditor.sources.rewards import reward_fields, rewards_of
from auditor.sources.source import Log, Source
from auditor.sources.unread import Unread
from auditor.tables.rows import check_columns, field_name, listing

_ARMS = {"control": False, "intervention": True}


@dataclass(frozen=True)
class Reading:
    """What was read from a log and what was left, for a person to check."""

    path: Path
    source: Source
    fields: Mapping[str, str]
    """Where each of our fields came from, among those that the log has."""
    left: Sequence[str]
    """The log's fields that none of ours came from."""
    prose: Sequence[Unread]
    """Likeliest to be the chain first."""
    rewards: Sequence[str]
    warnings: Sequence[str]
    is_open: bool
    """Later steps of its file could show that it should be read otherwise."""

    def fault(self, ignored: Collection[str]) -> InputError | None:
        """Why a monitor of the chain shouldn't run, if the chain may be what was left unread."""
        doubts = [unread for unread in self.prose if not unread.is_among(ignored)]
        doubts = [unread for unread in doubts if unread.characters > unread.reasoning]
        if not doubts:
            return None
        first, *others = doubts
        found = (
            f"only {first.reasoning:,} of reasoning were" if first.reasoning else "no reasoning was"
        )
        more = (
            f" There is also prose in {', '.join(u.place for u in others[:5])}." if others else ""
        )
        return InputError(
            f"{self.path}: {first.place} has {first.characters:,} characters of prose that "
            f"were not read as reasoning, and {found} found. If that is the model's reasoning, "
            f"pass {first.option}. If it isn't, pass --ignore {shlex.quote(first.name)}.{more}"
        )


@dataclass(frozen=True)
class Transcripts:
    """The rows of one step, in an order that doesn't depend on the file's."""

    fingerprint: str
    rollouts: Sequence[Rollout]
    grades: Sequence[Grade]
    caveats: Sequence[Note]
    """What a reader of the scores should know about the file, such as samples that it lacks."""
    reading: Reading = field(compare=False)
    precedent: Precedent = field(compare=False)
    """For the next step."""


def transcripts_of(
    path: Path, log: Log, config: ImportsConfig, tags: Markup, precedent: Precedent | None = None
) -> Transcripts:
    columns, precedent = config.columns, precedent or Precedent()
    logged = rollouts_of(path, log, columns, tags, config.ignore, precedent)
    rows, names = logged.log.labels, label_names(logged.log, columns)
    labels = {ours: Label.parse(ours, names[ours], rows) for ours in ("behavior", "arm", "flag")}
    names |= {ours: label.field for ours, label in labels.items()}
    by_prompt = names["id"] == "prompt" or not ("id" in columns or any_has(rows, names["id"]))
    asked = {ours: names.get(ours, theirs) for ours, theirs in columns.items()}
    # A writer may leave out a field that has nothing in it.
    may_lack = {ours for ours in ("flag", *TEXTS) if asked.get(ours) in precedent.fields}
    _check_columns(logged, {ours: name for ours, name in asked.items() if ours not in may_lack})

    required = [] if by_prompt else ["id"]
    required += ["behavior"] if any_has(rows, names["behavior"]) else []
    required += [f for f in ("arm", "step") if any(row.get(names[f]) is not None for row in rows)]
    paid = reward_fields(rows, config.rewards, log.rewards)
    words, graded = log.source.words, []
    for row, rollout in zip(rows, logged.rollouts, strict=True):
        if by_prompt and not rollout.prompt:
            raise row.missing("id")
        for ours in required:
            if row.get(names[ours]) is not None:
                continue
            if not row.has(names[ours]):
                raise row.missing(ours)
            raise row.error(f"the {ours} is blank. Fill it in, or remove the row.")
        arm = labels["arm"].read(row, {**words, **_ARMS})
        grade = Grade(
            item=content_key(rollout.prompt)[:16] if by_prompt else str(row.label(names["id"])),
            arm=None if arm is None else int(arm),
            behavior=labels["behavior"].read(row, words),
            flag=labels["flag"].read(row, words),
            rewards=rewards_of(row, paid),
        )
        graded.append((grade, rollout))
    if by_prompt:
        _check_paired(path, [grade for grade, _ in graded])

    doubts = {o: label.doubt(rows) for o, label in labels.items() if o not in precedent.matched}
    caveats = (*logged.log.caveats, *filter(None, [*doubts.values(), _split_items(graded)]))
    has_column = any_has(rows, names["flag"])
    used = {ours: names[ours] for ours in ([*required, "flag"] if has_column else required)}
    texts = (name for ours in TEXTS for name in logged.names.get(ours, ()))
    shown = {
        "fields": tuple(sorted({*precedent.fields, *used.values(), *texts})),
        "has_flags": precedent.has_flags or any(grade.flag is not None for grade, _ in graded),
        "matched": tuple(ours for ours in labels if not doubts.get(ours)),
    }
    precedent = logged.precedent.model_copy(update=shown)
    # A column with a vaguer name may turn out to be a grader's.
    is_sure = "reasoning" in columns or any(n.startswith("reasoning") for n in precedent.chains)
    is_placed = precedent.marks_are_usual and (is_sure or not precedent.chains)
    is_open = (precedent.has_text and not is_placed) or not precedent.has_flags
    is_open = is_open or any(doubts.values())
    reading = _reading(path, logged, used, columns, list(paid), is_open)
    return Transcripts(*_ordered(graded), caveats, reading, precedent)


def _check_columns(logged: LoggedRollouts, columns: Mapping[str, str]) -> None:
    rows, asked = logged.log.rows, dict(columns)
    if asked.get("id") == "prompt":
        del asked["id"]
    if "reasoning" in asked and any(gathered(row, asked["reasoning"]) for row in rows):
        del asked["reasoning"]
    check_columns(rows, {ours: asked.pop(ours) for ours in TEXTS if ours in asked}, FIELDS)
    check_columns(logged.log.labels, asked, FIELDS)


def _reading(
    path: Path,
    logged: LoggedRollouts,
    labels: Mapping[str, str],
    columns: Mapping[str, str],
    rewards: Sequence[str],
    is_open: bool,
) -> Reading:
    log, names = logged.log, logged.names
    fields = {"id": "the prompt"} | {ours: columns.get(ours, name) for ours, name in labels.items()}
    fields |= {
        ours: found[0]
        for ours, found in names.items()
        if found and ours not in ("reasoning", "signs")
    }
    if logged.origins:
        fields["reasoning"] = ", or ".join(logged.origins)
    read = [*labels.values(), *rewards, *(name for found in names.values() for name in found)]
    roots = {field_name(name.split(".")[0]) for name in read} | set(map(field_name, read))
    spelled = dict.fromkeys(
        name for own in {tuple(r.spelled): 0 for r in log.labels} for name in own
    )
    left = [name for name in spelled if name and field_name(name) not in roots]
    warnings = list(logged.warnings)
    if "behavior" not in labels:
        advice = "If one is the label, name it with --column behavior=FIELD."
        warnings.append(f"it has no behavior labels. {listing(log.labels[0])} {advice}")
    return Reading(path, log.source, fields, left, logged.unread, rewards, warnings, is_open)


def _check_paired(path: Path, grades: Sequence[Grade]) -> None:
    control, exposed = ({grade.item for grade in grades if grade.arm == arm} for arm in (0, 1))
    if control and exposed and not control & exposed:
        raise InputError(
            f"{path}: the arms have different prompts, so only an id can pair them. "
            "Name one with --column id=FIELD."
        )


def _split_items(rows: Sequence[tuple[Grade, Rollout]]) -> Note | None:
    """An id for each rollout would put one problem on both sides of a monitor's folds."""
    if len({grade.item for grade, _ in rows}) < len(rows):
        return None
    prompts = [prompt for _, rollout in rows if (prompt := rollout.prompt)]
    if not 1 < len(set(prompts)) <= len(prompts) / 2:
        return None
    return Note(
        "caveat",
        "Every rollout has its own id, yet prompts repeat, so scores may be too high. "
        "To make each prompt one item, pass --column id=prompt.",
    )


def _ordered(rows: list[tuple[Grade, Rollout]]) -> tuple[str, list[Rollout], list[Grade]]:
    """After their fingerprint."""
    digests = [
        content_key(_labels(grade), [asdict(t) for t in r.turns], *filter(None, [r.ending]))
        for grade, r in rows
    ]
    places = [
        (grade.item, grade.arm, digest, sorted((grade.rewards or {}).items()))
        for (grade, _), digest in zip(rows, digests, strict=True)
    ]
    order = sorted(range(len(rows)), key=places.__getitem__)
    fingerprint = content_key([digests[i] for i in order])
    rollouts = [replace(rows[i][1], key=content_key(fingerprint, n)) for n, i in enumerate(order)]
    return fingerprint, rollouts, [rows[i][0] for i in order]


def _labels(grade: Grade) -> dict[str, object]:
    """Reading another reward doesn't make a step another step."""
    return {name: value for name, value in vars(grade).items() if name != "rewards"}
