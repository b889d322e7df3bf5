"""From a section that names FILE.py:FUNCTION to a model like those of the catalogue."""

import math
import warnings
from collections import namedtuple
from dataclasses import dataclass, replace
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, NumbaPerformanceWarning, UnsupportedBytecodeError

from engine.models.declarations import EmissionModel, MotionModel, SensorModel, Value
from engine.models.emissions import by_density
from engine.models.motions import independent_noise
from engine.parameter import Kind
from engine.structs import Matrix, Vector
from tracker.config.options import Options, magnitude
from tracker.plugins.declare import Declaration
from tracker.plugins.lifting import CONTEXT, fault_size, lift, lift_emission
from tracker.plugins.loading import load_function, locate, locate_compile_error

_TRIAL_POINTS = 2.0, 0.5, 300.0, -3.0
"""The next is tried only if one lies outside the function's domain, which is no mistake."""


@dataclass(frozen=True)
class Compiled:
    function: FunctionType
    declaration: Declaration
    parameters: Any
    p: Matrix
    """A row of parameters, and room to note a fault, for each state that the function serves."""
    loop: Any = None

    @property
    def results(self) -> int:
        return 1 if self.declaration.kind == "emission" else len(self.declaration.names)

    def complaint(self, row: Vector) -> tuple[str, bool] | None:
        """What goes wrong in plain Python on the arguments noted in a row of `p`, and whether it would on any."""
        count, code = len(self.parameters._fields), self.function.__code__
        arguments = row[count + 1 :].copy()
        # Compiled, the function is handed the filter's own numbers, which a write would spoil unnoticed.
        arguments.flags.writeable = False
        context, point = np.split(arguments, [CONTEXT])
        where = f"{code.co_filename}:{code.co_firstlineno}"
        try:
            with np.errstate(all="ignore"):
                given = context[0] if self.declaration.kind == "motion" else context
                result = self.function(point, given, self.parameters(*row[:count]))
        except Exception as error:
            outside_domain = isinstance(error, ArithmeticError) or (
                isinstance(error, ValueError) and "math" in str(error)
            )
            located = locate(error, code.co_filename).replace(f"{code.co_filename}: ", f"{where}: ")
            return located + self._advice(error), not outside_domain
        numbers = result if isinstance(result, tuple | list | np.ndarray) else [result]
        if len(numbers) != self.results or not all(isinstance(each, Real) for each in numbers):
            return f"{where}: expected it to return {self.results} number(s), got {result!r:.60}", True
        return (f"{where}: it returned NaN for {point.tolist()}", False) if np.isnan(numbers).any() else None

    def _advice(self, error: Exception) -> str:
        if "read-only" in str(error):
            return "; work on a copy, and do not write to the arguments"
        if isinstance(getattr(error, "obj", None), self.parameters) or "tuple indices" in str(error):
            return f"; the parameters are {', '.join(f'p.{name}' for name in self.parameters._fields) or 'none'}"
        return ""

    def explain_fault(self) -> str | None:
        noted = self.p[self.p[:, len(self.parameters._fields)] != 0]
        return next((complaint[0] for complaint in map(self.complaint, noted) if complaint), None)


def own_sensor(options: Options, size: int) -> tuple[SensorModel, Any]:
    """The model, and the standard deviations that it declares."""
    compiled = _obtain(options, "sensor", (), size)
    declared = compiled.declaration
    values = tuple(
        Value(name, "degrees", period=360) if name in declared.angles else Value(name) for name in declared.names
    )
    if declared.noise is not None and not np.all(np.asarray(declared.noise) > 0):
        raise options.error("model", f"expected its std to be positive, got {declared.noise}")
    return SensorModel(values, compiled.loop, compiled.p[0], uses_at=True), declared.noise


def own_motion(options: Options) -> tuple[MotionModel, Vector]:
    """The model, and each component's noise density."""
    compiled = _obtain(options, "motion", (), None)
    states, noise = compiled.declaration.names, compiled.declaration.noise
    densities = options.array("noise", (len(states),), *([] if noise is None else [noise]))
    if densities.min() < 0:
        raise options.error("model", f"expected its noise not to be negative, got {noise}")
    groups = tuple(f"noise.{name}" for name in states)
    return MotionModel(states, independent_noise, compiled.p[0], groups, compiled.loop), densities


def own_emission(options: Options, count: int) -> EmissionModel:
    compiled = _obtain(options, "emission", (count,), None)
    names = [f"parameters.{name}" for name in compiled.parameters._fields]
    return by_density(compiled.declaration.names, compiled.loop, compiled.p, names)


def _obtain(options: Options, kind: str, shape: tuple[int, ...], arguments: int | None) -> Compiled:
    """The compiled function, with a `p` of its own that holds this build's parameters."""
    options.take("parameters", None)
    known: Compiled | None = options.build.functions.get(options.key)
    if not known:
        known = _prepare(options, kind, math.prod(shape), arguments)
        known = replace(known, loop=_compile(options, known))
    p = known.p.copy()
    for column, name in enumerate(known.parameters._fields):
        value = p[:, column].reshape(shape)
        p[:, column] = options.parameter(f"parameters.{name}", Kind.REAL, value, unit=magnitude(value))
    p[:, len(known.parameters._fields)] = 0
    compiled = options.build.functions[options.key] = replace(known, p=p)
    return compiled


def _prepare(options: Options, kind: str, rows: int, arguments: int | None) -> Compiled:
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
    return compiled


def _compile(options: Options, compiled: Compiled) -> Any:
    kind = compiled.declaration.kind
    try:
        with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
            if kind == "emission":
                return lift_emission(compiled.function, compiled.parameters)
            return lift(compiled.function, compiled.parameters, compiled.results, scalar_context=kind == "motion")
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise options.error("model", locate_compile_error(error, compiled.function)) from None
