"""From a config to its model."""

from dataclasses import replace

import numpy as np

from engine.model import Model, Sensor
from engine.models.motions import MOTIONS
from engine.models.sensors import LATITUDE, NEED_VELOCITY
from engine.parameter import Values
from engine.structs import Flags, Matrix, Vector
from tracker.config.chains import build_chain, build_hmm
from tracker.config.motions import Motion, build_motion, build_start, count_axes
from tracker.config.named import NamedModel
from tracker.config.noise import NoiseLayout, lay_out
from tracker.config.options import Build, Options
from tracker.config.scans import build_views
from tracker.config.schema import Config
from tracker.config.sensors import Sensing, build_sensor
from tracker.errors import ConfigError

_BESIDE_A_FIX = "altitude", *NEED_VELOCITY
_FIELDS = "id", "t", "sensor", "at", "std"


def build_model(config: Config, like: NamedModel | None = None) -> NamedModel:
    """It takes the user's compiled functions from `like`, if that has the same model."""
    named = _build(
        config, Build({}, functions=dict(like.functions) if like and like.config.has_model_of(config) else {})
    )
    for value, owner in zip(named.values, named.owners, strict=True):
        if value.name in _FIELDS:
            raise ConfigError(f"sensors.{owner}: a value cannot be named {value.name}, which every observation uses")
    if config.zones and not (named.models and named.model.axes >= 2):
        raise ConfigError("zones: expected a model with a position in 2 or 3 dimensions")
    return named


def revise(named: NamedModel, values: Values) -> NamedModel:
    """The same model with these parameters changed, or added for devices."""
    build = Build({**named.learned, **values}, functions=dict(named.functions))
    return replace(_build(named.config, build), in_logs=named.in_logs)


def _build(config: Config, build: Build) -> NamedModel:
    if config.scans and not config.motion:
        raise ConfigError("scans: expected a [motion], since detections are told apart by where they are")
    return _build_state_space(config, build) if config.motion else build_hmm(config, build)


def _build_state_space(config: Config, build: Build) -> NamedModel:
    assert config.motion
    sections = [Options(build, f"modes.{name}", mode, config.motion) for name, mode in config.modes.items()]
    motions = [
        build_motion(each, config.motion.dimensions) for each in sections or [Options(build, "motion", config.motion)]
    ]
    fullest = max(motions, key=lambda motion: len(motion.model.states))
    states = fullest.model.states
    for motion, name in zip(motions, config.modes, strict=False):
        own = motion.model.states
        if own != states[: len(own) if motion.catalogued else None]:
            raise ConfigError(f"modes.{name}.model: its state, {' '.join(own)}, does not fit with {' '.join(states)}")
        for stray in motion.std_factors.keys() - config.sensors.keys():
            raise ConfigError(
                f"modes.{name}.std_factors: expected sensors among {', '.join(config.sensors)}, got {stray!r}"
            )
        if motion.enter_below < np.inf and not (fullest.catalogued and "vy" in states):
            raise ConfigError(f"modes.{name}.enter_below: needs a mode with a velocity in 2 or 3 dimensions")

    sensors = [
        build_sensor(Options(build, f"sensors.{name}", each), states, each if config.scans else None)
        for name, each in config.sensors.items()
    ]
    start = build_start(
        Options(build, "start", config.start), fullest, config.scans.top_speed if config.scans else None
    )
    layouts = [lay_out(build.parameters, motion, sensors) for motion in motions]
    models = tuple(
        _assemble(motion, states, sensors, layout, *start) for motion, layout in zip(motions, layouts, strict=True)
    )
    _check_frame(config, models[0])
    if config.chain.model_fields_set and not config.modes:
        raise ConfigError("chain: with a motion, it describes the switching between [modes], and there are none")
    chain = build_chain(Options(build, "chain", config.chain), len(models), hidden=False) if config.modes else None
    return NamedModel(
        config=config,
        learned=build.learned,
        parameters=build.parameters,
        functions=build.functions,
        values=tuple(value for sensor in sensors for value in sensor.model.values),
        owners=tuple(name for name, sensor in zip(config.sensors, sensors, strict=True) for _ in sensor.model.values),
        states=states,
        models=models,
        slots=tuple(layout.slots for layout in layouts),
        sensors=tuple(sensor.model for sensor in sensors),
        labels=tuple(config.modes),
        resting=tuple("vx" not in motion.model.states for motion in motions if config.modes),
        chain=chain,
        views=build_views(config, models[0], [sensor.sight for sensor in sensors]) if config.scans else None,
    )


def _assemble(
    motion: Motion,
    states: tuple[str, ...],
    sensors: list[Sensing],
    layout: NoiseLayout,
    mean: Vector,
    covariance: Matrix,
    diffuse: Flags,
) -> Model:
    values = [value for sensor in sensors for value in sensor.model.values]
    owners = [sensor for sensor in sensors for _ in sensor.model.values]
    groups = list(dict.fromkeys(motion.model.noise_of_state))
    # A mode with a shorter state sets the rest to zero.
    noise_of_state = [groups.index(each) for each in motion.model.noise_of_state] + [0] * len(states)
    correlation, pointers, first = np.eye(len(values)), [], 0
    for sensor in sensors:
        kind, stop = sensor.model, first + len(sensor.model.values)
        pointers.append(
            Sensor(first, stop, sensor.at, kind.p, kind.observe, kind.convert, kind.locate, kind.fixes_position)
        )
        if sensor.correlation is not None:
            correlation[first:stop, first:stop] = sensor.correlation
        first = stop
    return Model(
        size=len(states),
        axes=count_axes(states),
        discretise=motion.model.discretise,
        move=motion.model.move,
        motion_p=motion.model.p,
        step=motion.model.step,
        noise_speed=motion.noise_speed,
        enter_below=motion.enter_below,
        floor=motion.floor,
        start_mean=mean,
        start_covariance=covariance,
        diffuse=diffuse,
        sensors=tuple(pointers),
        span=max(count_axes(states), *(sensor.model.span or len(states) for sensor in sensors)),
        linear_sensors=all(sensor.model.linear for sensor in sensors),
        period=np.array([value.period for value in values], float),
        latitude=next((index for index, value in enumerate(values) if value is LATITUDE), -1),
        correlation=correlation,
        # Whether a filter is built for correlation must not change when that is learned.
        correlated=any(sensor.correlation is not None and len(sensor.correlation) > 1 for sensor in sensors),
        dof=np.array([sensor.dof for sensor in owners], float),
        value_speed=np.array([sensor.noise_speed for sensor in owners], float),
        value_factor=np.array([motion.std_factors.get(sensor.name, 1.0) ** 2 for sensor in owners], float),
        skew=np.array([sensor.skew for sensor in owners], float),
        lasting=np.vstack([sensor.lasting for sensor in sensors]),
        drifting=np.zeros(0, np.int64),
        gated=np.array([sensor.gated for sensor in owners]),
        noise=layout.noise,
        shared_noises=layout.shared,
        noise_of_state=np.array(noise_of_state[: len(states)], np.int64),
        noise_of_value=layout.device_noise[-1],
        calibrated=bool(len(layout.devices) or layout.noise[layout.shared :].any()),
        devices=layout.devices,
        device_noise=layout.device_noise,
        device_bias=layout.device_bias,
    )


def _check_frame(config: Config, model: Model) -> None:
    if not model.geodetic:
        return
    kinds = [sensor.model for sensor in config.sensors.values()]
    for name, kind in zip(config.sensors, kinds, strict=True):
        if kind not in ("lat_lon", *_BESIDE_A_FIX):
            raise ConfigError(
                f"sensors.{name}.model: beside lat_lon, expected {' or '.join(_BESIDE_A_FIX)}, got {kind!r}"
            )
    if len(model.floor):
        raise ConfigError("motion.floor: is in metres, and applies only to a model that is not geodetic")
    if kinds.count("lat_lon") > 1:
        raise ConfigError(
            "sensors: expected one lat_lon section; it serves all devices, and a fix may state its own std"
        )
    if any(motion and motion.model == "box" for motion in (config.motion, *config.modes.values())):
        raise ConfigError("motion.model: a box is in an image, and this model is on the Earth")
    if not model.diffuse[:2].all():
        raise ConfigError("start: a geodetic track starts at its first fix; expected no prior for the position")
    if any(
        motion and motion.model and motion.model not in MOTIONS for motion in (config.motion, *config.modes.values())
    ):
        raise ConfigError(f"motion.model: on the Earth, expected one of {', '.join(MOTIONS)}")
