"""Judges a checkpoint in object storage by the rules for folders, without fetching its weights.

An outline is a temporary folder with every object's name and size, but only the bytes that tell
what a checkpoint is and whether it is whole. Nothing is ever loaded from one.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from auditor.checkpoints import distcp
from auditor.checkpoints.files import loader_files
from auditor.checkpoints.verification import MODEL_WEIGHTS
from auditor.core import buckets
from auditor.core.buckets import Entry
from auditor.core.errors import InputError, first_line

_INDEXES = (*(name for name in MODEL_WEIGHTS if name.endswith(".json")), distcp.INDEX)
_TELLING = ("config.json", "adapter_config.json", *_INDEXES)
_LARGEST_TELLING = 1 << 30
_LONGEST_HEADER = 10**8  # As safetensors has it.
_END_OF_ZIP = 1 << 20


@dataclass(frozen=True)
class Outline:
    url: str
    folder: Path
    entries: Mapping[str, Entry]
    """By their paths below both."""

    def as_url(self, text: str) -> str:
        """A path in the outline, or a message that has some."""
        protocol, _, key = self.url.partition("://")
        return text.replace(str(self.folder).removesuffix(key), f"{protocol}://")

    def files(self, model: Path) -> dict[str, str]:
        """The objects that a loader of `model` reads, by their names in a download."""
        top = f"{self.folder}/"
        paths = {name: path.removeprefix(top) for name, path in loader_files(model).items()}
        return {name: path for name, path in paths.items() if path in self.entries}

    def add_headers(self, model: Path) -> None:
        """A copy that began while the trainer was writing leaves a whole object of half a file."""
        paths = self.files(model).values()
        tensors = [path for path in paths if path.endswith(".safetensors")]
        archives = [path for path in paths if path.endswith(".bin")]
        self.fill([(path, 0, 8) for path in tensors + archives])
        spans = [(p, self.entries[p].size - _END_OF_ZIP, self.entries[p].size) for p in archives]
        for path in tensors:
            with (self.folder / path).open("rb") as stream:
                length = int.from_bytes(stream.read(8), "little")
            if length <= _LONGEST_HEADER:
                spans.append((path, 8, 8 + length))
        self.fill(spans)

    def fill(self, spans: list[tuple[str, int, int]]) -> None:
        buckets.fetch(
            (f"{self.url}/{p}", self.folder / p, max(start, 0), min(end, self.entries[p].size))
            for p, start, end in spans
        )
        # Uploads come in any order, so their times say nothing of what was written last.
        for path in self.entries:
            os.utime(self.folder / path, (0, 0))


@contextmanager
def outline(url: str, entries: Mapping[str, Entry], *also: str) -> Iterator[Outline]:
    """`also` names more files whose content is needed. Errors come out with URLs in them."""
    with tempfile.TemporaryDirectory() as scratch:
        drawn = Outline(url, Path(scratch).resolve() / url.partition("://")[2], entries)
        try:
            drawn.folder.mkdir(parents=True)
            for path, entry in entries.items():
                make_sparse(drawn.folder / path, entry.size)
            drawn.fill([(p, 0, _LARGEST_TELLING) for p in entries if _tells(p, also)])
            yield drawn
        except InputError as error:
            raise type(error)(drawn.as_url(str(error))) from None
        except FileNotFoundError:
            raise
        except OSError as error:
            raise InputError(f"Can't examine {url}: {drawn.as_url(first_line(error))}.") from None


def make_sparse(file: Path, size: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.truncate(size)


def _tells(path: str, also: tuple[str, ...]) -> bool:
    *folders, name = path.split("/")
    is_optimizers = any(distcp.TRAINING_STATE.fullmatch(folder) for folder in folders)
    return name in (*_TELLING, *also) and not (is_optimizers and name == distcp.INDEX)
