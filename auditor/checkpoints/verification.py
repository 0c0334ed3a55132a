"""Checks that a folder's weights are all there, and hashes them."""

import hashlib
import json
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from auditor.checkpoints.permissions import denial, require_readable
from auditor.core.cache import Cache
from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key

# In the order in which transformers and PEFT prefer them.
MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
PROJECTION = "projection.safetensors"
ADVICE = "If it is still being saved or copied, wait for that to finish."
LARGE_FILE = 1 << 24


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path.parent} has no {path.name}. {ADVICE}") from None
    except PermissionError:
        raise denial(path) from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Can't read {path}: {first_line(error)}. {ADVICE}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return content


def complete_weights(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """The weight files that a loader would read, once each is known to be whole."""
    if (folder / "checkpoint-is-incomplete.txt").exists():
        raise InputError(f"{folder} is marked incomplete by its trainer. {ADVICE}")
    entry = next((folder / name for name in names if (folder / name).exists()), None)
    if entry is None:
        raise InputError(f"{folder} has no weights: looked for {', '.join(names)}. {ADVICE}")
    files = [entry]
    if entry.suffix == ".json":
        files = [folder / name for name in shard_names(entry)]
    for file in files:
        check_whole(file)
    return files


def shard_names(index: Path) -> list[str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{index} lists no weight files.")
    names = sorted(set(map(str, shards.values())))
    for name in names:
        # Judged by name, since every file in the Hub's cache is a link to outside its folder.
        outside = Path(name).is_absolute() or ".." in Path(name).parts
        if outside or not name.isprintable() or not 0 < len(name.encode()) <= 255:
            raise InputError(f"{index} lists {name[:200]!r}, which is not a file in its folder.")
    return names


def lacks_values(file: Path) -> bool:
    """Whether a safetensors file has only placeholders for some weights, or no tensors at all."""
    if file.suffix != ".safetensors":
        return False
    try:
        with safe_open(file, framework="numpy") as tensors:
            names = tensors.keys()
            weights = (name for name in names if name.endswith("weight"))
            return not names or any(tensors.get_slice(n).get_shape() == [0] for n in weights)
    except SafetensorError as error:
        raise InputError(f"Can't read {file}: {first_line(error)}. {ADVICE}") from error


def check_whole(file: Path) -> None:
    require_readable([file])
    if not file.is_file():
        raise InputError(f"The weights are incomplete: {file} is missing. {ADVICE}")
    if file.suffix == ".safetensors":
        try:
            # Opening checks the file's length against its header.
            with safe_open(file, framework="numpy"):
                return
        except SafetensorError as error:
            cause = first_line(error)
    else:
        # torch.save writes a ZIP, whose directory comes last. Older pickles fail when loaded.
        with file.open("rb") as stream:
            if stream.read(1) == b"\x80" or zipfile.is_zipfile(stream):
                return
        cause = "the archive has no end"
    raise InputError(f"The weights are incomplete or damaged: {file} ({cause}). {ADVICE}")


def fingerprint(folder: Path, files: Iterable[Path], cache: Cache) -> str:
    """A hash of the files' names and content, the same wherever the folder is."""
    named = {str(file.relative_to(folder)): file for file in files}
    with ThreadPoolExecutor() as threads:  # Hashing releases the GIL, and shards are gigabytes.
        digests = threads.map(partial(digest, cache=cache), named.values())
        return content_key(dict(zip(named, digests, strict=True)))


def digest(file: Path, cache: Cache) -> str:
    stat = file.stat()
    key = content_key("digest", str(file.resolve()), stat.st_size, stat.st_ctime_ns)
    if known := cache.get([key]):
        return known[key].hex()
    with file.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256").digest()
    # A small file can be rewritten within one tick of the clock, and costs nothing to hash.
    if stat.st_size >= LARGE_FILE:
        cache.put({key: hashed})
    return hashed.hex()
