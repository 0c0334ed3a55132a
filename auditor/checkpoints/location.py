"""Turns what a user calls a model into verified local folders with a content fingerprint."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from auditor.checkpoints import coconut, distcp, downloads, hub, uploads
from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.contents import (
    ADAPTER_CONFIG,
    adapter_of,
    holds_base,
    named_base,
    shards_of,
    whole_weights,
)
from auditor.checkpoints.files import TOKENIZER_FILES, VOCABULARIES, loader_files, signature
from auditor.checkpoints.layouts import is_named_adapter, names_in
from auditor.checkpoints.permissions import require_readable
from auditor.checkpoints.verification import (
    ADAPTER_WEIGHTS,
    MODEL_WEIGHTS,
    PROJECTION,
    check_whole,
    complete_weights,
    digest,
    fingerprint,
    read_json,
)
from auditor.core import buckets
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, local_path
from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    source: str
    """What finds these files again: an absolute path, a URL, or a Hub id with its commit."""
    folder: Path
    """For an adapter, it may be a subfolder of the source."""
    fingerprint: str
    projection: Path | None = None


@dataclass(frozen=True)
class Checkpoint:
    model: Snapshot
    adapter: Snapshot | None
    """What `model` is the base of: an adapter, or else a Coconut file or `.distcp` shards.

    Those two hold every weight, and `model` then stands only for a config.
    """
    tokenizer: Snapshot
    is_coconut_file: bool = False
    is_distributed: bool = False

    @property
    def source(self) -> str:
        return (self.adapter or self.model).source

    @property
    def generation(self) -> dict[str, Any]:
        """Its generation_config.json. An adapter's own comes before its base model's."""
        files = (
            part.folder / "generation_config.json" for part in (self.adapter, self.model) if part
        )
        return next((read_json(file) for file in files if file.exists()), {})

    @property
    def fingerprint(self) -> str:
        parts = (self.model, self.adapter, self.tokenizer)
        return content_key([part.fingerprint for part in parts if part])

    @property
    def epoch(self) -> int | None:
        """From a Coconut file's name, counting from 1. It is no part of the fingerprint."""
        return coconut.epoch_of(Path(self.source)) if self.is_coconut_file else None

    @property
    def projection(self) -> Path | None:
        """An adapter's own comes before its base model's."""
        return (self.adapter and self.adapter.projection) or self.model.projection


def find_checkpoint(
    source: str, config: ModelConfig, cache: Cache, allowed: Allowed | None = None
) -> Checkpoint:
    """`allowed` limits the base model and the tokenizer, but not `source`, which may be a pin."""
    code = config.trust_remote_code
    settings = ("config.json", "generation_config.json") + (("*.py",) if code else ())
    if not buckets.is_url(source) and coconut.is_file(local_path(source)):
        file = _whole_file(source)
        advice = f"{file} holds only weights, so set model.base to the model it was trained from"
        if not config.base:
            raise InputError(f"{advice}, such as openai-community/gpt2.")
        place = _locate_base(config.base, f"{advice}.", cache, allowed, weights=False, code=code)
        model = _architecture(*place, settings, cache)
        weights = Snapshot(str(file), file.parent, digest(file, cache))
        tokenizer = _tokenizer([place], config, cache, allowed)
        return Checkpoint(model, weights, tokenizer, is_coconut_file=True)

    source, folder = locate(source, cache, code=code)
    adapter, places = None, [(source, folder)]
    if inner := adapter_of(folder):
        files = [inner / ADAPTER_CONFIG, *complete_weights(inner, ADAPTER_WEIGHTS)]
        adapter = _snapshot(source, folder, inner, files, cache)
        if inner != folder:
            places.insert(0, (source, inner))
        elif is_named_adapter(folder) and Path(source).is_absolute():
            places.append((str(folder.parent), folder.parent))
        if named := config.base or _base_of(inner, folder, cache, allowed):
            advice = "The adapter needs its base model; set model.base."
            source, folder = _locate_base(named, advice, cache, allowed, weights=True, code=code)
            places.append((source, folder))
    elif shards := shards_of(folder):
        weights = Snapshot(source, shards, distcp.fingerprint(shards, cache))
        advice = f"{source} holds only weights, so set model.base to the model it was trained from."
        if config.base:
            base = _locate_base(config.base, advice, cache, allowed, weights=False, code=code)
            places.append(base)
        elif "config.json" not in names_in(folder):
            raise InputError(advice)
        model = _architecture(*places[-1], settings, cache)
        tokenizer = _tokenizer(places, config, cache, allowed)
        return Checkpoint(model, weights, tokenizer, is_distributed=True)

    read_json(folder / "config.json")
    files = complete_weights(folder, MODEL_WEIGHTS) + _matching(folder, settings)
    model = _snapshot(source, folder, folder, files, cache)
    return Checkpoint(model, adapter, _tokenizer(places, config, cache, allowed))


def find_tokenizer(config: ModelConfig, cache: Cache) -> Checkpoint:
    """`model.tokenizer`, standing for a model whose weights are elsewhere."""
    code = config.trust_remote_code
    source, folder = locate(str(config.tokenizer), cache, weights=False, code=code)
    if not _matching(folder, (*VOCABULARIES, "tokenizer_config.json")):
        raise InputError(f"model.tokenizer is {source}, which has no tokenizer.")
    own = Snapshot(source, folder, fingerprint(folder, _matching(folder, TOKENIZER_FILES), cache))
    return Checkpoint(own, None, own)


def find_pair(source: str, cache: Cache) -> Snapshot:
    """A sender and receiver: the arguments of their class, and its weights."""
    source, folder = locate(source, cache)
    read_json(folder / "config.json")
    files = [folder / "config.json", *complete_weights(folder, MODEL_WEIGHTS[:1])]
    return Snapshot(source, folder, fingerprint(folder, files, cache))


def _architecture(source: str, folder: Path, settings: tuple[str, ...], cache: Cache) -> Snapshot:
    read_json(folder / "config.json")
    return Snapshot(source, folder, fingerprint(folder, _matching(folder, settings), cache))


def _snapshot(source: str, top: Path, folder: Path, files: list[Path], cache: Cache) -> Snapshot:
    weights, read = fingerprint(folder, files, cache), loader_files(top)
    if not (found := read.get(str(folder.relative_to(top) / PROJECTION), read.get(PROJECTION))):
        return Snapshot(source, folder, weights)
    check_whole(projection := Path(found))
    return Snapshot(source, folder, content_key(weights, digest(projection, cache)), projection)


def _tokenizer(
    places: list[tuple[str, Path]], config: ModelConfig, cache: Cache, allowed: Allowed | None
) -> Snapshot:
    """From the first of the places that has one. The last holds the model's config."""
    settings = places[-1][1] / "config.json"
    if config.tokenizer:
        if allowed:
            allowed.check(config.tokenizer)
        places = [locate(config.tokenizer, cache, weights=False, code=config.trust_remote_code)]
    for source, folder in places:
        if _matching(folder, (*VOCABULARIES, "tokenizer_config.json")):
            files = _matching(folder, TOKENIZER_FILES)
            return Snapshot(source, folder, fingerprint(folder, files, cache))
    advice = "Set model.tokenizer to a folder or Hub id with one."
    if "model_type" not in read_json(settings):
        advice = "If it is a pair of agents, pass a config that sets pair.agents."
    raise InputError(f"{places[0][0]} has no tokenizer. {advice}")


def check_source(source: str) -> str:
    """A path or URL whose weights are whole, or what may be a Hub id. No weights are fetched."""
    if buckets.is_url(source):
        uploads.find(url := buckets.checked(source))
        return url
    path = local_path(source)
    if coconut.is_file(path):
        return str(_whole_file(source))
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        whole_weights(path.resolve())
        return str(path.resolve())
    repository = source.partition("@")[0]
    if os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{source} is a file. Give the folder that holds the model.")
    if not hub.is_repository(repository):
        require_readable([path])
    is_local = "/" in repository and os.path.isdir(path.parent)  # noqa: PTH112
    if is_local or not hub.is_repository(repository) or not source.isprintable():
        raise InputError(f'Model "{source}" not found: there is no such folder.')
    return source


def signature_of(source: str) -> str | None:
    """Of what `check_source` gave. A Hub id has none."""
    if buckets.is_url(source):
        return uploads.find(source).signature
    return signature(Path(source)) if Path(source).is_absolute() else None


def find_encoder(source: str, cache: Cache) -> Snapshot:
    """A sentence-transformers model."""
    if buckets.is_url(source):
        raise InputError("text.encoder must be a folder or a Hub id, and not a URL.")
    try:
        source, folder = locate(source, cache)
    except InputError as error:
        raise type(error)(
            f"The text monitor needs its encoder; set text.encoder to another, or to null for "
            f"n-grams and cues alone. {error}"
        ) from None
    # Only what is loaded: the folder may also hold the same model in other formats.
    weights = "*.safetensors" if any(folder.glob("*.safetensors")) else "*.bin"
    files = _matching(folder, ("*.json", "vocab.txt", weights, "[0-9]*_*/*.*"))
    return Snapshot(source, folder, fingerprint(folder, files, cache))


def locate(
    source: str, cache: Cache, *, weights: bool = True, code: bool = False
) -> tuple[str, Path]:
    if buckets.is_url(source):
        return (url := buckets.checked(source)), downloads.fetch(url, cache, weights)
    path = local_path(source)
    require_readable([path])
    if path.is_dir():
        require_readable(loader_files(path.resolve()).values())
        return str(path.resolve()), path.resolve()
    if path.exists():
        raise InputError(f"{source} is a file. Give the folder that holds the model.")
    folder = hub.download(source, weights=weights, code=code)
    return f"{source.partition('@')[0]}@{folder.name}", folder


def _locate_base(
    base: str, advice: str, cache: Cache, allowed: Allowed | None, *, weights: bool, code: bool
) -> tuple[str, Path]:
    try:
        if allowed:
            allowed.check(base)
        return locate(base, cache, weights=weights, code=code)
    except InputError as error:
        raise type(error)(f"{advice} {error}") from None


def _whole_file(source: str) -> Path:
    file = coconut.resolve(local_path(source))
    try:
        check_whole(file)
    except OSError as error:
        raise InputError(f"Can't read {file}: {first_line(error)}.") from error
    return file


def _base_of(adapter: Path, folder: Path, cache: Cache, allowed: Allowed | None) -> str | None:
    """None if it is the weights in `folder`, above the adapter."""
    named = named_base(adapter)
    if holds_base(folder, adapter):
        if named and not _has_same_weights(named, folder, cache, allowed):
            raise InputError(
                f"{folder} holds full weights, and in {adapter.relative_to(folder)}/ an adapter "
                f"for {named[:200]!r}. The weights may have that adapter merged in already. Set "
                "model.base to the model that it was trained from, which may be this folder, or "
                "move the adapter out to audit the weights alone."
            )
        if not named:
            message = "Applying %s to the weights above it. If it is merged into them, move it out."
            log.warning(message, adapter)
        return None
    if not named:
        is_above = not names_in(adapter.parent).isdisjoint(MODEL_WEIGHTS)
        instead = f", or audit {adapter.parent}, which has full weights" if is_above else ""
        raise InputError(
            f"{adapter / ADAPTER_CONFIG} names no base model. Set model.base{instead}."
        )
    return named


def _has_same_weights(named: str, folder: Path, cache: Cache, allowed: Allowed | None) -> bool:
    """Only a folder is compared: a Hub model would be downloaded for nothing else."""
    own = complete_weights(folder, MODEL_WEIGHTS)
    try:
        if allowed:
            allowed.check(named)
        theirs = complete_weights(other := local_path(named), MODEL_WEIGHTS)
    except (InputError, OSError, ValueError):
        return False
    return fingerprint(other, theirs, cache) == fingerprint(folder, own, cache)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})
