"""Vectors in 16 bits a value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from auditor.core.records import Floats

_TOP = 15
"""A vector is scaled so that its largest value is just under 2 to this power."""


@dataclass(frozen=True)
class Halves:
    """Each vector has its own power of two, as a few of a model's activations overflow float16.

    bfloat16 has the range too, but an eighth of the precision.
    """

    values: NDArray[np.float16]
    """[..., width]"""
    exponents: NDArray[np.int16]
    """[..., 1]"""

    @classmethod
    def of(cls, vectors: Floats) -> "Halves":
        exponents = np.frexp(np.abs(vectors).max(axis=-1, keepdims=True))[1] - _TOP
        return cls(np.ldexp(vectors, -exponents).astype(np.float16), exponents.astype(np.int16))

    @classmethod
    def zeros(cls, *shape: int) -> "Halves":
        return cls(np.zeros(shape, np.float16), np.zeros((*shape[:-1], 1), np.int16))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, index: Any) -> "Halves":
        """By any axis but the last."""
        return Halves(self.values[index], self.exponents[index])

    def __setitem__(self, index: Any, other: "Halves") -> None:
        self.values[index], self.exponents[index] = other.values, other.exponents

    def floats(self) -> Floats:
        vectors = self.values.astype(np.float32)
        vectors *= np.exp2(self.exponents, dtype=np.float32)
        return vectors
