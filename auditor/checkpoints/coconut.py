"""Recognises the files that Meta's Coconut code saves: one bare state dict for each epoch."""

import os
import re
from pathlib import Path

NAME = re.compile(r"checkpoint_([0-9]+)")
_SUFFIXES = ("", ".pt", ".pth")


def is_file(path: Path) -> bool:
    """By its name alone, which may have been changed. Loading it tells what it holds."""
    return path.suffix in _SUFFIXES and os.path.isfile(path)  # noqa: PTH113 (never raises)


def epoch_of(file: Path) -> int | None:
    """The epochs that were complete when it was saved, so the first file's is 1."""
    found = NAME.fullmatch(file.stem)
    return int(found[1]) if found else None


def resolve(file: Path) -> Path:
    """Keeps a name that has the epoch: in the Hub's cache, it links to a file named by its hash."""
    return file.resolve() if epoch_of(file) is None else file.parent.resolve() / file.name
