"""The kinds of filter, and the one that serves a config's model, or the reason why the one that it names cannot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from engine.filter import Estimator, Filter
from engine.filters.discrete import Discrete, Emission
from engine.filters.kalman.gaussian import Gaussian
from engine.filters.kalman.imm import Imm
from engine.filters.particles.filter import Particles, Sampling
from engine.filters.particles.resampling import Resampling
from engine.model import DRIFT, Model
from tracker.config.guards import build_reckoning
from tracker.config.named import NamedModel
from tracker.config.sensors import place
from tracker.errors import ConfigError

_TOO_DIFFUSE = "start.variance is infinite for more than the position"


class FilterKind(NamedTuple):
    title: str
    """For people. It may hold keys of `[filter]` in braces."""
    obstacles: Callable[[NamedModel], Iterator[str]]
    """Gives the reasons why it cannot serve a model."""
    build: Callable[[NamedModel, bool], Estimator]
    """From a model, and whether its states must serve for smoothing."""
    keys: frozenset[str] = frozenset()
    """Those of `[filter]` that it reads."""
    any_shape: bool = False
    """Whether it can hold a posterior that is nothing like a Gaussian."""


def choose_kind(named: NamedModel) -> str:
    """The config's own choice; failing that, the fastest filter that serves the model well."""
    section = named.config.filter
    if section.kind is not None and section.kind not in KINDS:
        raise ConfigError(f"filter.kind: expected one of {', '.join(KINDS)}, got {section.kind!r}")
    preferred = sorted(KINDS, key=lambda kind: not (named.pinned or KINDS[kind].any_shape))
    obstacles = {kind: next(KINDS[kind].obstacles(named), None) for kind in preferred}
    able = [kind for kind, obstacle in obstacles.items() if not obstacle]
    kind = section.kind or (able or ["ukf" if named.chain else "particle"])[0]
    if obstacles[kind] and not section.kind:
        raise ConfigError(f"no filter can serve this model; {kind} cannot, since {obstacles[kind]}")
    if obstacles[kind]:
        others = f"; expected {' or '.join(able)}" if able else ""
        raise ConfigError(f"filter.kind: {kind} cannot serve this model, since {obstacles[kind]}{others}")
    if strays := section.model_fields_set - {"kind"} - KINDS[kind].keys:
        readers = " or ".join(f'"{name}"' for name, each in KINDS.items() if min(strays) in each.keys)
        raise ConfigError(f"filter.{min(strays)}: applies only with kind = {readers}, and this filter is {kind}")
    return kind


def filter_title(named: NamedModel) -> str:
    title = KINDS[choose_kind(named)].title.format_map(dict(named.config.filter))
    return f"{title} in each mode" if named.config.modes else title


def build_filter(named: NamedModel, *, smoothing: bool) -> Filter:
    config, own = named.config, build_own(named, smoothing=smoothing)
    return Filter.of(own, smoothing=smoothing, blending=bool(config.scans), decomposing=bool(config.zones))


def build_own(named: NamedModel, *, smoothing: bool) -> Estimator:
    return KINDS[choose_kind(named)].build(named, smoothing)


def _hmm_obstacles(named: NamedModel) -> Iterator[str]:
    if named.models:
        yield "it has a motion"


def _build_hmm(named: NamedModel, smoothing: bool) -> Estimator:
    assert named.chain
    emissions, first = [], 0
    for emission, sensor in zip(named.emissions, named.config.sensors.values(), strict=True):
        stop, at = first + len(emission.values), place(sensor.at or [0]) if ":" in sensor.model else np.zeros(0)
        moments = np.array(emission.moments) if emission.moments else np.zeros((2, 0, 0))
        # A count of one or two is no outlier, however low the rate.
        moments[1] += emission.values[0].whole
        emissions.append(
            Emission(first, stop, at, emission.p, emission.emit, np.ascontiguousarray(moments), emission.takes_stated)
        )
        first = stop
    return Discrete.create(named.chain, tuple(emissions), in_logs=named.in_logs)


def _kalman_obstacles(named: NamedModel) -> Iterator[str]:
    for name, sensor in zip(named.config.sensors, named.sensors, strict=False):
        if not sensor.linear:
            yield f"sensors.{name} is not linear"
    if not named.linear:
        yield "its motion is not linear"
    yield from _gaussian_obstacles(named)


def _gaussian_obstacles(named: NamedModel) -> Iterator[str]:
    if not named.models:
        yield "it has no motion"
        return
    model = named.model
    if len(model.floor):
        yield "it has a floor"
    if model.skew.any() or model.lasting[:, :DRIFT].any():
        yield "a sensor has a skew, bias_std or target_bias_std"
    of_a_fix = np.array([each.direct and each.fixes_position for each in named.sensors for _ in each.values])
    if model.lasting[~(of_a_fix & named.linear & named.catalogued), DRIFT].any():
        yield "a drift needs particles, but for that of a fix in a linear model from the catalogue"
    if not named.linear and model.diffuse[model.axes :].any():
        yield _TOO_DIFFUSE
    if not model.linear_sensors:
        yield from _start_obstacles(model, placed=any(each.fixes_position and each.locate for each in named.sensors))


def _build_gaussian(named: NamedModel, smoothing: bool, *, unscented: bool = False) -> Estimator:
    if named.chain:
        return Imm.create(named.models, named.chain, build_reckoning(named), unscented=unscented)
    exact_start = smoothing or not _observes_components_singly(named)
    return Gaussian.create(named.model, unscented=unscented, exact_start=exact_start)


def _observes_components_singly(named: NamedModel) -> bool:
    """Whether only the position is diffuse, and each value sees one component through independent Gaussian noise."""
    direct = all(sensor.direct for sensor in named.sensors)
    return direct and named.plain_kalman and named.catalogued and not named.model.diffuse[named.model.axes :].any()


def _particle_obstacles(named: NamedModel) -> Iterator[str]:
    if not named.models:
        yield "it has no motion"
        return
    model = named.model
    if named.chain:
        yield "it has modes"
    if model.geodetic and model.axes == 3:
        yield "it is geodetic with a height"
    if np.isfinite(model.value_speed).any():
        yield "a sensor has a noise_speed"
    if model.diffuse[model.axes :].any():
        yield _TOO_DIFFUSE
    anywhere_on_floor = 0 < len(model.floor) == model.axes
    yield from _start_obstacles(model, placed=anywhere_on_floor or any(each.locate for each in named.sensors))


def _build_particles(named: NamedModel, smoothing: bool) -> Estimator:
    section = named.config.filter
    sampling = Sampling(
        count=section.particles,
        seed=section.seed,
        scheme=Resampling[section.resampling.upper()],
        resample_below=section.resample_below,
        guided=section.proposal == "guided",
        regularised=section.regularise,
        devices=section.devices,
    )
    return Particles.create(named.model, sampling, smoothing=smoothing)


def _start_obstacles(model: Model, *, placed: bool) -> Iterator[str]:
    """For a filter that must start from a place. `placed` is whether something can give it one."""
    if model.diffuse.any() and not (placed and model.diffuse[: model.axes].all()):
        yield "no reading tells it where to start; set start.position and start.position_variance"


KINDS = {
    "hmm": FilterKind("an HMM", _hmm_obstacles, _build_hmm),
    "kalman": FilterKind("a Kalman filter", _kalman_obstacles, _build_gaussian),
    "ukf": FilterKind("a UKF", _gaussian_obstacles, partial(_build_gaussian, unscented=True)),
    "ekf": FilterKind("an EKF", _gaussian_obstacles, _build_gaussian),
    "particle": FilterKind(
        "{particles:,} particles",
        _particle_obstacles,
        _build_particles,
        keys=frozenset({"particles", "seed", "proposal", "resampling", "resample_below", "regularise", "devices"}),
        any_shape=True,
    ),
}
"""The fastest first, and of two that are about as fast, the more accurate."""
