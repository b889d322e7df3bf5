"""Compiles a user's function of one point into a loop over lanes.

Unlike the engine's own code, it may allocate, and has its indices checked. Where it fails, the
loop gives NaN for that lane alone, and notes the arguments after the parameters in `p`.
"""

from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba import extending, literal_unroll, types
from numba.np.unsafe.ndarray import to_fixed_tuple

from engine.code_cache import StampedCache, cache_folder
from engine.jit import Function
from engine.models.signatures import Emit, LaneMap
from engine.structs import Cube, Matrix, Vector
from tracker.plugins.fingerprint import fingerprint

CONTEXT = 3
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "boundscheck": True}


def fault_size(arguments: int) -> int:
    """A flag, the context, and the point."""
    return 1 + CONTEXT + arguments


def lift(function: FunctionType, parameters: Any, results: int, *, scalar_context: bool) -> LaneMap:
    """`parameters` is the named tuple class that the function takes as `p`."""
    count, stamp = len(parameters._fields), _stamp(function, parameters._fields, results, scalar_context)
    namespace = dict(function.__globals__)
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            namespace[name] = _compile(value, namespace, stamp)
    point = _compile(function, namespace, stamp)

    # Not in the loop itself: on Python 3.13, numba lets the second exception escape from a `try` there.
    def attempt(points: Matrix, context: Matrix, named: Any, out: Matrix, lane: int) -> bool:
        try:
            result = point(points[:, lane], _context(context, lane, scalar_context), named)
            return bool(_store(out, lane, result) != results)
        except Exception:
            return True

    fails = numba.njit(error_model="numpy")(_stamped(attempt, stamp))

    def loop(points: Matrix, context: Matrix, p: Vector, out: Matrix, n: int) -> None:
        named = parameters(*to_fixed_tuple(p, count))
        for lane in range(n):
            failed = fails(points, context, named, out, lane)
            for row in range(results):
                failed |= np.isnan(out[row, lane])
            if failed:
                p[count] = 1.0
                # Assigning to a slice would take numba a third of a second longer at each start.
                for row in range(results):
                    out[row, lane] = np.nan
                for i in range(len(context)):
                    p[count + 1 + i] = context[i, lane]
                for i in range(len(points)):
                    p[count + 1 + CONTEXT + i] = points[i, lane]

    return _compile_loop(loop, LaneMap, function, stamp)


def lift_emission(function: FunctionType, parameters: Any) -> Emit:
    """A reading that lacks all its values is not scored."""
    density = lift(function, parameters, 1, scalar_context=False)

    def loop(values: Matrix, stated: Matrix, at: Matrix, p: Matrix, scratch: Cube, out: Matrix, n: int) -> None:
        for state in range(len(p)):
            density(values, at, p[state], scratch[0, :1], n)
            for lane in range(n):
                observed = False
                for i in range(len(values)):
                    observed |= not np.isnan(values[i, lane])
                out[state, lane] += scratch[0, 0, lane] if observed else 0.0

    return _compile_loop(loop, Emit, function, _stamp(function, parameters._fields))


def _stamp(function: FunctionType, *settings: object) -> str | None:
    return fingerprint(function, Path(__file__).read_bytes(), *settings)


def _stamped(function: Function, stamp: str | None) -> Function:
    """Symbols are named after their functions, and code from the cache would be linked to any other of its name."""
    function.__qualname__ += f"_{stamp}" if stamp else ""
    return function


def _compile_loop(loop: Function, kind: Any, function: FunctionType, stamp: str | None) -> Function:
    name = f"{loop.__qualname__} {Path(function.__code__.co_filename).name} {function.__name__}"
    dispatcher = numba.njit(error_model="numpy")(_stamped(loop, stamp))
    if stamp and cache_folder():
        dispatcher._cache = StampedCache(loop, name, stamp)
    dispatcher.compile(kind.__metadata__[0].signature)
    dispatcher.disable_compile()
    return cast(Function, dispatcher)


def _compile(function: FunctionType, namespace: dict[str, Any], stamp: str | None) -> Callable[..., Any]:
    """A copy that sees the compiled forms of its file's other functions. The original stays plain Python."""
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__)
    copy.__module__ = __name__
    compiled: Callable[..., Any] = numba.njit(**_OPTIONS)(_stamped(copy, stamp))
    return compiled


def _context(context: Matrix, lane: int, scalar: bool) -> Any: ...
def _store(out: Matrix, lane: int, result: Any) -> Any: ...


@extending.overload(_context, prefer_literal=True)
def _compile_context(context, lane, scalar):  # type: ignore[no-untyped-def]
    if scalar.literal_value:
        return lambda context, lane, scalar: context[0, lane]
    return lambda context, lane, scalar: context[:, lane]


@extending.overload(_store, jit_options=_OPTIONS)
def _compile_store(out, lane, result):  # type: ignore[no-untyped-def]
    def number(out, lane, result):  # type: ignore[no-untyped-def]
        out[0, lane] = result
        return 1

    def sequence(out, lane, result):  # type: ignore[no-untyped-def]
        for row in range(len(result)):
            out[row, lane] = result[row]
        return len(result)

    def mixed_tuple(out, lane, result):  # type: ignore[no-untyped-def]
        row = 0
        for each in literal_unroll(result):
            out[row, lane] = each
            row += 1
        return row

    return number if isinstance(result, types.Number) else mixed_tuple if isinstance(result, types.Tuple) else sequence
