"""From rows of summaries to the contract's posteriors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine import summary
from engine.structs import Matrix, Vector
from tracker.config.build import NamedModel
from tracker.publish.geodetic import GEODETIC_NAMES, to_geodetic


def describe(
    named: NamedModel, horizons: Vector, ids: Sequence[str], versions: Sequence[int], summaries: Matrix
) -> list[dict[str, Any]]:
    """One posterior for each row, with as many predictions as the rows hold."""
    means, covariances, radii = summary.split_estimates(summaries, len(named.states))
    names = named.states
    if named.model.geodetic:
        names = GEODETIC_NAMES[: len(names)]
        means, covariances = to_geodetic(summaries[:, summary.ORIGIN : summary.HEADER], means, covariances)

    def estimates(horizon: int) -> Any:
        named_means = [dict(zip(names, mean, strict=False)) for mean in means[:, horizon].tolist()]
        return named_means, covariances[:, horizon].tolist(), radii[:, horizon].tolist()

    times, logliks = summaries[:, summary.TIME].tolist(), summaries[:, summary.LOGLIK].tolist()
    counts = summaries[:, summary.COUNT].astype(np.int64).tolist()
    posteriors = [
        {
            "id": id,
            "t": t,
            "n": n,
            "status": "tracking",
            "model": version,
            "loglik": loglik,
            "mean": mean,
            "cov": cov,
            "r95": r95,
        }
        for id, t, n, version, loglik, mean, cov, r95 in zip(
            ids, times, counts, versions, logliks, *estimates(0), strict=True
        )
    ]
    ahead = [
        [{"dt": dt, "mean": mean, "cov": cov, "r95": r95} for mean, cov, r95 in zip(*estimates(horizon), strict=True)]
        for horizon, dt in enumerate(horizons[1 : radii.shape[1]].tolist(), 1)
    ]
    for posterior, predictions in zip(posteriors, zip(*ahead, strict=True), strict=False):
        posterior["predictions"] = predictions
    return posteriors
