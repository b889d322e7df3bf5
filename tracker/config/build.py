"""From a config to its model."""

import numpy as np

from engine.model import Model, Sensor
from engine.models.motions import MOTIONS
from engine.models.sensors import LATITUDE, NEED_VELOCITY
from engine.structs import Flags, Matrix, Vector
from tracker.config.chains import build_chain, build_hmm
from tracker.config.motions import Motion, build_motion, build_start, count_axes
from tracker.config.named import NamedModel
from tracker.config.options import Options
from tracker.config.schema import Config
from tracker.config.sensors import Sensing, build_sensor
from tracker.errors import ConfigError
from tracker.plugins.compiling import Compiled

_FIELDS = "id", "t", "sensor", "at", "std"


def build_model(config: Config) -> NamedModel:
    named = _build_state_space(config) if config.motion else build_hmm(config)
    for value, owner in zip(named.values, named.owners, strict=True):
        if value.name in _FIELDS:
            raise ConfigError(f"sensors.{owner}: a value cannot be named {value.name}, which every observation uses")
    return named


def _build_state_space(config: Config) -> NamedModel:
    assert config.motion
    functions: list[Compiled] = []
    sections = [Options(f"modes.{name}", mode, config.motion) for name, mode in config.modes.items()]
    motions = [
        build_motion(each, config.motion.dimensions, functions)
        for each in sections or [Options("motion", config.motion)]
    ]
    fullest = max(motions, key=lambda motion: len(motion.model.states))
    states = fullest.model.states
    for motion, name in zip(motions, config.modes, strict=False):
        own = motion.model.states
        if own != states[: len(own) if motion.catalogued else None]:
            raise ConfigError(f"modes.{name}.model: its state, {' '.join(own)}, does not fit with {' '.join(states)}")

    sensors = [
        build_sensor(Options(f"sensors.{name}", each), states, functions) for name, each in config.sensors.items()
    ]
    start = build_start(Options("start", config.start), fullest)
    models = tuple(_assemble(motion, states, sensors, *start) for motion in motions)
    _check_frame(config, models[0])
    configured = {key: value for motion in motions for key, value in motion.noise.items()}
    configured |= {key: std for sensor in sensors for key, std in sensor.noise}
    chain, options = None, Options("chain", config.chain)
    if config.modes:
        chain, switching = build_chain(options, len(models))
        configured |= switching
    elif config.chain.model_fields_set:
        raise ConfigError("chain: with a motion, it describes the switching between [modes], and there are none")
    return NamedModel(
        values=tuple(value for sensor in sensors for value in sensor.model.values),
        owners=tuple(name for name, sensor in zip(config.sensors, sensors, strict=True) for _ in sensor.model.values),
        configured=configured,
        functions=tuple(functions),
        states=states,
        models=models,
        sensors=tuple(sensor.model for sensor in sensors),
        labels=tuple(config.modes),
        chain=chain,
    )


def _assemble(
    motion: Motion, states: tuple[str, ...], sensors: list[Sensing], mean: Vector, covariance: Matrix, diffuse: Flags
) -> Model:
    values = [value for sensor in sensors for value in sensor.model.values]
    stds = [each for sensor in sensors for each in sensor.noise]
    noise = motion.noise | {key: std**2 for key, std in stds}
    groups = list(dict.fromkeys(motion.model.noise_of_state))
    # A mode with a shorter state sets the rest to zero.
    noise_of_state = [groups.index(each) for each in motion.model.noise_of_state] + [0] * len(states)
    correlation, pointers, first = np.eye(len(values)), [], 0
    for sensor in sensors:
        kind, stop = sensor.model, first + len(sensor.model.values)
        pointers.append(
            Sensor(first, stop, sensor.at, kind.p, kind.observe, kind.convert, kind.locate, kind.fixes_position)
        )
        correlation[first:stop, first:stop], first = sensor.correlation, stop
    return Model(
        size=len(states),
        axes=count_axes(states),
        discretise=motion.model.discretise,
        move=motion.model.move,
        motion_p=motion.model.p,
        step=motion.model.step,
        start_mean=mean,
        start_covariance=covariance,
        diffuse=diffuse,
        sensors=tuple(pointers),
        linear_sensors=all(sensor.model.linear for sensor in sensors),
        period=np.array([value.period for value in values], float),
        latitude=next((index for index, value in enumerate(values) if value is LATITUDE), -1),
        correlation=correlation,
        correlated=bool(np.tril(correlation, -1).any()),
        dof=np.array([sensor.dof for sensor in sensors for _ in sensor.model.values], float),
        noise=np.array(list(noise.values()), float),
        noise_of_state=np.array(noise_of_state[: len(states)], np.int64),
        noise_of_value=np.array([list(noise).index(key) for key, _ in stds], np.int64),
    )


def _check_frame(config: Config, model: Model) -> None:
    if not model.geodetic:
        return
    kinds = [sensor.model for sensor in config.sensors.values()]
    for name, kind in zip(config.sensors, kinds, strict=True):
        if kind not in ("lat_lon", *NEED_VELOCITY):
            raise ConfigError(
                f"sensors.{name}.model: beside lat_lon, expected {' or '.join(NEED_VELOCITY)}, got {kind!r}"
            )
    if kinds.count("lat_lon") > 1:
        raise ConfigError(
            "sensors: expected one lat_lon section; it serves all devices, and a fix may state its own std"
        )
    if not model.diffuse[:2].all():
        raise ConfigError("start: a geodetic track starts at its first fix; expected no prior for the position")
    if any(
        motion and motion.model and motion.model not in MOTIONS for motion in (config.motion, *config.modes.values())
    ):
        raise ConfigError(f"motion.model: on the Earth, expected one of {', '.join(MOTIONS)}")
