"""Arrays on disk, as safetensors, at paths relative to a root that can be moved or shared."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from auditor.errors import MissingArtifact, first_line
from auditor.records import States


class Artifacts:
    def __init__(self, root: Path) -> None:
        self._root = root

    def save(self, kind: str, arrays: Mapping[str, NDArray[Any]]) -> str:
        """Writes a new file. It is whole before any row names it, so none is read in part."""
        path = f"{kind}/{uuid4().hex}.safetensors"
        (self._root / kind).mkdir(parents=True, exist_ok=True)
        with (self._root / path).open("wb") as file:
            file.write(save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
            file.flush()
            os.fsync(file.fileno())
        return path

    def load(self, path: str, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """Every array, or those of these names that the file has."""
        try:
            with safe_open(self._root / path, framework="numpy") as file:
                found = file.keys() if names is None else {*names}.intersection(file.keys())
                return {name: file.get_tensor(name) for name in found}
        except (OSError, SafetensorError) as error:
            raise MissingArtifact(f"Can't read {self._root / path}: {first_line(error)}") from error

    def exists(self, path: str) -> bool:
        return (self._root / path).exists()

    def files(self, kind: str) -> dict[str, os.stat_result]:
        found = (self._root / kind).glob("*.safetensors")
        return {f"{kind}/{file.name}": file.stat() for file in found}

    def delete(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)

    def save_states(self, states: Mapping[str, States]) -> str:
        named = ((f"{key}/{n}", a) for key, s in states.items() for n, a in vars(s).items())
        return self.save("states", {name: array for name, array in named if array is not None})

    def load_states(self, path: str, key: str) -> States:
        arrays = self.load(path, (f"{key}/{field.name}" for field in fields(States)))
        return States(**{name.partition("/")[2]: array for name, array in arrays.items()})
