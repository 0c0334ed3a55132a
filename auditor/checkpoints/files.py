"""Which of a folder's files a loader reads, and a cheap signature of them.

One of Coconut's files may take the place of a folder, as one that holds only that file.
"""

import fnmatch
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from auditor.checkpoints import coconut, distcp
from auditor.checkpoints.layouts import adapters_below, is_named_adapter, names_in, shard_folders
from auditor.checkpoints.verification import (
    ADAPTER_WEIGHTS,
    MODEL_WEIGHTS,
    PROJECTION,
    read_json,
    shard_names,
)
from auditor.core.errors import InputError
from auditor.core.keys import content_key

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.*", "*.tiktoken", "tekken.json")
TOKENIZER_FILES = (
    *VOCABULARIES,
    *("*.model", "merges.txt", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "chat_template.*"),
)
ORIGINAL_TIMES = ".original-times.json"
"""In a pin whose filesystem rounded the times: each file's own time, and its original's."""

_TEMPLATES = "additional_chat_templates"
_SETTINGS = ("config.json", "generation_config.json", "adapter_config.json")
_ANY_WRITER = ("*processor_config.json", "tokenizer.*", "*.spm", "bpe.codes", "*.py", PROJECTION)
_READ = re.compile("|".join(map(fnmatch.translate, (*_SETTINGS, *TOKENIZER_FILES, *_ANY_WRITER))))


class Stamp(NamedTuple):
    size: int
    modified: int
    """Nanoseconds."""


def loader_files(folder: Path) -> dict[str, str]:
    """The path of each file, by its name in a pin. A shard that is yet to come is included."""
    if coconut.is_file(folder):
        return {folder.name: str(folder)}
    names = names_in(folder)
    files = _own_files(folder, names)
    for adapter in adapters_below(folder, names):
        inner = _own_files(adapter, names_in(adapter))
        files |= {f"{adapter.relative_to(folder)}/{name}": path for name, path in inner.items()}
    for shards in shard_folders(folder, names):
        paths = [index := shards / distcp.INDEX]
        if version := stamp(index):
            with suppress(InputError):
                paths += [shards / name for name in _shards(index, version)]
        files |= {str(path.relative_to(folder)): str(path) for path in paths}
    if "tokenizer_config.json" not in names and is_named_adapter(folder):
        # The Trainer leaves the tokenizer one level up.
        for name, path in _own_files(folder.parent, names_in(folder.parent)).items():
            if name not in _SETTINGS and (_READ.match(name) or name.startswith(_TEMPLATES)):
                files.setdefault(name, path)
    return files


def _own_files(folder: Path, names: frozenset[str]) -> dict[str, str]:
    chosen = [name for name in names if _READ.match(name)]
    for choices in (MODEL_WEIGHTS, ADAPTER_WEIGHTS):
        if entry := next((name for name in choices if name in names), None):
            chosen.append(entry)
            if entry.endswith(".json") and (version := stamp(folder / entry)):
                with suppress(InputError):
                    chosen += _shards(folder / entry, version)
    if _TEMPLATES in names:
        templates = fnmatch.filter(names_in(folder / _TEMPLATES), "*.jinja")
        chosen += [f"{_TEMPLATES}/{name}" for name in templates]
    return {name: f"{folder}/{name}" for name in chosen}


@lru_cache(maxsize=4096)
def _shards(index: Path, version: Stamp) -> list[str]:
    return list(distcp.spans(index.parent)) if index.name == distcp.INDEX else shard_names(index)


def stamp(path: str | Path) -> Stamp | None:
    """None unless a regular file is there."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return Stamp(found.st_size, found.st_mtime_ns) if S_ISREG(found.st_mode) else None


def stamps(folder: Path) -> dict[str, Stamp]:
    found = {name: now for name, path in loader_files(folder).items() if (now := stamp(path))}
    times = (folder.parent if coconut.is_file(folder) else folder) / ORIGINAL_TIMES
    if stamp(times):
        with suppress(InputError, TypeError, ValueError):
            for name, (own, original) in read_json(times).items():
                if name in found and found[name].modified == own:
                    found[name] = Stamp(found[name].size, int(original))
    return found


def signature(folder: Path) -> str:
    """Changes when a file that a loader reads is rewritten. A folder that has gone has one too."""
    return content_key(stamps(folder))
