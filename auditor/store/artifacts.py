"""Arrays, as safetensors files, at paths relative to a root that can be moved or shared."""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from auditor.core.errors import MissingArtifact, first_line
from auditor.store.places import Bucket, Folder, Stat


class Artifacts:
    def __init__(self, place: Folder | Bucket) -> None:
        self.place = place

    def save(self, kind: str, arrays: Mapping[str, NDArray[Any]]) -> str:
        """Writes a new file. It is whole before any row names it, so none is read in part."""
        self.restore(path := f"{kind}/{uuid4().hex}.safetensors", arrays)
        return path

    def restore(self, path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Writes a lost file again, all at once, since rows already name it."""
        self.place.write(path, save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))

    def load(self, path: str) -> dict[str, NDArray[Any]]:
        return dict(self.opened(path))

    def opened(self, path: str) -> Mapping[str, NDArray[Any]]:
        """Reads each array when it is asked for. From a bucket, the file is fetched at once."""
        try:
            with self.place.local(path) as file:
                return _Arrays(safe_open(file, framework="numpy"))
        except FileNotFoundError as error:
            raise MissingArtifact(
                f"{self.place.root}/{path} is missing: it was pruned, or left out of a restore."
            ) from error
        except (OSError, SafetensorError) as error:
            cause = first_line(error)
            raise MissingArtifact(f"Can't read {self.place.root}/{path}: {cause}") from error

    def exists(self, path: str) -> bool:
        return self.place.exists(path)

    def files(self, kind: str) -> dict[str, Stat]:
        return self.place.files(kind)

    def delete(self, path: str) -> None:
        self.place.delete(path)


class _Arrays(Mapping[str, NDArray[Any]]):
    def __init__(self, file: Any) -> None:
        self._file, self._names = file, dict.fromkeys(file.keys())

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        array: NDArray[Any] = self._file.get_tensor(name)
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
