"""`[chain]`, and the sensors of an HMM."""

import numpy as np

from engine.chain import Chain
from engine.models import emissions
from engine.models.declarations import EmissionModel
from engine.parameter import Kind, Numbers
from tracker.config.named import NamedModel
from tracker.config.options import Build, Options
from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.plugins.compiling import own_emission

_USUAL_DWELL = 60.0


def build_chain(options: Options, count: int, *, hidden: bool) -> Chain:
    """A first reading says little about a mode of motion, so only a `hidden` chain's start is learned unasked."""
    start = options.probabilities("start", (count,), 1 / count)
    start = options.parameter("start", Kind.PROBABILITIES, start, usual=hidden)
    if "transition" in options:
        matrix = options.parameter(
            "transition", Kind.PROBABILITIES, options.probabilities("transition", (count, count))
        )
        chain = Chain.create(start, matrix, options.take("step", 1.0))
    else:
        others = ~np.eye(count, dtype=bool)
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
        chain = Chain.create(start, options.parameter("rates", Kind.RATE, matrix * others), None)
    options.finish()
    return chain


def build_hmm(config: Config, build: Build) -> NamedModel:
    options = Options(build, "chain", config.chain)
    if "states" not in options or config.modes:
        raise ConfigError("motion: this table is required, unless chain.states names the states of an HMM")
    Options(build, "start", config.start).finish()
    labels, between = options.names("states"), options.take("between", {})
    for stray in (between.keys() - labels) | (
        {each for own in between.values() for each in own} - ({*labels} - {*between})
    ):
        raise options.error("between", f"expected states, each between others that are not; got {stray!r}")
    chain, models = build_chain(options, len(labels), hidden=True), []
    for name, section in config.sensors.items():
        options = Options(build, f"sensors.{name}", section)
        models.append(_emission(options, len(labels)))
        options.finish()
    return NamedModel(
        config=config,
        learned=build.learned,
        parameters=build.parameters,
        functions=build.functions,
        labels=labels,
        chain=chain,
        in_logs=not chain.mixes,
        emissions=tuple(models),
    )


def _emission(options: Options, count: int) -> EmissionModel:
    model = options.take("model")
    if ":" in model:
        options.take("at", None)
        return own_emission(options, count)
    if model not in ("gaussian", "poisson", "categorical"):
        raise options.error(
            "model", f"an HMM expects gaussian, poisson, categorical or FILE.py:FUNCTION, got {model!r}"
        )
    names = options.names("values")
    shape = count, len(names)

    def by_state(name: str, kind: Kind, unit: Numbers | float = 1.0) -> Numbers:
        shown = shape if len(names) > 1 else (count,)
        return options.parameter(name, kind, options.array(name, shape).reshape(shown), unit=unit)

    if model == "poisson":
        return emissions.poisson(names, by_state("rate", Kind.RATE))
    if model == "categorical":
        if len(names) > 1:
            raise options.error("values", "expected one name; give each category a section of its own")
        symbols = options.names("symbols")
        chances = options.probabilities("probabilities", (count, len(symbols)))
        return emissions.categorical(names[0], symbols, options.parameter("probabilities", Kind.PROBABILITIES, chances))
    if "covariance" in options:
        covariance = options.covariance("covariance", (*shape, len(names)))
        noise = {"covariance": options.parameter("covariance", Kind.COVARIANCE, covariance)}
        std = np.sqrt(np.diagonal(noise["covariance"], axis1=1, axis2=2)).reshape(shape if len(names) > 1 else -1)
    else:
        std = by_state("std", Kind.STD)
        noise = {"std": std}
    mean = by_state("mean", Kind.REAL, std)
    if "bias" in options:
        noise["bias"] = options.parameter("bias", Kind.REAL, options.array("bias", std.shape[1:]), unit=std.min(axis=0))
    return emissions.gaussian(names, mean, **noise)
