"""From rows of summaries to the contract's posteriors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from engine import summary
from engine.structs import Integers, Matrix, Vector
from engine.summary import Layout
from tracker.config.named import NamedModel
from tracker.publish.columns import Columns, Same, Sometimes
from tracker.publish.geodetic import geodetic_names, to_geodetic


class Describer:
    def __init__(self, named: NamedModel, layout: Layout) -> None:
        self._named, self._layout = named, layout
        self.mean_names = geodetic_names(named.states) if named.geodetic else named.states
        self._resting = np.array(named.resting, float) * ("course" in self.mean_names and named.geodetic)
        """The modes in which a target has no course."""

    def posteriors(self, ids: list[str], versions: Integers, horizons: Vector, summaries: Matrix) -> Columns:
        """One for each row. An estimate beyond those of the horizons is the smoothed one."""
        estimates = summaries[:, summary.HEADER :].reshape(len(summaries), -1, self._layout.width)
        columns: Columns = {
            "id": ids,
            "t": estimates[:, 0, summary.TIME],
            "n": summaries[:, summary.COUNT].astype(np.int64),
            "status": Same("tracking"),
            "model": versions,
            "loglik": summaries[:, summary.LOGLIK],
            **self.present(estimates[:, 0]),
        }
        if ahead := tuple(
            self.forecast(dt, estimates[:, index]) for index, dt in enumerate(horizons.tolist()) if index
        ):
            columns["predictions"] = ahead
        if estimates.shape[1] > len(horizons):
            smoothed = self.smoothed(estimates[:, -1])
            columns["smoothed"] = Sometimes(~np.isnan(smoothed["t"]), smoothed)
        return columns

    def present(self, estimates: Matrix) -> Columns:
        layout, columns = self._layout, self._columns(estimates)
        if layout.width > layout.errors:
            columns["mc_error"] = _maps(self._named.states, estimates[:, layout.errors :])
        return columns

    def forecast(self, dt: float, estimates: Matrix) -> Columns:
        columns = {"dt": Same(dt), **self._columns(estimates)}
        columns.pop("ess", None)
        if observations := self._next_observations(estimates[:, self._layout.probs : self._layout.errors]):
            columns["observation"] = observations
        return columns

    def smoothed(self, estimates: Matrix) -> Columns:
        return {"t": estimates[:, summary.TIME], **self._columns(estimates)}

    def arrays(self, estimates: Matrix) -> dict[str, NDArray[np.float64]]:
        """Those of `mean`, `cov`, `r95`, `probs` and `ess` that the model has, each with a row an estimate."""
        named, layout, result = self._named, self._layout, {}
        if size := len(named.states):
            mean = estimates[:, summary.MEAN : layout.cov]
            cov = estimates[:, layout.cov : layout.probs].reshape(-1, size, size)
            origins = estimates[:, summary.ORIGIN : summary.MEAN]
            result["mean"], result["cov"] = (
                to_geodetic(named.states, origins, mean, cov) if named.geodetic else (mean, cov)
            )
            if named.model.axes:
                result["r95"] = estimates[:, summary.RADIUS]
        if named.labels:
            probs = estimates[:, layout.probs : layout.errors]
            result["probs"] = probs @ named.shares if named.config.chain.between else probs
        if layout.width > layout.errors:
            result["ess"] = estimates[:, summary.EFFECTIVE_SIZE]
        return result

    def _columns(self, estimates: Matrix) -> Columns:
        names, arrays = {"mean": self.mean_names, "probs": self._named.shown_labels}, self.arrays(estimates)
        columns: Columns = {key: _maps(names[key], array) if key in names else array for key, array in arrays.items()}
        if self._resting.any() and (stopped := arrays["probs"] @ self._resting > 0.5).any():
            columns["mean"]["course"] = Sometimes(~stopped, columns["mean"]["course"])
        return columns

    def _next_observations(self, probs: Matrix) -> Columns:
        """By value: the mean and variance of an HMM's observation, or the chance of each of its symbols."""
        columns: Columns = {}
        owners = iter(self._named.owners)
        for emission in self._named.emissions:
            for index, value in enumerate(emission.values):
                owner = next(owners)
                name = f"{owner}.{value.name}" if self._named.shares_names else value.name
                if value.symbols:
                    columns[name] = _maps(value.symbols, probs @ np.exp(emission.p))
                elif emission.moments:
                    means, variances = (moment[:, index] for moment in emission.moments)
                    mean = probs @ means
                    variance = (probs * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)
                    columns[name] = _maps(("mean", "variance"), np.column_stack([mean, variance]))
        return columns


def _maps(names: Sequence[str], numbers: Matrix) -> Columns:
    return dict(zip(names, numbers.T, strict=False))
