"""What a model's sensors report of true states, with each kind of error that the model allows for."""

import numpy as np

from engine.model import DRIFT, DRIFT_SECONDS, noise_factor
from engine.structs import Integers, Matrix, Vector
from tracker.config.named import NamedModel


class Sensors:
    """One device for each section. It keeps the errors that outlast a reading, for each of `count` targets."""

    def __init__(self, named: NamedModel, count: int, rng: np.random.Generator) -> None:
        self._named, self._rng, model = named, rng, named.model
        self._mixing = np.linalg.cholesky(model.correlation)
        self._stds = np.sqrt(model.noise[model.noise_of_value])[:, None]
        self._mode_factors = np.sqrt([each.value_factor for each in named.models]).T
        self._heavy_tailed, self._skewed, self._speed_dependent, self._drifting = (
            np.flatnonzero(marks).tolist()
            for marks in (model.dof, model.skew, np.isfinite(model.value_speed), model.lasting[:, DRIFT])
        )
        self._known_bias, self._has_lasting_errors = model.noise[model.device_bias[-1], None], model.lasting.any()
        shape, spread = (len(model.lasting), count), np.sqrt(model.lasting[:, :DRIFT].sum(axis=1, keepdims=True))
        self._bias, self._drift = spread * (rng.normal(size=shape) if self._has_lasting_errors else 0), np.zeros(shape)
        self.drift(np.full(count, np.inf))

    def drift(self, dt: Vector) -> None:
        lasting = self._named.model.lasting
        for index in self._drifting:
            kept = np.exp(-dt / lasting[index, DRIFT_SECONDS])
            fresh = np.sqrt(lasting[index, DRIFT] * (1 - kept**2)) * self._rng.normal(size=len(dt))
            self._drift[index] = kept * self._drift[index] + fresh

    def observe(self, states: Matrix, modes: Integers) -> Matrix:
        """Values (value, target) of states (component, target). A fix on the Earth is in metres east and north."""
        model = self._named.model
        values = model.observe(states) + self._stds * self._noise(states, modes)
        values += self._known_bias + (self._bias + self._drift) if self._has_lasting_errors else self._known_bias
        for kind, sensor in zip(self._named.sensors, model.sensors, strict=True):
            values[sensor.first : sensor.stop] = kind.report(values[sensor.first : sensor.stop])
        return np.asarray(values)

    def _noise(self, states: Matrix, modes: Integers) -> Matrix:
        """In units of each value's standard deviation."""
        model, rng, count = self._named.model, self._rng, len(modes)
        noise = self._mixing @ rng.standard_normal((len(self._mixing), count))
        for index in self._heavy_tailed:
            noise[index] = rng.standard_t(model.dof[index], count)
        for index in self._skewed:
            skew = model.skew[index]
            noise[index] = abs(noise[index]) * (skew + np.where(rng.random(count) < (1 + skew) / 2, 1, -1))
        for index in self._speed_dependent:
            noise[index] *= noise_factor(model.value_speed[index], *states[model.axes : model.axes + 2])
        return np.asarray(noise * self._mode_factors.take(modes, axis=1))
