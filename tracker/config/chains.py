"""`[chain]`, and the sensors of an HMM."""

from typing import Any

import numpy as np

from engine.chain import Chain
from engine.models import emissions
from engine.models.declarations import EmissionModel
from tracker.config.named import NamedModel
from tracker.config.options import Options
from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.plugins.compiling import Compiled, own_emission

_USUAL_DWELL = 60.0


def build_chain(options: Options, count: int) -> tuple[Chain, dict[str, Any]]:
    """The chain, and its parameters by config key."""
    start = options.probabilities("start", (count,), 1 / count)
    if "transition" in options:
        name, matrix = "transition", options.probabilities("transition", (count, count))
        chain = Chain.from_transition(start, matrix, options.take("step", 1.0))
    else:
        name, others = "rates", ~np.eye(count, dtype=bool)
        if "rates" in options:
            matrix = options.array("rates", (count, count))
        else:
            matrix = others / options.array("dwell", (count,), _USUAL_DWELL)[:, None] / max(count - 1, 1)
        leaving = (matrix * others).sum(axis=1)
        if (matrix[others] < 0).any() or not (
            (np.diag(matrix) == 0) | np.isclose(np.diag(matrix), -leaving, rtol=1e-3)
        ).all():
            raise options.error(
                "rates", "expected no negative rate, and on the diagonal 0 or minus the rest of the row"
            )
        matrix = matrix * others - np.diag(leaving)
        chain = Chain.from_rates(start, matrix)
    options.finish()
    return chain, {"chain.start": start.tolist(), f"chain.{name}": matrix.tolist()}


def build_hmm(config: Config) -> NamedModel:
    options = Options("chain", config.chain)
    if "states" not in options or config.modes:
        raise ConfigError("motion: this table is required, unless chain.states names the states of an HMM")
    Options("start", config.start).finish()
    labels = options.names("states")
    chain, configured = build_chain(options, len(labels))
    models, owners = [], []
    functions: list[Compiled] = []
    for name, section in config.sensors.items():
        options = Options(f"sensors.{name}", section)
        models.append(_emission(options, len(labels), functions))
        options.finish()
        owners += [name] * len(models[-1].values)
        given = section.model_dump(exclude_none=True, exclude={"model", "values", "symbols", "at"})
        configured |= {f"{options.key}.{key}": value for key, value in given.items()}
    values = tuple(value for model in models for value in model.values)
    return NamedModel(
        values, tuple(owners), configured, tuple(functions), labels=labels, chain=chain, emissions=tuple(models)
    )


def _emission(options: Options, count: int, functions: list[Compiled]) -> EmissionModel:
    model = options.take("model")
    if ":" in model:
        options.take("at", None)
        return own_emission(options, count, functions)
    if model not in ("gaussian", "poisson", "categorical"):
        raise options.error(
            "model", f"an HMM expects gaussian, poisson, categorical or FILE.py:FUNCTION, got {model!r}"
        )
    names = options.names("values")
    shape = count, len(names)
    if model == "poisson":
        return emissions.poisson(names, options.array("rate", shape))
    if model == "categorical":
        if len(names) > 1:
            raise options.error("values", "expected one name; give each category a section of its own")
        symbols = options.names("symbols")
        return emissions.categorical(names[0], symbols, options.probabilities("probabilities", (count, len(symbols))))
    if "covariance" in options:
        covariances = options.covariance("covariance", (*shape, len(names)))
    else:
        covariances = options.array("std", shape)[..., None] ** 2 * np.eye(len(names))
    return emissions.gaussian(names, options.array("mean", shape), covariances)
