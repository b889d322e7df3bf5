"""A state-space model as the filters see it: numbers, and pointers to its motion and sensors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from engine.jit import kernel, shared
from engine.models.signatures import Convert, Discretise, LaneMap
from engine.numerics.lanes import copy, fill, set_product
from engine.parameter import Kind, Values
from engine.structs import Cube, Flags, Indices, Integers, Matrix, Struct, Vector

Lanes = TypeVar("Lanes", float, Vector)
Slots = Mapping[str, tuple[Kind, Integers]]
"""Where parameters' entries stand in a model's noise."""

TARGET_BIAS, DEVICE_BIAS, DRIFT, DRIFT_SECONDS = range(4)
"""Three variances, and a time constant."""


class Sensor(Struct):
    """Owns the model's values from `first` up to `stop`. The rest is as `SensorModel` declares it."""

    first: int
    stop: int
    at: Vector
    """Its usual place, in metres on three axes."""
    p: Vector
    observe: LaneMap
    convert: Convert | None
    locate: LaneMap | None
    fixes_position: bool


class Model(Struct):
    """The values of all sensors stand in one list; a reading leaves out those that it lacks."""

    size: int
    """Components of the state."""
    axes: int
    """How many leading components of the state are its position."""
    discretise: Discretise
    move: LaneMap | None
    motion_p: Vector
    step: float
    """Seconds, for a motion in discrete time; otherwise 0."""
    noise_speed: float
    """Above this speed the motion's first density grows in proportion to the speed; infinite if it never does."""
    enter_below: float
    """As a mode, the speed from which a target can switch to it."""
    floor: Matrix
    """For each leading axis that has them, the position's lowest and highest."""
    start_mean: Vector
    start_covariance: Matrix
    diffuse: Flags
    """Components about which nothing is known at the start."""
    sensors: tuple[Sensor, ...]
    linear_sensors: bool
    span: int
    """How many leading components the sensors see."""
    period: Vector
    """For each value, 360 for an angle and otherwise 0."""
    latitude: int
    """Where `lat` and then `lon` stand among the values; -1 for a model on a flat frame."""
    correlation: Matrix
    """(value, value), of the noise."""
    correlated: bool
    dof: Vector
    """For each value, the degrees of freedom of its Student's t noise; 0 for Gaussian noise."""
    value_speed: Vector
    """For each value, as `noise_speed` for its standard deviation."""
    value_factor: Vector
    """As a mode, the factor on each value's variance."""
    skew: Vector
    """The noise's scale is 1 + skew times the usual above zero, and 1 - skew times below."""
    lasting: Matrix
    """For each value, the errors that outlast a reading: by TARGET_BIAS, DEVICE_BIAS, DRIFT and DRIFT_SECONDS."""
    drifting: Integers
    """The values whose drifts are the state's last components, inside a Gaussian filter."""
    gated: Flags
    """The values by which a reading can be an outlier."""
    noise: Vector
    """The process noise densities, then the sensors' variances; after these `shared_noises`, what calibrates."""
    shared_noises: int
    noise_of_state: Integers
    noise_of_value: Integers
    """For each component and each value, its entry of `noise`."""
    calibrated: bool
    """Whether there is any bias, or any device with a noise of its own."""
    devices: Vector
    """The `sensor` numbers of the devices that have a calibration of their own."""
    device_noise: Indices
    """(device, value) entries of `noise`, as are the biases. The last row serves every other reading."""
    device_bias: Indices

    @property
    def geodetic(self) -> bool:
        return self.latitude >= 0

    @property
    def plain_noise(self) -> bool:
        """Whether all of it is Gaussian, and the same at any speed."""
        return bool(not self.dof.any() and min(self.noise_speed, *self.value_speed) == np.inf)

    def with_noise(self, noise: Vector) -> "Model":
        return replace(self, noise=np.array(noise, float))

    def overwrite(self, values: Values, slots: Slots) -> None:
        """For learning, on a model that nothing else holds."""
        for name in values.keys() & slots.keys():
            kind, places = slots[name]
            self.noise[places] = values[name] ** kind.power

    def for_learning(self, slots: Slots) -> "Model":
        """A copy whose noise may be overwritten, with biases too."""
        biased = self.calibrated or any(kind is Kind.REAL for kind, _ in slots.values())
        return replace(self, noise=self.noise.copy(), calibrated=biased)

    def transition(self, dt: Vector) -> tuple[Cube, Cube]:
        """F and Q for each step in `dt`, both (state, state, step)."""
        F, Q = np.zeros((2, self.size, self.size, len(dt)))
        self.discretise(dt, self.motion_p, F, Q, len(dt))
        return F, self.noise[self.noise_of_state, None, None] * Q

    def observe(self, states: Matrix) -> Matrix:
        """Noiseless values (value, point) of states (state, point), from the sensors' usual places."""
        count = states.shape[1]
        values = np.zeros((len(self.period), count))
        for sensor in self.sensors:
            at = np.repeat(sensor.at[:, None], count, axis=1)
            sensor.observe(np.ascontiguousarray(states), at, sensor.p, values[sensor.first : sensor.stop], count)
        return values


@shared
def noise_factor(noise_speed: float, east: Lanes, north: Lanes) -> Lanes:
    """√(1 + (speed / noise_speed)²), by which a noise grows at this velocity."""
    return np.sqrt(1 + (east * east + north * north) / noise_speed**2)  # type: ignore[no-any-return]


@shared
def chance_to_enter(enter_below: Lanes, east: Lanes, north: Lanes, variance: float) -> Lanes:
    """That a velocity of this mean, and this variance on each axis, is slow enough for a mode."""
    return np.exp(-(east * east + north * north) / (2 * (enter_below**2 + variance)))  # type: ignore[no-any-return]


@shared
def reflect(position: Lanes, lowest: float, highest: float) -> tuple[Lanes, Lanes]:
    """Where a path ends that bounces between two walls, and the sign by which its velocity has changed."""
    beyond = (position - lowest) / (highest - lowest)
    beyond = beyond - 2 * np.floor(beyond / 2 + 0.5)
    return lowest + np.abs(beyond) * (highest - lowest), np.copysign(1.0, beyond)


@kernel
def scale_with_speed(model: Model, Q: Cube, factors: Vector, n: int) -> None:
    for i in range(model.size):
        for j in range(model.size if model.noise_of_state[i] == 0 else 0):
            set_product(Q[i, j], Q[i, j], factors, n)


@kernel
def place_sensor(usual: Vector, given: Matrix, at: Matrix, n: int) -> None:
    """Fill `at` with each reading's own position for the sensor, or else the usual one.

    `given` has a lane for each of `at`, or one for them all.
    """
    for axis in range(3):
        place, default = at[axis], usual[axis]
        if given.shape[1] == 1:
            fill(place, default if np.isnan(given[axis, 0]) else given[axis, 0], n)
        else:
            copy(place, given[axis], n)
            for lane in range(n):
                place[lane] = default if np.isnan(place[lane]) else place[lane]
