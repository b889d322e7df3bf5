"""The filter that serves a config's model, or the reason why the one that it names cannot."""

import numpy as np

from engine.filter import Filter
from engine.filters.discrete import Discrete, Emission
from engine.filters.gaussian import Gaussian
from engine.filters.imm import Imm
from engine.filters.particle import Particles, Sampling
from engine.filters.weights import Resampling
from engine.model import DRIFT
from engine.models.motions import MOTIONS
from engine.structs import Struct
from tracker.config.guards import build_reckoning
from tracker.config.named import NamedModel
from tracker.config.sensors import place
from tracker.errors import ConfigError


def choose_kind(named: NamedModel) -> str:
    """The config's own choice; failing that, the fastest filter that serves the model well."""
    config = named.config
    curved = ("ukf", "ekf", "particle") if named.pinned else ("particle", "ukf", "ekf")
    obstacles = {kind: _obstacle(kind, named) for kind in ("hmm", "kalman", *curved)}
    able = [kind for kind, obstacle in obstacles.items() if not obstacle]
    kind = config.filter.kind or (able or ["ukf" if named.chain else "particle"])[0]
    if obstacles[kind]:
        others = f"; expected {' or '.join(able)}" if able else ""
        raise ConfigError(f"filter.kind: {kind} cannot serve this model, since {obstacles[kind]}{others}")
    if kind != "particle" and (strays := config.filter.model_fields_set - {"kind"}):
        raise ConfigError(f'filter.{min(strays)}: applies only with kind = "particle", and this filter is {kind}')
    return kind


def _obstacle(kind: str, named: NamedModel) -> str | None:
    if (kind == "hmm") != (not named.models):
        return "it has a motion" if named.models else "it has no motion"
    if kind == "hmm":
        return None
    config, model, sections = named.config, named.model, list(dict.fromkeys(named.owners))
    curved = [name for name, sensor in zip(sections, named.sensors, strict=True) if not sensor.linear]
    if kind == "kalman" and not named.linear:
        return f"sensors.{curved[0]} is not linear" if curved else "its motion is not linear"
    if kind == "particle" and named.chain:
        return "it has modes"
    if kind == "particle" and model.geodetic and model.axes == 3:
        return "it is geodetic with a height"
    if kind == "particle" and np.isfinite(model.value_speed).any():
        return "a sensor has a noise_speed"
    if kind != "particle" and len(model.floor):
        return "it has a floor"
    if kind != "particle" and (model.skew.any() or model.lasting[:, :DRIFT].any()):
        return "a sensor has a skew, bias_std or target_bias_std"
    drifting = {
        config.sensors[owner].model for owner, drift in zip(named.owners, model.lasting[:, DRIFT], strict=True) if drift
    }
    if kind != "particle" and drifting and not (drifting <= {"lat_lon", "position"} and _is_kinematic(named)):
        return "a drift needs particles, but for that of a fix in a linear model from the catalogue"
    if (kind == "particle" or not named.linear) and model.diffuse[model.axes :].any():
        return "start.variance is infinite for more than the position"
    if (kind == "particle" or curved) and model.diffuse.any():
        starts = any(sensor.locate if kind == "particle" else sensor.fixes_position for sensor in named.sensors)
        starts |= kind == "particle" and 0 < len(model.floor) == model.axes
        if not (starts and model.diffuse[: model.axes].all()):
            return "no reading tells it where to start, and [start] gives no prior for the position"
    return None


def _is_kinematic(named: NamedModel) -> bool:
    motions = named.config.motion, *named.config.modes.values()
    return named.linear and all(each and each.model in (None, *MOTIONS) for each in motions)


def build_filter(named: NamedModel, *, smoothing: bool) -> Filter:
    config, own = named.config, build_own(named, smoothing=smoothing)
    return Filter.of(own, smoothing=smoothing, blending=bool(config.scans), decomposing=bool(config.zones))


def build_own(named: NamedModel, *, smoothing: bool) -> Struct:
    config, models = named.config, named.models
    kind, section = choose_kind(named), config.filter
    if kind == "particle":
        scheme, guided = Resampling[section.resampling.upper()], section.proposal == "guided"
        sampling = Sampling(
            section.particles, section.seed, scheme, section.resample_below, guided, section.regularise, section.devices
        )
        return Particles.create(models[0], sampling, smoothing=smoothing)
    if not named.chain:
        exact_start = smoothing or not _observes_components_singly(named)
        return Gaussian.create(models[0], unscented=kind == "ukf", exact_start=exact_start)
    if models:
        return Imm.create(models, named.chain, build_reckoning(named), unscented=kind == "ukf")
    emissions, first = [], 0
    for emission, sensor in zip(named.emissions, config.sensors.values(), strict=True):
        stop, at = first + len(emission.values), place(sensor.at or [0]) if ":" in sensor.model else np.zeros(0)
        moments = np.array(emission.moments) if emission.moments else np.zeros((2, 0, 0))
        # A count of one or two is no outlier, however low the rate.
        moments[1] += emission.values[0].whole
        emissions.append(Emission(first, stop, at, emission.p, emission.emit, np.ascontiguousarray(moments)))
        first = stop
    return Discrete.create(named.chain, tuple(emissions), in_logs=named.in_logs)


def _observes_components_singly(named: NamedModel) -> bool:
    """Whether only the position is diffuse, and each value sees one component through independent Gaussian noise."""
    config, direct = named.config, ("position", "lat_lon", "altitude", "velocity", "speed_course")
    return (
        all(sensor.model in direct for sensor in config.sensors.values())
        and named.plain_kalman
        and bool(config.motion and config.motion.model != "linear")
        and not named.model.diffuse[named.model.axes :].any()
    )
