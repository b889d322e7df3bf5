"""The likelihood of a Kalman model's noise, given pooled windows."""

from dataclasses import replace

import numpy as np

from engine.filters.gaussian import Gaussian
from engine.lanes import LANES
from engine.learning.kalman_pass import Trace, backward, forward
from engine.model import Model
from engine.readings import VALUES
from engine.structs import Matrix, Vector

_WIDENING = 1e4
_GATE_QUANTILE, _GATE_FACTOR, _GATE_PASSES = 0.75, 100.0, 4
_MOST_OUTLIERS = 0.25


class WindowLikelihood:
    """Windows are independent, and each starts in the middle of a track: anywhere, at almost any speed."""

    def __init__(self, model: Model, windows: list[Matrix]) -> None:
        diffuse = model.diffuse | (np.arange(model.size) < model.axes)
        wide = np.diag(_WIDENING * np.maximum(np.diag(model.start_covariance), 1) * ~diffuse)
        # The copy of the noise is this object's own, and is overwritten for each evaluation.
        self._kalman = Gaussian.create(replace(model.with_noise(model.noise), start_covariance=wide, diffuse=diffuse))
        self._before = np.zeros_like(self._kalman.belief.state)
        by_length = sorted(windows, key=len)
        self._traces = [Trace.create(self._kalman, by_length[i : i + LANES]) for i in range(0, len(windows), LANES)]
        self.outliers = self._remove_outliers()
        self.observations = sum(int(_observed(trace).sum()) for trace in self._traces)

    def expect(self, noise: Vector) -> tuple[float, Matrix]:
        """The E-step: the log-likelihood, and the sums that `kalman_pass` defines."""
        self._kalman.model.noise[:] = noise
        loglik, sums = 0.0, np.zeros((3, len(noise)))
        for trace in self._traces:
            loglik += forward(self._kalman, trace, np.inf, self._before)
            backward(self._kalman, trace, sums)
        return loglik, sums

    def _remove_outliers(self) -> int:
        """Keep one wild fix, or one broken target, from setting the noise of all.

        The gate is some 17 standard deviations of the innovations themselves, not of what the model expects:
        it cuts nothing from Gaussian noise, however wrong the running parameters are.
        """
        gate = np.inf
        for _ in range(_GATE_PASSES):
            for trace in self._traces:
                forward(self._kalman, trace, gate, self._before)
            surprise = np.concatenate([trace.surprise[_observed(trace)] for trace in self._traces])
            surprise = np.nan_to_num(surprise, nan=np.inf, posinf=np.inf)
            typical = float(np.quantile(surprise, _GATE_QUANTILE, method="lower"))
            # Never tighter than the model itself would set it, however still most targets are.
            next_gate = _GATE_FACTOR * max(typical, len(self._kalman.model.period))
            if surprise.max() <= next_gate or next_gate > gate / 2:
                break
            gate = next_gate
        removed = 0
        for trace in self._traces:
            observed, wild = _observed(trace), ~(trace.surprise <= gate)
            wild |= wild.sum(axis=0) > _MOST_OUTLIERS * observed.sum(axis=0)
            trace.readings.swapaxes(1, 2)[wild] = np.nan
            removed += int((wild & observed).sum())
        return removed


def _observed(trace: Trace) -> np.typing.NDArray[np.bool_]:
    return np.asarray(~np.isnan(trace.readings[:, VALUES : VALUES + trace.own_variance.shape[1]]).all(axis=1))
