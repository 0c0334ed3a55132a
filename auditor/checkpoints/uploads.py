"""Decides whether a checkpoint in object storage has all arrived, and what a loader needs of it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from auditor.checkpoints import distcp, layouts, trainer
from auditor.checkpoints.contents import adapter_of, whole_weights
from auditor.checkpoints.outlines import Outline, outline
from auditor.checkpoints.readiness import QUIET_SECONDS, TRACKER, examine
from auditor.checkpoints.sighting import Sighting
from auditor.core import buckets
from auditor.core.buckets import Entry
from auditor.core.errors import InputError, Unreachable
from auditor.core.keys import content_key

_WEIGHTS = (".safetensors", ".bin", distcp.SUFFIX)
_WEIGHT_INDEXES = (".index.json", distcp.INDEX)
_MINUTES = f"{QUIET_SECONDS // 60} minutes"
_UNEVEN = "uneven-"
"""Begins the signature of shards that came far apart, and so may be of two saves."""


@dataclass(frozen=True)
class Part:
    url: str
    size: int
    spans: list[tuple[int, int]]
    """The bytes that a loader reads."""


@dataclass(frozen=True)
class Upload:
    signature: str
    parts: dict[str, Part]
    """By their names in a download."""


def find(url: str, weights: bool = True) -> Upload:
    """One checkpoint, once it is whole. Without `weights`, only its config and tokenizer."""
    top = _checkpoint_around(url)
    entries, inner = buckets.entries(top), url.removeprefix(top).lstrip("/")
    if not any(f"/{path}".startswith(f"/{inner}/" if inner else "/") for path in entries):
        raise InputError(f'Model "{url}" not found: there is no folder of objects at that URL.')
    try:
        with outline(top, entries) as drawn:
            files = drawn.files(model := drawn.folder / inner)
            if weights:
                _require_whole(drawn, model)
            else:
                files = {n: p for n, p in files.items() if not n.endswith(_WEIGHTS)}
                files = {n: p for n, p in files.items() if not n.endswith(_WEIGHT_INDEXES)}
            return Upload(_signature(drawn, files), _parts(drawn, files))
    except FileNotFoundError:
        raise Unreachable(f"{url} is still changing.") from None


def sightings(run: str, known: Collection[tuple[int, str]]) -> list[Sighting]:
    """A poll lists the run once, and reads only in the checkpoints that have changed."""
    entries = buckets.entries(run)
    folders: dict[str, dict[str, Entry]] = defaultdict(dict)
    for path, entry in entries.items():
        name, slash, _ = path.partition("/")
        if slash and layouts.step_in(name) is not None:
            folders[name][path] = entry
    if not folders and entries.keys() & {*layouts.MODEL_FILES, distcp.INDEX} - {"config.json"}:
        raise InputError(
            f"{run} holds a single model. Audit it with `auditor run`, or watch the folder that "
            "checkpoints are saved to."
        )
    named = {name for name in folders if layouts.TRAINER_NAME.fullmatch(name)}
    traces = any(f"{name}/{trace}" in entries for name in named for trace in trainer.TRACES)
    audited = {step for step, _ in known}
    found: dict[int, Sighting] = {}
    sharded: dict[int, Sighting] = {}
    for name in sorted(folders, key=layouts.precedence):
        own, step = folders[name], layouts.step_in(name) or 0
        is_verls = bool(layouts.VERL_NAME.fullmatch(name))
        # It changes with every step, and would have all the others read again.
        tracker = {TRACKER: entries[TRACKER]} if TRACKER in entries and is_verls else {}
        read = own if step in audited else own | tracker
        try:
            look = _look(run, name, frozenset(read.items()), traces and name in named)
        except FileNotFoundError:
            changing = f"{run}/{name} is still changing."
            look = Sighting(step, f"{run}/{name}", content_key(own), changing), False
        seen, is_sharded = look
        if seen is None:
            continue
        is_new = (step, seen.signature) not in known
        doubt = seen.fault or (is_verls and not tracker and f"{run} has no {TRACKER} yet.")
        if is_new and doubt and _is_recent(entry.modified for entry in own.values()):
            seen = replace(seen, fault=None, waiting=f"It may still be uploading. {doubt}")
        elif is_new and not seen.waiting and _may_be_mixed(seen.uploaded, step in audited):
            seen = replace(seen, waiting=_mixed(seen.source))
        (sharded if is_sharded else found).setdefault(step, seen)
    return [seen for _, seen in sorted((sharded | found).items())]


def leftovers(seen: Sighting, signature: str, submitted: float) -> str | None:
    """Why it must wait, if only some shards are newer than an audit of the same folder.

    If that audit's own shards may have been of two saves, the new ones may complete them.
    """
    is_new = {uploaded >= int(submitted) for uploaded in seen.uploaded}  # S3 gives whole seconds.
    if len(is_new) < 2 or signature.startswith(_UNEVEN):
        return None
    return (
        f"{seen.source} may have shards of two saves: only some have been uploaded again since it "
        "was submitted. It can be audited once all have."
    )


@lru_cache(maxsize=4096)
def _look(
    run: str, name: str, entries: frozenset[tuple[str, Entry]], by_trainer: bool
) -> tuple[Sighting | None, bool]:
    """With whether its weights are `.distcp` files."""
    with outline(run, dict(entries), TRACKER, trainer.STATE, "training_args.bin") as drawn:
        names = layouts.names_in(top := drawn.folder / name)
        is_sharded = not layouts.is_checkpoint(top, names)
        if is_sharded and not layouts.is_distributed(top):
            return None, False
        drawn.add_headers(model := layouts.model_in(top, names))
        seen = examine(layouts.step_in(name) or 0, top, names, by_trainer, ())
        files = drawn.files(model)
        own = replace(
            seen,
            source=drawn.as_url(seen.source),
            signature=_signature(drawn, files),
            waiting=seen.waiting and drawn.as_url(seen.waiting),
            fault=seen.fault and drawn.as_url(seen.fault),
            unmarked=True,
            uploaded=_times(drawn, files),
        )
        return own, is_sharded


def _checkpoint_around(url: str) -> str:
    """A model's folder may depend on others in its checkpoint, as for its tokenizer."""
    protocol, _, key = url.partition("://")
    top = Path(key)
    while len(top.parts) > 1 and top.name in layouts.VERL_PARTS:
        top = top.parent
    if not layouts.VERL_NAME.fullmatch(top.name):
        top = Path(key)
        if layouts.step_in(top.name) is None and layouts.step_in(top.parent.name) is not None:
            top = top.parent
    return f"{protocol}://{top}"


def _require_whole(drawn: Outline, model: Path) -> None:
    drawn.add_headers(model)
    whole_weights(model)
    # In a folder, the weights would be compared with the adapters' base.
    if adapter_of(model) is None and (adapters := layouts.every_adapter(model)):
        raise InputError(
            f"The weights in {model} may be only the base of its adapters. Give an adapter's "
            f"folder, such as {adapters[-1]}, or copy the weights to a folder of their own."
        )
    if _may_be_mixed(_times(drawn, drawn.files(model)), was_audited=False):
        raise InputError(_mixed(str(model)))


def _signature(drawn: Outline, files: Mapping[str, str]) -> str:
    chosen = {name: drawn.entries[path] for name, path in files.items()}
    key = content_key({name: (one.size, one.version) for name, one in chosen.items()})
    return _UNEVEN + key[len(_UNEVEN) :] if _is_uneven(_times(drawn, files)) else key


def _times(drawn: Outline, files: Mapping[str, str]) -> tuple[float, ...]:
    return tuple(sorted(drawn.entries[p].modified for p in files.values() if p.endswith(_WEIGHTS)))


def _may_be_mixed(times: tuple[float, ...], was_audited: bool) -> bool:
    """A step that is saved again has shards of the same names and sizes, and each is whole."""
    return len(times) > 1 and (was_audited or _is_uneven(times)) and _is_recent(times)


def _is_uneven(times: tuple[float, ...]) -> bool:
    return any(later - earlier > QUIET_SECONDS for earlier, later in pairwise(times))


def _is_recent(times: Iterable[float]) -> bool:
    return max(times) > time.time() - QUIET_SECONDS


def _mixed(source: str) -> str:
    return (
        f"{source} is being overwritten, and may have shards of two saves. It can be audited once "
        f"none has changed for {_MINUTES}."
    )


def _parts(drawn: Outline, files: Mapping[str, str]) -> dict[str, Part]:
    parts, shards = {}, {}
    for index in (Path(path) for path in files.values() if Path(path).name == distcp.INDEX):
        found = distcp.spans(drawn.folder / index.parent)
        shards = {str(index.parent / name): _joined(spans) for name, spans in found.items()}
    for name, path in files.items():
        size = drawn.entries[path].size
        parts[name] = Part(f"{drawn.url}/{path}", size, shards.get(path, [(0, size)]))
    return parts


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each span costs a request."""
    joined = spans[:1]
    for start, end in spans[1:]:
        if start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
