"""Tells whether a user's function would compile to the same code as before.

numba freezes the globals that a function reads, so the source alone does not say: the file may have read them from
another. What cannot be known to be the same has no fingerprint, and is compiled at each start.
"""

import hashlib
import marshal
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_FIXED_MODULES = {"builtins", "cmath", "math", "numpy"}
"""Their versions are in the cache's own names."""


class _UnknownError(Exception):
    pass


def fingerprint(function: FunctionType, *settings: object) -> str | None:
    try:
        return hashlib.sha256(repr([_of_function(function, {}), settings]).encode()).hexdigest()[:32]
    except _UnknownError:
        return None


def _of_function(function: FunctionType, seen: dict[FunctionType, int]) -> Any:
    if function in seen:
        return {"function": seen[function]}
    seen[function] = len(seen)
    scope, names = function.__globals__, sorted(set(_names(function.__code__)))

    def describe(value: Any) -> Any:
        if isinstance(value, FunctionType) and value.__globals__ is scope:
            return _of_function(value, seen)
        if isinstance(value, tuple):
            return getattr(value, "_fields", None), [describe(each) for each in value]
        return _of_constant(value)

    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    read = {name: describe(scope[name]) for name in names if name in scope}
    # Later versions of marshal's format vary with reference counts.
    return marshal.dumps(function.__code__, 2), describe(function.__defaults__), describe(enclosed), read


def _of_constant(value: Any) -> Any:
    if type(value) in (type(None), bool, int, float, complex, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return type(value).__name__, value.dtype.descr, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, ModuleType):
        module, name = value.__name__, ""
    elif isinstance(value, BuiltinFunctionType | FunctionType | np.ufunc | type(np.sum)):
        module, name = getattr(value, "__module__", None) or "", value.__name__
    else:
        raise _UnknownError
    if module.partition(".")[0] not in _FIXED_MODULES:
        raise _UnknownError
    return [module, name]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names(each)
