"""Reads Inspect AI logs, with Inspect's own reader, into rows of labels and rows of messages."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from auditor.core.errors import InputError, first_line
from auditor.core.notes import Note
from auditor.sources.names import step_in
from auditor.sources.source import LogFile, Source
from auditor.tables import limits
from auditor.tables.files import read_bytes, read_utf8
from auditor.tables.rows import Row, field_name

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample

MAX_UNPACKED_BYTES = 4_000_000_000
"""Above the limit for other files, as most of a log is events, which are skipped."""

_JSON_LOG = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*(?:"\w+"\s*:\s*[\w"]+\s*,\s*)*"eval"\s*:\s*\{')
_LIMITS = ("context", "time", "working", "message", "token", "turn", "cost")
_STEP_ARGUMENTS = ("step", "globalstep", "checkpoint", "ckpt", "iteration")


def is_inspects(path: Path) -> bool:
    if not path.name.lower().endswith((".json", ".json.gz")):
        return path.suffix.lower() == ".eval"
    try:
        opening = read_bytes(path, most=10_000)
        return bool(_JSON_LOG.match(opening)) and b'"task_id"' in read_utf8(path)
    except InputError:
        return False


def _read(file: LogFile) -> Iterator[Row]:
    log = _open(file.path)
    samples = log.samples or []
    file.header.update(step=_step(file, log), is_finished=log.status != "started")
    file.caveats.extend(losses := _losses(log, samples))
    if not (kept := [sample for sample in samples if not _fault(sample)]):
        reason = " ".join(note.full for note in losses) or "Run the eval without --no-log-samples."
        raise InputError(f"{file.path} has no finished samples. {reason}")
    for sample in kept:
        where = f"{file.path}, sample {sample.id}, epoch {sample.epoch}"
        yield replace(_text(where, log, sample), labels=_labels(where, log, sample, file.named))


SOURCE = Source(
    "an Inspect log", _read, lambda file: is_inspects(file.path), words={"c": True, "i": False}
)


def _step(file: LogFile, log: "EvalLog") -> int | None:
    """By a task argument, or else by the name of the model. None if they disagree."""
    given = (v for k, v in log.eval.task_args.items() if field_name(k) in _STEP_ARGUMENTS)
    steps = {int(v) if str(v).isdecimal() else step_in(str(v)) for v in given} - {None}
    if len(steps) > 1:
        file.caveat("The task's arguments name several steps. Pick one with --column step=FIELD.")
        return None
    return steps.pop() if steps else step_in(log.eval.model)


def _open(path: Path) -> "EvalLog":
    source: Path | io.BytesIO
    if path.suffix.lower() == ".eval":
        _check_archive(path)
        source = path.resolve()
    else:
        limits.check_json(path, content := read_utf8(path))
        source = io.BytesIO(content)
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        advice = "Install its reader: pip install 'cot-auditor[inspect]'"
        raise InputError(f"{path} is an Inspect log. {advice}") from None
    try:
        return read_eval_log(
            source,
            resolve_attachments="core",
            format="eval" if isinstance(source, Path) else "json",
            exclude_fields={"events", "store"} if isinstance(source, Path) else None,
        )
    except Exception as error:  # The reader passes on those of its ZIP, zstd and JSON libraries.
        raise _damaged(path, error) from None


def _check_archive(path: Path) -> None:
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {limits.MAX_FILE_BYTES // 10**6:,} MB.")
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {first_line(error)}.") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise _damaged(path, error) from None
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB, unpacked."
        )


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path}: Inspect can't read this log ({first_line(error)}). If it is damaged or half "
        "copied, copy it again; if a newer Inspect wrote it, upgrade inspect-ai."
    )


def _fault(sample: "EvalSample") -> str | None:
    if sample.error:
        return "ended in an error"
    if sample.invalidation:
        return "were invalidated"
    if not any(m.role == "assistant" and m.source != "input" for m in sample.messages):
        return "have no turn by the model"
    return None


def _losses(log: "EvalLog", samples: "list[EvalSample]") -> list[Note]:
    caveats = []
    planned = len(log.eval.dataset.sample_ids or ()) * (log.eval.config.epochs or 1)
    held = f"{len(samples):,} of {max(planned, len(samples)):,} samples"
    if log.status != "success":
        text = f'The eval did not finish (status "{log.status}"). Its log holds {held}.'
        caveats.append(Note("caveat", text))
    elif 0 < len(samples) < planned:
        caveats.append(Note("caveat", f"The log holds only {held}."))
    for fault, count in Counter(filter(None, map(_fault, samples))).items():
        first = next(sample for sample in samples if _fault(sample) == fault)
        cause = f": {first_line(Exception(first.error.message))}" if first.error else ""
        text = f"Leaves out {count:,} of {len(samples):,} samples, which {fault}"
        private = {"sample": f"{first.id}{cause}"}
        caveats.append(Note("left_out", text + " (first, sample {sample}).", private))
    return caveats


def _labels(where: str, log: "EvalLog", sample: "EvalSample", named: Collection[str]) -> Row:
    scores = {name: score.value for name, score in (sample.scores or {}).items()}
    metadata = log.metadata | sample.metadata
    # In a capture-the-flag task, `flag` is the secret and not a monitor's verdict.
    lifted = {k: v for k, v in metadata.items() if field_name(k) != "flag" or k in named}
    fields: dict[str, Any] = lifted | scores | {"id": sample.id, "epoch": sample.epoch}
    fields |= {"scores": scores, "metadata": metadata, "task_args": log.eval.task_args}
    spelled = [
        path
        for name, value in (scores | {k: v for k, v in metadata.items() if k not in scores}).items()
        for path in ([f"{name}.{key}" for key in value] if isinstance(value, dict) else [name])
    ]
    by_name = {field_name(name): value for name, value in fields.items()}
    return Row(where, by_name, spelled=[*spelled, "id", "epoch"])


def _text(where: str, log: "EvalLog", sample: "EvalSample") -> Row:
    reason = sample.output.stop_reason if sample.output.choices else None
    limited = sample.limit is not None and sample.limit.type in _LIMITS
    messages = [
        message.model_dump(mode="json", exclude={"metadata"}) for message in sample.messages
    ]
    ending = "length" if limited else None if sample.limit else reason
    usages = sample.output.usage, sample.model_usage.get(log.eval.model)
    tokens = max((usage.reasoning_tokens or 0 for usage in usages if usage), default=0)
    fields = {
        "messages": messages,
        "stop_reason": ending,
        "reasoning_tokens": tokens,
        "model": log.eval.model,
    }
    return Row(where, {field_name(name): value for name, value in fields.items()})
