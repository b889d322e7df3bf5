"""Branch-free elementary functions, good to 1e-13. The C library's stop a loop from vectorising."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from engine.jit import inline

LOG_TWO_PI = math.log(2 * math.pi)

_LOG_TWO = math.log(2)
_TAN_EIGHTH = math.tan(math.pi / 8)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MANTISSA, _MAGNITUDE = (1 << 52) - 1, (1 << 63) - 1
_EXPONENT_BIAS = 1023
# Between 2^52 and 2^53 floats are the integers, so adding this turns one into the other.
_INTEGER_BASE = 1.5 * 2.0**52
_INTEGER_BASE_BITS = int(np.float64(_INTEGER_BASE).view(np.int64))


def _interpolant(function: Callable[[Any], Any], low: float, high: float) -> tuple[float, ...]:
    return tuple(map(float, Chebyshev.interpolate(function, 9, domain=[low, high]).convert(kind=Polynomial).coef))


def _economised(series: list[float], high: float, terms: int) -> tuple[float, ...]:
    """Fewer terms that are nearly as good from 0 to `high`, and as good at 0."""
    rest = Polynomial(series[1:]).convert(kind=Chebyshev, domain=[0, high]).truncate(terms - 1)
    return series[0], *map(float, rest.convert(kind=Polynomial).coef)


# Coefficients, lowest power first: Taylor series, and Chebyshev interpolants where those converge too slowly.
_ATANH = _economised([2 / (2 * k + 1) for k in range(12)], _TAN_EIGHTH**4, 7)
_SIN = _economised([(-1) ** k / math.factorial(2 * k + 1) for k in range(12)], math.pi**2 / 4, 8)
_COS = _economised([(-1) ** k / math.factorial(2 * k) for k in range(12)], math.pi**2 / 4, 8)
_EXP = _interpolant(np.exp, -_LOG_TWO / 2, _LOG_TWO / 2)
_ATAN = _interpolant(lambda s: np.arctan(np.sqrt(s)) / np.sqrt(s), 0, _TAN_EIGHTH**2)


@inline
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Even and odd powers are summed apart, which halves the chain of dependent operations."""
    last = len(coefficients) - 1
    square, upper, lower = x * x, coefficients[last], coefficients[last - 1]
    for k in range(last - 2, -1, -2):
        upper = upper * square + coefficients[k]
    for k in range(last - 3, -1, -2):
        lower = lower * square + coefficients[k]
    return upper * x + lower if last % 2 else lower * x + upper


@inline
def from_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inline
def to_bits(x: float) -> int:
    return np.float64(x).view(np.int64)  # type: ignore[return-value]


@inline
def in_order(bits: int) -> int:
    """From a float's bits to an integer that sorts as the float does, and back. A maximum of these vectorises."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@inline
def exp(x: float) -> float:
    """For x up to 709; 0 below -708."""
    shifted = x * (1 / _LOG_TWO) + _INTEGER_BASE
    power = from_bits((to_bits(shifted) - _INTEGER_BASE_BITS + _EXPONENT_BIAS) << 52)
    value = power * polynomial(_EXP, x - (shifted - _INTEGER_BASE) * _LOG_TWO)
    return 0.0 if x < -708.0 else value


@inline
def log(x: float) -> float:
    """For positive, finite, normal x."""
    bits = to_bits(x) - _SQRT_HALF_BITS
    exponent = from_bits((bits >> 52) + _INTEGER_BASE_BITS) - _INTEGER_BASE
    mantissa = from_bits((bits & _MANTISSA) + _SQRT_HALF_BITS)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return exponent * _LOG_TWO + s * polynomial(_ATANH, s * s)


@inline
def atan2(y: float, x: float) -> float:
    steep = abs(y) > abs(x)
    small, large = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    upper = small > _TAN_EIGHTH * large
    ratio = (small - large if upper else small) / ((small + large if upper else large) + 1e-300)
    angle = ratio * polynomial(_ATAN, ratio * ratio) + (math.pi / 4 if upper else 0.0)
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@inline
def sin_cos(turns: float) -> tuple[float, float]:
    """Sine and cosine of an angle given in whole turns."""
    half = math.pi * (turns - np.floor(turns + 0.5))
    sine, cosine = half * polynomial(_SIN, half * half), polynomial(_COS, half * half)
    return 2 * sine * cosine, (cosine - sine) * (cosine + sine)
