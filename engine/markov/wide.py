"""Arrays of non-negative numbers that cannot underflow: each entry has a 64-bit exponent of its own.

Logarithms would not do. That of 0.5^(10^12) has four digits left after the point, and so would any ratio.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.parameter import Numbers

Integers = NDArray[np.int64]

_EXPONENT_OF_ZERO = -(2**61)
"""Below that of any chance over 10^15 steps, yet two of them can be added."""
_NEGLIGIBLE_BITS = 500
"""Terms this far below the largest are dropped, which keeps slow subnormal floats out of products."""
_TRUSTED = 2.0 ** (80 - _NEGLIGIBLE_BITS)
_TERMS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Wide:
    """mantissa · 2^exponent, with the mantissa 0 or in [0.5, 1)."""

    mantissa: Numbers
    exponent: Integers

    @staticmethod
    def of(values: Numbers, exponent: Integers | int = 0) -> "Wide":
        mantissa, shift = np.frexp(values)
        return Wide(mantissa, np.where(mantissa > 0, shift.astype(np.int64) + exponent, _EXPONENT_OF_ZERO))

    @property
    def positive(self) -> NDArray[np.bool_]:
        return self.mantissa > 0

    def floats(self) -> Numbers:
        return np.asarray(np.ldexp(self.mantissa, self.exponent))

    def log(self) -> Numbers:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.mantissa) + self.exponent * np.log(2))

    def scaled(self, axis: int) -> tuple[Numbers, Integers]:
        """Floats whose largest along this axis is near 1, and the exponents taken out of them."""
        top = self.exponent.max(axis=axis, keepdims=True)
        shift = self.exponent - top
        kept = shift > -_NEGLIGIBLE_BITS
        return np.ldexp(self.mantissa * kept, (shift * kept).astype(np.int32)), top

    @cached_property
    def scaled_rows(self) -> tuple[Numbers, Integers]:
        return self.scaled(-1)

    def normalised(self) -> "Wide":
        """Each row over its sum; a row of zeros stays so."""
        rows, top = self.scaled_rows
        return Wide.of(self.mantissa / rows.sum(axis=-1, keepdims=True).clip(0.5), self.exponent - top)

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.mantissa[index], self.exponent[index])

    def __mul__(self, other: "Wide") -> "Wide":
        return Wide.of(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __matmul__(self, other: "Wide") -> "Wide":
        """By one product of floats; only the entries too small to trust there are summed term by term."""
        (left, row_exponents), (right, column_exponents) = self.scaled_rows, other.scaled(-2)
        product, exponent = left @ right, row_exponents + column_exponents
        doubtful = product < _TRUSTED
        if doubtful.any() and len(entries := np.argwhere(doubtful & (self.mantissa @ other.mantissa > 0))):
            terms = (*product.shape, left.shape[-1])
            rows, columns = self[..., None, :]._spread(terms), other._transposed()[..., None, :, :]._spread(terms)
            for part in np.array_split(entries, 1 + len(entries) * terms[-1] // _TERMS_AT_ONCE):
                at = tuple(part.T)
                values, top = (rows[at] * columns[at]).scaled(-1)
                product[at], exponent[at] = values.sum(axis=-1), top[:, 0]
        return Wide.of(product, exponent)

    def _transposed(self) -> "Wide":
        return Wide(np.ascontiguousarray(self.mantissa.mT), np.ascontiguousarray(self.exponent.mT))

    def _spread(self, shape: tuple[int, ...]) -> "Wide":
        return Wide(np.broadcast_to(self.mantissa, shape), np.broadcast_to(self.exponent, shape))
