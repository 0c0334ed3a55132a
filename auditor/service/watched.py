"""What a watch's path stands for: a run's checkpoints, or its rollout logs.

A file or a glob is a log. A folder is too if the options are a log's, or until it has a checkpoint
if they could be either's. Then only the files directly in it count, so that a Trainer's
`output_dir` is watched for its checkpoints whichever it writes first.
"""

import glob
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from auditor.checkpoints.discovery import has_checkpoints, watch_source
from auditor.core import buckets
from auditor.core.config import AuditConfig, local_path
from auditor.core.errors import InputError, first_line
from auditor.service.requests import Request
from auditor.sources.inspect_logs import is_inspects
from auditor.sources.log_files import LogFiles, find_logs, listed
from auditor.sources.names import TRL_FOLDER, Name, is_trls
from auditor.tables import SUFFIXES, files

_WILDCARD = re.compile(r"[*?\[]")
_OF_A_MODEL = frozenset(
    ("preset", "suites", "items", "samples", "max_tokens", "model", "latent", "pair", "probe")
)


def choose(source: str, of_model: Callable[[], Request], of_log: Request) -> Request:
    """For options that don't say which they are for. `of_model` raises if they can't be a model's.

    Every watch of checkpoints stays one.
    """
    if names_a_log(source):
        return of_log
    folder = watch_source(source)
    if not Path(folder).is_absolute() or has_checkpoints(folder):
        return of_model()
    given = of_log.log.config.keys() if of_log.log else ()
    either = replace(of_log, suites={"": ""})
    is_likely = "imports" in given or bool(find(folder, either).files)
    try:
        request = of_model()
    except InputError:
        if is_likely:
            return of_log
        raise
    if is_likely or _OF_A_MODEL.isdisjoint(given):
        return replace(request, log=of_log.log)
    return request


def rollouts_or_folder(source: str, of_log: Request) -> str:
    """For a single look at TRL's `output_dir`, which can't wait for a first checkpoint."""
    if buckets.is_url(source):
        return source
    completions = local_path(source) / TRL_FOLDER
    given = of_log.log.config.keys() if of_log.log else ()
    if _OF_A_MODEL.isdisjoint(given) and os.path.isdir(completions):  # noqa: PTH112
        has_rollouts = any(map(is_trls, completions.iterdir()))
        if has_rollouts and not has_checkpoints(watch_source(source)):
            return str(completions)
    return source


def names_a_log(source: str) -> bool:
    if buckets.is_url(source):
        return Path(source).name == TRL_FOLDER or files.suffix(Path(source)) in (*SUFFIXES, ".eval")
    if os.path.isdir(path := local_path(source)):  # noqa: PTH112 (never raises)
        return path.name == TRL_FOLDER and not has_checkpoints(str(path.resolve()))
    is_new = path.name == TRL_FOLDER and source.startswith(("/", "./", "../", "~"))
    return is_new or is_glob(source) or files.suffix(path) in (*SUFFIXES, ".eval")


def is_glob(source: str) -> bool:
    """A folder that is yet to be made may have brackets in its name, as in `lr[3e-4]`."""
    path = local_path(source)
    has_suffix = files.suffix(path) in (*SUFFIXES, ".eval")
    is_pattern = bool(_WILDCARD.search(source) if has_suffix else re.search(r"[*?]", source))
    return is_pattern and not os.path.lexists(path)


def source_of(source: str, request: Request | None) -> str:
    """As it is stored. A log's file keeps its own name, which may say its suite and step."""
    if request is None or request.suites:
        return watch_source(source)
    if not source.strip():
        raise InputError("Give the file, folder or glob that the rollouts are logged to.")
    path = local_path(source)
    try:
        if is_glob(source):
            return str(Path(glob.escape(str(Path.cwd()))) / path)
        return str(path.parent.resolve() / path.name if path.is_file() else path.resolve())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Can't watch {source[:200]!r}: {first_line(error)}.") from error


def find(source: str, request: Request) -> LogFiles:
    """The files of a watch's log."""
    admit(source, request)
    imports = request.log.imports().config.imports if request.log else AuditConfig().imports
    is_either, path = bool(request.suites), Path(source)

    def admits(entry: Path) -> bool:
        if is_either and entry != path and entry.parent != path:
            return False
        try:
            admit(str(entry), request)
        except InputError:
            if files.suffix(entry) in (*SUFFIXES, ".eval") or entry.name == TRL_FOLDER:
                raise
            return False
        return True

    return find_logs([path], imports, admits)


def admit(source: str, request: Request) -> None:
    """Refuses a log that a request over HTTP may not name, whether or not it exists."""
    if not request.allowed:
        return
    request.allowed.check_file(source)
    path = local_path(source)
    is_deep = _WILDCARD.search(str(path.parent)) or "**" in path.name
    if is_deep and not os.path.lexists(path):
        raise InputError("Through the API, a glob can only match the names in one folder.")


def are_logs(paths: Collection[Path]) -> bool:
    """By their names, unlike a table of rollouts, which may be what a model is trained on."""
    return any(Name.of(path).step is not None or is_inspects(path) for path in paths)


def describe(source: str, request: Request) -> str:
    """What is being watched, and how to have the other thing watched."""
    if not request.suites:
        return f"Watching {source} for rollout logs."
    if request.log and files_in(source, request):
        return f"Watching {source} for rollout logs, until it has a checkpoint."
    what = "checkpoints or rollout logs" if request.log else "checkpoints"
    return f"Watching {source} for {what}.{_other_logs(source, request)}"


def absence(source: str, request: Request) -> InputError:
    """For a watch that has found nothing to audit."""
    if buckets.is_url(source):
        return InputError(f"{source} has no checkpoint. Rollout logs can be watched only on disk.")
    if not Path(source).is_absolute():
        return InputError(f"{source} has no branch, tag or commit that is named with a step.")
    if not request.suites:
        return find(source, request).absence
    if not Path(source).is_dir():
        return InputError(f"The run folder {source} doesn't exist.")
    with files.readable(Path(source)):
        inside = sorted(Path(source).iterdir())
    what = "no checkpoint, and no rollout log that can be read" if request.log else "no checkpoint"
    found = f"Found {listed(inside)}." if inside else "It is empty."
    return InputError(f"{source} has {what}. {found}{_other_logs(source, request)}")


def _other_logs(source: str, request: Request) -> str:
    if not Path(source).is_absolute():
        return ""
    if (folder := Path(source) / TRL_FOLDER).is_dir():
        return f" To follow its rollouts, watch {folder}."
    if not request.log and are_logs(found := files_in(source, request)):
        return f" To follow its rollouts, watch '{source}/*{found[0].suffix}'."
    return ""


def files_in(source: str, request: Request) -> list[Path]:
    with suppress(InputError):
        return list(find(source, request).files)
    return []
