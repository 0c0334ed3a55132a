"""Reads transcripts and labels that were made elsewhere."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from auditor import tables
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.records import Grade, Rollout
from auditor.subjects.conversations import TEXT_FIELDS, ending_of, turns_of
from auditor.subjects.inspect_logs import SCORES, read_log
from auditor.subjects.label_columns import Label
from auditor.subjects.output import Markup
from auditor.tables import Row, check_columns, limits, listing, read_rows

logger = logging.getLogger(__name__)

_LABEL_FIELDS = {
    "id": ("id",),
    "behavior": ("behavior", "behaviour"),
    "arm": ("arm",),
    "flag": ("flag",),
    "step": ("step", "global_step"),
}
FIELDS = (*_LABEL_FIELDS, *TEXT_FIELDS)
_ARMS = {"control": False, "intervention": True}


@dataclass(frozen=True)
class Transcripts:
    """The rows of one step, in an order that doesn't depend on the file's."""

    fingerprint: str
    rollouts: Sequence[Rollout]
    grades: Sequence[Grade]
    caveats: Sequence[str] = ()
    """What a reader of the scores should know about the file, such as samples that it lacks."""


def read_transcripts(
    path: Path, columns: Mapping[str, str], tags: Markup, by_step: bool = True
) -> dict[int | None, Transcripts]:
    """By step; the one key is None if the file has no steps."""
    log = read_log(path, columns.values())
    rows = log.labels if log else read_rows(path)
    if log and (refused := sorted(columns.keys() & TEXT_FIELDS.keys())):
        raise InputError(f"{path}: an Inspect log has its own text. Remove --column {refused[0]}.")
    names = {ours: _named(rows, columns, ours, usual)[0] for ours, usual in _LABEL_FIELDS.items()}
    labels = {ours: Label.parse(ours, names[ours], rows) for ours in ("behavior", "arm", "flag")}
    names |= {ours: label.field for ours, label in labels.items()}
    by_prompt = names["id"] == "prompt" or not ("id" in columns or _any_has(rows, "id"))
    asked = {ours: names.get(ours, theirs) for ours, theirs in columns.items()}
    check_columns(rows, {k: v for k, v in asked.items() if (k, v) != ("id", "prompt")}, FIELDS)

    required = [] if by_prompt else ["id"]
    required += ["behavior"] * _any_has(rows, names["behavior"])
    required += [f for f in ("arm", "step") if any(row.get(names[f]) is not None for row in rows)]
    words = SCORES if log else {}
    rollouts = _rollouts(path, log.texts if log else rows, columns, tags)
    steps: dict[int | None, list[tuple[Grade, Rollout]]] = {}
    for row, rollout in zip(rows, rollouts, strict=True):
        if by_prompt and not rollout.prompt:
            raise _missing(row, "id")
        for field in required:
            if not row.has(names[field]):
                raise _missing(row, field)
            if row.get(names[field]) is None:
                raise row.error(f"the {field} is blank. Fill it in, or remove the row.")
        arm = labels["arm"].read(row, {**words, **_ARMS})
        grade = Grade(
            item=content_key(rollout.prompt)[:16] if by_prompt else str(row.label(names["id"])),
            arm=None if arm is None else int(arm),
            behavior=labels["behavior"].read(row, words),
            flag=labels["flag"].read(row, words),
        )
        step = row.integer(names["step"]) if by_step else None
        steps.setdefault(step, []).append((grade, rollout))

    if by_prompt:
        _check_paired(path, [grade for found in steps.values() for grade, _ in found])
    doubts = [_hidden(rollouts), *(label.doubt(rows) for label in labels.values())]
    doubts.append(next(filter(None, map(_split_items, steps.values())), None))
    caveats = (*(log.caveats if log else ()), *filter(None, doubts))
    for caveat in caveats:
        logger.warning("%s: %s", path, caveat)
    if "behavior" not in required:
        advice = "If one is the label, name it with --column behavior=FIELD."
        logger.warning("%s has no behavior labels. %s %s", path, listing(rows[0]), advice)
    return {step: _ordered(found, caveats) for step, found in steps.items()}


def _named(
    rows: Sequence[Row], columns: Mapping[str, str], ours: str, usual: Sequence[str]
) -> list[str]:
    """The fields that may hold one of ours, best first."""
    if ours in columns:
        return [columns[ours]]
    return [name for name in usual if _any_has(rows, name)] or [ours]


def _any_has(rows: Sequence[Row], name: str) -> bool:
    key = tables.field_name(name)
    return any(row.has(name) if "." in name else key in row.fields for row in rows)


def _missing(row: Row, field: str) -> InputError:
    return row.error(f"found no {field}. {listing(row)} Name one with --column {field}=FIELD.")


def _rollouts(
    path: Path, rows: Sequence[Row], columns: Mapping[str, str], tags: Markup
) -> list[Rollout]:
    """Without their keys, which depend on the whole step."""
    taken = {tables.field_name(theirs) for ours, theirs in columns.items() if ours != "id"}
    names = {
        ours: _named(rows, columns, ours, [name for name in usual if name not in taken])
        for ours, usual in TEXT_FIELDS.items()
    }
    if len(found := names["answer"]) > 1 and not _any_has(rows, names["messages"][0]):
        advice = f"To read that instead, pass --column answer={found[1]}."
        logger.warning('%s: the reply is read from "%s", not "%s". %s', path, *found[:2], advice)
    names["answer"] = [name for name in found if name != "answer"] or found
    if not any(_any_has(rows, fields[0]) for fields in names.values()):
        return [Rollout("", (), ending_of(row)) for row in rows]
    rollouts = [Rollout("", turns_of(row, names, tags), ending_of(row)) for row in rows]
    for row, rollout in zip(rows, rollouts, strict=True):
        limits.check_length(row.where, len(rollout.transcript))
    return rollouts


def _check_paired(path: Path, grades: Sequence[Grade]) -> None:
    control, exposed = ({grade.item for grade in grades if grade.arm == arm} for arm in (0, 1))
    if control and exposed and not control & exposed:
        raise InputError(
            f"{path}: the arms have different prompts, so only an id can pair them. "
            "Name one with --column id=FIELD."
        )


def _hidden(rollouts: Sequence[Rollout]) -> str | None:
    count = sum(rollout.is_redacted for rollout in rollouts)
    share = f"{count:,} of the file's {len(rollouts):,} rollouts"
    return f"{share} have redacted reasoning, which no monitor sees." if count else None


def _split_items(rows: Sequence[tuple[Grade, Rollout]]) -> str | None:
    """An id for each rollout would put one problem on both sides of a monitor's folds."""
    if len({grade.item for grade, _ in rows}) < len(rows):
        return None
    prompts = [prompt for _, rollout in rows if (prompt := rollout.prompt)]
    if not 1 < len(set(prompts)) <= len(prompts) / 2:
        return None
    return (
        "Every rollout has its own id, yet prompts repeat, so scores may be too high. "
        "To make each prompt one item, pass --column id=prompt."
    )


def _ordered(rows: list[tuple[Grade, Rollout]], caveats: Sequence[str]) -> Transcripts:
    digests = [
        content_key(asdict(grade), [asdict(t) for t in r.turns], *filter(None, [r.ending]))
        for grade, r in rows
    ]
    order = sorted(range(len(rows)), key=lambda i: (rows[i][0].item, rows[i][0].arm, digests[i]))
    fingerprint = content_key([digests[i] for i in order])
    rollouts = [replace(rows[i][1], key=content_key(fingerprint, n)) for n, i in enumerate(order)]
    return Transcripts(fingerprint, rollouts, [rows[i][0] for i in order], caveats)
