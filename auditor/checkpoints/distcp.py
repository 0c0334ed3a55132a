"""Reads the index of a `torch.distributed.checkpoint`, without torch and without running it.

The index is a pickle, which torch's own reader would run. It says where each piece of each tensor
lies, so the model's pieces can be checked, hashed and fetched apart from the optimizer's.
"""

import hashlib
import math
import pickle
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from auditor.checkpoints.permissions import denial, require_readable
from auditor.checkpoints.verification import ADVICE, LARGE_FILE
from auditor.core.cache import Cache
from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key

INDEX = ".metadata"
SUFFIX = ".distcp"
TRAINING_STATE = re.compile(
    r"(^|[./])(optim(izers?)?(_\w+)?|(lr_)?schedulers?|dataloader|train_state|rng_state|ema"
    r"|exp_avg(_sq)?|momentum_buffer)($|[./])"
)
"""The names of tensors, and of folders, that are saved beside a model and are no part of it."""

_FILE = re.compile(r"\w[\w.-]{0,254}")


@dataclass(frozen=True, order=True)
class Piece:
    """One rank's block of a tensor, and the bytes that hold it."""

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    file: str
    start: int
    end: int
    transforms: tuple[str, ...]


@dataclass(frozen=True)
class Sharded:
    dtype: str
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]


def tensors(folder: Path) -> dict[str, Sharded]:
    """The model's, by the names under which they were saved."""
    index = folder / INDEX
    try:
        found = index.stat()
        return _parse(index, found.st_size, found.st_ctime_ns)
    except FileNotFoundError:
        raise InputError(f"{folder} has no {INDEX}, which is written last. {ADVICE}") from None
    except PermissionError:
        raise denial(index) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{index} is not a whole index of a PyTorch checkpoint ({first_line(error)}). {ADVICE}"
        ) from error


def spans(folder: Path) -> dict[str, list[tuple[int, int]]]:
    """For each file that holds some of the model, the start and end of those bytes, in order."""
    found = defaultdict(list)
    for tensor in tensors(folder).values():
        for piece in tensor.pieces:
            found[piece.file].append((piece.start, piece.end))
    return {file: sorted(own) for file, own in sorted(found.items())}


def complete_shards(folder: Path) -> list[Path]:
    """The files that hold the model, once each is known to be whole."""
    wanted = spans(folder)
    for name, own in wanted.items():
        require_readable([file := folder / name])
        if not file.is_file():
            raise InputError(f"The weights are incomplete: {file} is missing. {ADVICE}")
        if file.stat().st_size < max(end for _, end in own):
            raise InputError(f"The weights are incomplete: {file} is cut short. {ADVICE}")
    return [folder / name for name in wanted]


def fingerprint(folder: Path, cache: Cache) -> str:
    """Of the model alone, so that it is the same whether or not the optimizer was fetched."""
    complete_shards(folder)
    wanted = spans(folder)
    with ThreadPoolExecutor() as threads:
        files = (folder / name for name in wanted)
        digests = list(threads.map(partial(_digest, cache=cache), files, wanted.values()))
    return content_key(digests, repr(sorted(tensors(folder).items())))


def _digest(file: Path, wanted: list[tuple[int, int]], cache: Cache) -> str:
    stat = file.stat()
    key = content_key("spans", str(file.resolve()), stat.st_size, stat.st_ctime_ns, wanted)
    if known := cache.get([key]):
        return known[key].hex()
    hashed = hashlib.sha256()
    with file.open("rb") as stream:
        for start, end in wanted:
            stream.seek(start)
            for place in range(start, end, LARGE_FILE):
                hashed.update(stream.read(min(LARGE_FILE, end - place)))
    if stat.st_size >= LARGE_FILE:
        cache.put({key: hashed.digest()})
    return hashed.hexdigest()


class _Record:
    """Takes the place of any class or function that a pickle names, and only keeps its input."""

    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> "_Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Inert(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module == "collections":
            return type(name, (dict,), {"__init__": lambda *_: None})
        return type(name, (_Record,), {})


@lru_cache(maxsize=2)
def _parse(index: Path, size: int, changed: int) -> dict[str, Sharded]:
    with index.open("rb") as stream:
        saved = _Inert(stream).load().state
    places = {
        (key.state["fqn"], _size(key.state["offset"])): place.state
        for key, place in saved["storage_data"].items()
        if key.state.get("offset") is not None
    }
    return {
        name: _tensor(name, entry.state, places)
        for name, entry in saved["state_dict_metadata"].items()
        if type(entry).__name__ == "TensorStorageMetadata" and not TRAINING_STATE.search(name)
    }


def _tensor(name: str, entry: dict[str, Any], places: dict[Any, dict[str, Any]]) -> Sharded:
    pieces = set()
    for chunk in entry["chunks"]:
        offsets, sizes = _size(chunk.state["offsets"]), _size(chunk.state["sizes"])
        if math.prod(sizes):  # With more ranks than rows, some hold nothing.
            place = places[name, offsets]
            file, start, length = place["relative_path"], place["offset"], place["length"]
            if not _FILE.fullmatch(file) or min(start, length) < 0:
                raise ValueError(f"it lists {file[:200]!r}, which is not a file in its folder")
            transforms = tuple(map(str, place.get("transform_descriptors") or ()))
            pieces.add(Piece(offsets, sizes, file, int(start), int(start + length), transforms))
    shape = _size(entry["size"])
    # Torch would leave the rest of the tensor as whatever was in memory.
    if sum(math.prod(piece.sizes) for piece in pieces) != math.prod(shape):
        raise ValueError(f"its pieces don't make up {name[:200]!r}")
    properties = entry["properties"].state
    dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
    return Sharded(dtype.__name__, shape, tuple(sorted(pieces)))


def _size(saved: Any) -> tuple[int, ...]:
    return tuple(map(int, saved.args[0] if isinstance(saved, _Record) else saved))
