"""Arrays on disk, as safetensors, at paths relative to a root that can be moved or shared."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from auditor.core.errors import MissingArtifact, first_line
from auditor.core.records import States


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

    def restore(self, path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Writes a lost file again, all at once, since rows already name it."""
        (self._root / self.save(Path(path).parent.name, arrays)).replace(self._root / path)

    def load(self, path: str) -> dict[str, NDArray[Any]]:
        with self._reading(path), safe_open(self._root / path, framework="numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}

    def exists(self, path: str) -> bool:
        return (self._root / path).exists()

    def files(self, kind: str) -> dict[str, os.stat_result]:
        found = {}
        for file in (self._root / kind).glob("*.safetensors"):
            with suppress(FileNotFoundError):  # Another process may be pruning too.
                found[f"{kind}/{file.name}"] = file.stat()
        return found

    def delete(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)

    def save_states(self, states: Mapping[str, States]) -> str:
        named = ((f"{key}/{n}", a) for key, s in states.items() for n, a in vars(s).items())
        return self.save("states", {name: array for name, array in named if array is not None})

    def load_states(self, path: str, key: str) -> States:
        return self.states({key: path})(key)

    def states(self, paths: Mapping[str, str]) -> Callable[[str], States]:
        """Loads a rollout's states by its key. `paths` has each key's file."""

        @lru_cache(maxsize=1)  # Neighbours share a file, and opening it parses every name in it.
        def opened(path: str) -> tuple[Any, set[str]]:
            file = safe_open(self._root / path, framework="numpy")
            return file, set(file.keys())

        def load(key: str) -> States:
            wanted = {field.name: f"{key}/{field.name}" for field in fields(States)}
            with self._reading(paths[key]):
                file, names = opened(paths[key])
                return States(**{k: file.get_tensor(n) for k, n in wanted.items() if n in names})

        return load

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise MissingArtifact(
                f"{self._root / path} is missing: it was pruned, or left out of a restore."
            ) from error
        except (OSError, SafetensorError) as error:
            raise MissingArtifact(f"Can't read {self._root / path}: {first_line(error)}") from error
