"""From a section that names FILE.py:FUNCTION to a model like those of the catalogue."""

import warnings
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
from numba.core.errors import NumbaError, NumbaPerformanceWarning, UnsupportedBytecodeError

from engine.models.declarations import EmissionModel, MotionModel, SensorModel, Value
from engine.models.motions import independent_noise
from engine.structs import Matrix, Vector
from tracker.config.options import Options
from tracker.plugins.declare import Declaration
from tracker.plugins.lifting import CONTEXT, fault_size, lift, lift_emission
from tracker.plugins.loading import load_function, locate, locate_compile_error

Loop = TypeVar("Loop")

_TRIAL_POINTS = 2.0, 0.5, 300.0, -3.0
"""The next is tried only if one lies outside the function's domain, which is no mistake."""


@dataclass(frozen=True)
class Compiled:
    function: FunctionType
    declaration: Declaration
    parameters: Any
    p: Matrix
    """A row of parameters, and room to note a fault, for each state that the function serves."""

    @property
    def results(self) -> int:
        return 1 if self.declaration.kind == "emission" else len(self.declaration.names)

    def complaint(self, row: Vector) -> tuple[str, bool] | None:
        """What goes wrong in plain Python on the arguments noted in a row of `p`, and whether it would on any."""
        count, code = len(self.parameters._fields), self.function.__code__
        context, point = np.split(row[count + 1 :].copy(), [CONTEXT])
        where = f"{code.co_filename}:{code.co_firstlineno}"
        try:
            with np.errstate(all="ignore"):
                given = context[0] if self.declaration.kind == "motion" else context
                result = self.function(point, given, self.parameters(*row[:count]))
        except Exception as error:
            outside_domain = isinstance(error, ArithmeticError) or (
                isinstance(error, ValueError) and "math" in str(error)
            )
            return locate(error, code.co_filename).replace(f"{code.co_filename}: ", f"{where}: "), not outside_domain
        numbers = result if isinstance(result, tuple | list | np.ndarray) else [result]
        if len(numbers) != self.results or not all(isinstance(each, Real) for each in numbers):
            return f"{where}: expected it to return {self.results} number(s), got {result!r:.60}", True
        return (f"{where}: it returned NaN for {point.tolist()}", False) if np.isnan(numbers).any() else None

    def explain_fault(self) -> str | None:
        noted = self.p[self.p[:, len(self.parameters._fields)] != 0]
        return next((complaint[0] for complaint in map(self.complaint, noted) if complaint), None)


def own_sensor(options: Options, size: int, functions: list[Compiled]) -> tuple[SensorModel, Any]:
    """The model, and the standard deviations that it declares."""
    compiled = _prepare(options, "sensor", 1, size, functions)
    declared = compiled.declaration
    values = tuple(
        Value(name, "degrees", period=360) if name in declared.angles else Value(name) for name in declared.names
    )
    observe = _compile(options, compiled, partial(lift, results=compiled.results, scalar_context=False))
    if declared.noise is not None and not np.all(np.asarray(declared.noise) > 0):
        raise options.error("model", f"expected its std to be positive, got {declared.noise}")
    return SensorModel(values, observe, compiled.p[0], uses_at=True), declared.noise


def own_motion(options: Options, functions: list[Compiled]) -> tuple[MotionModel, Vector]:
    """The model, and each component's noise density."""
    compiled = _prepare(options, "motion", 1, None, functions)
    states, noise = compiled.declaration.names, compiled.declaration.noise
    move = _compile(options, compiled, partial(lift, results=compiled.results, scalar_context=True))
    densities = options.array("noise", (len(states),), *([] if noise is None else [noise]))
    if densities.min() < 0:
        raise options.error("model", f"expected its noise not to be negative, got {noise}")
    return MotionModel(
        states, independent_noise, compiled.p[0], tuple(f"noise.{name}" for name in states), move
    ), densities


def own_emission(options: Options, count: int, functions: list[Compiled]) -> EmissionModel:
    compiled = _prepare(options, "emission", count, None, functions)
    return EmissionModel(
        tuple(map(Value, compiled.declaration.names)), _compile(options, compiled, lift_emission), compiled.p
    )


def _prepare(options: Options, kind: str, rows: int, arguments: int | None, functions: list[Compiled]) -> Compiled:
    """Load the function, and try it once in plain Python, whose errors are the clearest."""
    function, declaration = load_function(f"{options.key}.model", options.take("model"), kind)
    given, declared = options.take("parameters", {}), declaration.parameters
    for name in given.keys() - declared.keys():
        raise options.error(f"parameters.{name}", f"{function.__name__} declares only: {', '.join(declared) or 'none'}")
    p = np.ones((rows, len(declared) + fault_size(arguments or len(declaration.names))))
    p[:, len(declared)] = 0
    for column, (name, value) in enumerate({**declared, **given}.items()):
        if np.shape(value) not in ((), (rows,)):
            raise options.error(f"parameters.{name}", f"expected one number{f' or {rows}' * (rows > 1)}, got {value}")
        p[:, column] = value
    try:
        compiled = Compiled(function, declaration, namedtuple("Parameters", declared), p)
    except ValueError as error:
        raise options.error("model", f"a parameter of {function.__name__} is misnamed: {error}") from None
    for trial in _TRIAL_POINTS:
        p[:, len(declared) + 1 + CONTEXT :] = trial
        if not (complaint := compiled.complaint(p[0])):
            break
        if complaint[1]:
            raise options.error("model", complaint[0])
    functions.append(compiled)
    return compiled


def _compile(options: Options, compiled: Compiled, lifting: Callable[[FunctionType, Any], Loop]) -> Loop:
    try:
        with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
            return lifting(compiled.function, compiled.parameters)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise options.error("model", locate_compile_error(error, compiled.function)) from None
