"""Whether a model's forecasts of a recording were as good, and as unsure, as it said."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from engine.filter import Filter
from engine.filters.kalman.drift import with_drift
from engine.filters.particles.filter import Particles
from engine.learning.innovations import FARTHEST, scores_of_clouds, scores_of_emissions, scores_of_states
from engine.learning.pool import Pool, follow
from engine.structs import Integers, Matrix, Vector
from engine.summary import COVERAGE, EFFECTIVE_SIZE
from tracker.config.filters import build_filter, choose_kind
from tracker.config.named import NamedModel
from tracker.learning.forecasts import mode_probabilities

LAGS = 10
FEWEST = 20
_CHANCE = 3.5
"""Standard errors beyond which a departure is not luck. It must also be large enough to matter."""


@dataclass(frozen=True)
class Innovations:
    """Of one value's normal scores."""

    count: int
    mean: float
    rms: float
    typical: float
    """The size that the median implies, which outliers do not move."""
    wild: int
    """How many are beyond 5."""
    coverage: float
    autocorrelation: list[float]
    whiteness: float
    """The p-value of Box and Pierce's test on those lags."""
    faults: list[str]
    """Of biased, overconfident, underconfident, heavy_tails and correlated."""


@dataclass(frozen=True)
class GoodnessOfFit:
    observations: int
    loglik: float
    impossible: int
    values: dict[str, Innovations]
    ess: dict[str, float] | None
    """Of a cloud: its median, and what it falls below one time in twenty."""
    fits: bool | None
    """None if no value has enough forecasts to tell."""


def measure_fit(named: NamedModel, pool: Pool) -> tuple[GoodnessOfFit, dict[str, Vector]]:
    """Also gives each value's scores."""
    is_sampled = choose_kind(named) == "particle"
    if not is_sampled:
        # A forecast of a reading needs the sensor's drift, which estimates otherwise leave out.
        named = replace(named, models=tuple(map(with_drift, named.models)))
    filter = build_filter(named, smoothing=False)
    logliks, forecasts, estimates = follow(filter, pool)
    series, by_name, values = pool.each_row(np.arange(len(pool.lengths))), {}, {}
    for name, row in zip(_names(named), _normal_scores(named, filter, pool, forecasts), strict=True):
        if (seen := ~np.isnan(row)).sum() >= FEWEST:
            by_name[name], values[name] = row[seen], _judge(row[seen], series[seen])
    ess, absorbed, impossible = None, np.isfinite(logliks), int(np.isinf(logliks).sum())
    if is_sampled and absorbed.any():
        low, median = np.quantile(estimates[absorbed, EFFECTIVE_SIZE], [0.05, 0.5]).tolist()
        ess = {"median": median, "low": low, "particles": named.config.filter.particles}
    fits = not (impossible or any(each.faults for each in values.values())) if values or impossible else None
    return GoodnessOfFit(pool.rows, float(logliks[absorbed].sum()), impossible, values, ess, fits), by_name


def _normal_scores(named: NamedModel, filter: Filter, pool: Pool, forecasts: Matrix) -> Matrix:
    """(value, row): each reading's place in its forecast's distribution, as a standard normal's; NaN if unknown."""
    if not named.models:
        return scores_of_emissions(named.emissions, pool.readings, forecasts[:, filter.layout.probs :])
    if isinstance(filter.own, Particles) and (named.model.lasting.any() or named.model.skew.any()):
        return scores_of_clouds(filter.own, pool.series())
    # A mode with a shorter state would set the rest of each forecast to zero.
    fullest = max(named.models, key=lambda model: np.trace(model.transition(np.zeros(1))[0][..., 0]))
    plain = replace(fullest, value_factor=np.ones_like(fullest.dof))
    factors = np.array([model.value_factor for model in named.models])
    return scores_of_states(plain, pool.readings, forecasts, factors, mode_probabilities(filter.layout, forecasts))


def _names(named: NamedModel) -> list[str]:
    """A converted value is judged as what it becomes."""
    converted = [name for each in named.sensors for name in each.converted or [value.name for value in each.values]]
    names = zip(converted or [value.name for value in named.values], named.owners, strict=True)
    return [f"{owner}.{name}" if named.shares_names else name for name, owner in names]


def _judge(scores: Vector, series: Integers) -> Innovations:
    count, mean, square = len(scores), float(scores.mean()), float(np.mean(scores**2))
    coverage = float(np.mean(abs(scores) <= special.ndtri((1 + COVERAGE) / 2)))
    centred, lags = scores - mean, range(1, LAGS + 1)
    products = [(centred[lag:] * centred[:-lag])[series[lag:] == series[:-lag]] for lag in lags]
    correlations = [float(each.mean() / max(centred.var(), 1e-300)) if len(each) else 0.0 for each in products]
    statistic = sum(len(each) * rho**2 for each, rho in zip(products, correlations, strict=True))
    whiteness = float(special.chdtrc(max(sum(len(each) > 0 for each in products), 1), statistic))

    def beyond(departure: float, matters: float, variance: float) -> bool:
        return departure > max(matters, _CHANCE * math.sqrt(variance / count))

    # The median goes by the bulk, so that a few wild readings are not taken for noise that is too low.
    bulk = math.log(max(float(np.median(abs(scores))) / special.ndtri(0.75), 1e-9))
    uncovered = beyond(COVERAGE - coverage, 0.03, COVERAGE * (1 - COVERAGE))
    wild = int(np.sum(abs(scores) > 5))
    checks = {
        "biased": beyond(abs(mean), 0.15 * max(math.sqrt(square), 1), max(square, 1)),
        "overconfident": beyond(bulk, 0.15, 1.36),
        "underconfident": beyond(-bulk, 0.15, 1.36),
        "heavy_tails": not beyond(bulk, 0.15, 1.36)
        and (uncovered or wild > count / 1000 + 0.5 or abs(scores).max() >= FARTHEST),
        "correlated": whiteness < 1e-3 and max(map(abs, correlations)) > 0.1,
    }
    faults = [name for name, failed in checks.items() if failed]
    return Innovations(count, mean, math.sqrt(square), math.exp(bulk), wild, coverage, correlations, whiteness, faults)
