"""How long a filter's start matters: what the theory promises, and what two filters run side by side show."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from engine.filters.discrete import Discrete, log_likelihoods
from engine.learning.cleaning import forgetting, forgetting_time
from engine.learning.pool import Pool
from engine.markov.ergodicity import forgetting_bound, measured_forgetting, observed_forgetting_bound
from engine.numerics.ladder import ticks_at
from engine.readings import TIME
from engine.structs import Vector
from tracker.config.named import NamedModel
from tracker.learning.likelihoods import Likelihood
from tracker.learning.mixing import coefficients
from tracker.learning.screening import find_burn_in

FORGOTTEN = 0.05
_LONGEST, _PROBES, _MOST_FLOATS = 200, 32, 2e7


@dataclass(frozen=True)
class Forgetting:
    """The curves have an entry for each number of observations since the start, from 1."""

    chain: dict[str, Any] | None
    measured: list[float]
    bound: list[float] | None
    """For an HMM whose chain gives one, as is the sharper bound from the observations."""
    observed_bound: list[float] | None
    lag: int | None
    """After which the start no longer matters; None if that was not seen."""
    burn_in: int | None


def measure_forgetting(named: NamedModel, pool: Pool | None) -> Forgetting:
    if pool is None:
        return Forgetting(coefficients(named).get("chain"), [], None, None, None, None)
    chain = coefficients(named, pool.usual_step).get("chain")
    likelihood, of_windows, bound, observed = Likelihood(named), Likelihood(named, mid_track=True), None, None
    if isinstance(hmm := likelihood.filter().own, Discrete):
        assert chain
        measured, observed = _of_chain(hmm, pool)
        if chain["atar_zeitouni"]:
            bound = forgetting_bound(chain["atar_zeitouni"], np.arange(len(measured)))
    else:
        measured = forgetting(of_windows.filter(), pool, _LONGEST)
        # A diffuse start predicts nothing at first, and its score of 0 is no measure.
        measured[:1] = 1.0
    lag = forgetting_time(measured, FORGOTTEN, sampled=likelihood.sampled)
    windows = pool.cut_before(pool.steps % named.config.learning.window == 0)
    return Forgetting(
        chain=chain,
        measured=measured.tolist(),
        bound=None if bound is None else bound.tolist(),
        observed_bound=observed.tolist() if observed is not None and observed[-1] < 2 else None,
        lag=lag if lag < len(measured) else None,
        burn_in=find_burn_in(of_windows, windows),
    )


def _of_chain(hmm: Discrete, pool: Pool) -> tuple[Vector, Vector]:
    """Over stretches of the series, the mean of the greatest distance between two filters, and of its bound."""
    length = min(int(pool.lengths.max()), _LONGEST)
    ends = np.flatnonzero(pool.steps % length == length - 1)
    ends = ends[: int(np.clip(_MOST_FLOATS / (length * hmm.count**2), 1, _PROBES))]
    rows = ends[:, None] + np.arange(1 - length, 1)
    logs = log_likelihoods(hmm, pool.readings[:, rows.ravel()]).T.reshape(*rows.shape, -1)
    possible = logs > -np.inf
    relative = np.where(possible, logs, -1e300) - np.where(possible, logs, -1e300).max(axis=-1, keepdims=True)
    likelihoods = np.exp(relative.clip(-690)) * possible
    over, ticks = cache(hmm.chain.over), np.diff(ticks_at(pool.readings[TIME, rows], hmm.chain.tick))
    transitions = np.reshape([over(int(each)) for each in ticks.ravel()], (*ticks.shape, hmm.count, hmm.count))
    curves = measured_forgetting(transitions, likelihoods), observed_forgetting_bound(transitions, likelihoods)
    return curves[0].mean(axis=0), curves[1].mean(axis=0)
