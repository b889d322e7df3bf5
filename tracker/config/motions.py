"""`[motion]`, `[modes]` and `[start]`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.models.declarations import MotionModel, component_names
from engine.models.linear import continuous_motion, discrete_motion
from engine.models.motions import MOTIONS
from engine.parameter import Kind, Numbers
from engine.structs import Flags, Matrix, Vector
from tracker.config.catalogue import from_catalogue
from tracker.config.options import Options, magnitude
from tracker.plugins.compiling import own_motion


@dataclass(frozen=True)
class Motion:
    model: MotionModel
    noise: dict[str, Numbers]
    """Densities by parameter, in the order in which the state first uses them."""
    catalogued: bool
    noise_speed: float
    enter_below: float
    std_factors: dict[str, float]
    floor: Matrix
    """These four are as `Model` has them, but that the factors are by sensor, and of standard deviations."""


def build_motion(options: Options, dimensions: int | None) -> Motion:
    name = options.take("model")
    catalogued = name in MOTIONS
    given: dict[str, Any]
    if ":" in name:
        model, density = own_motion(options)
        given = {"noise": density}
    elif name == "linear":
        model, given = _linear(options), {"noise": options.array("noise", (), 1.0)}
    else:
        model, given = _catalogued(options, dimensions or 2)
    noise_speed = options.take("noise_speed", np.inf) if catalogued and "vy" in model.states else np.inf
    is_mode = options.key != "motion"
    enter_below, std_factors = (
        (options.take("enter_below", np.inf), options.take("std_factors", {})) if is_mode else (np.inf, {})
    )
    floor = _floor(options, model) if catalogued and "floor" in options else np.zeros((0, 2))
    options.finish()
    noise = {f"{options.key}.{key}": options.parameter(key, Kind.DENSITY, value) for key, value in given.items()}
    return Motion(model, noise, catalogued, noise_speed, enter_below, std_factors, floor)


def _catalogued(options: Options, axes: int) -> tuple[MotionModel, dict[str, Any]]:
    """The model, and its densities in the order in which the state first uses them."""
    options.take("dimensions", None)
    model = from_catalogue(options, MOTIONS, axes)
    given = {"noise": options.array("noise", ()), **model.densities}
    if axes == 3 and "climb_noise" in options:
        given["climb_noise"] = options.take("climb_noise")
        groups = zip(model.states, model.noise_of_state, strict=True)
        model = replace(
            model, noise_of_state=tuple("climb_noise" if state[-1] == "z" else own for state, own in groups)
        )
    return model, {key: given[key] for key in model.noise_of_state}


def _floor(options: Options, model: MotionModel) -> Matrix:
    if not model.vectors:
        raise options.error("floor", f"does not apply to {options.take('model')}, whose state cannot be reflected")
    axes = count_axes(model.states)
    floor = options.array("floor", (min(len(options.take("floor")), axes), 2))
    if (floor[:, 0] >= floor[:, 1]).any():
        raise options.error("floor", f"expected the lowest and then the highest on each axis, got {floor.tolist()}")
    return floor


def _linear(options: Options) -> MotionModel:
    states = options.names("states")
    shape, continuous = (len(states), len(states)), "drift" in options
    first, second = ("drift", "diffusion") if continuous else ("transition", "covariance")
    matrix, spread = options.array(first, shape), options.covariance(second, shape, may_be_singular=True)
    matrix = options.parameter(first, Kind.REAL, matrix, usual=False, unit=magnitude(matrix))
    spread = options.parameter(second, Kind.COVARIANCE, spread, usual=False)
    if continuous:
        return continuous_motion(states, matrix, spread)
    return discrete_motion(states, matrix, spread, options.take("step", 1.0))


def count_axes(states: tuple[str, ...]) -> int:
    """The position is the leading components named x, y and z, or else the only one."""
    return max(next(axes for axes in (3, 2, 1, 0) if states[:axes] == component_names(axes, "")), int(len(states) == 1))


def build_start(options: Options, motion: Motion, top_speed: float | None) -> tuple[Vector, Matrix, Flags]:
    """The start law's mean and finite covariance, and which components are diffuse."""
    states = motion.model.states
    size, axes = len(states), count_axes(states)
    if motion.catalogued and not any(name in options for name in ("mean", "variance", "covariance")):
        mean, variance = np.zeros(size), np.full(size, np.inf)
        # That of a velocity which is equally likely anywhere up to the top speed.
        usual = {"velocity_variance": top_speed**2 / (axes + 2)} if top_speed else {}
        for index, prior in zip(range(axes, size), motion.model.priors, strict=True):
            mean[index], variance[index] = prior.mean, options.take(prior.key, usual.get(prior.key, prior.variance))
        if "position" in options or "position_variance" in options:
            mean[:axes], variance[:axes] = options.array("position", (axes,)), options.take("position_variance")
        covariance = np.diag(variance)
    else:
        mean = options.array("mean", (size,), 0.0)
        if "covariance" in options:
            covariance = options.covariance("covariance", (size, size), may_be_singular=True)
        elif motion.model.move is None and "mean" not in options:
            covariance = np.diag(options.array("variance", (size,), np.inf))
        else:
            covariance = np.diag(options.array("variance", (size,)))
    options.finish()
    diffuse = np.isinf(np.diag(covariance))
    return mean, np.where(np.isinf(covariance), 0.0, covariance), diffuse
