"""The most likely start of a known chain: `trackerd initial-state` and `tracker.initial_state`."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from engine.markov.sightings import Evidence, Guess, ImpossibleSighting, Sightings
from engine.markov.state_graph import recurrent_classes
from engine.parameter import Numbers
from tracker.config.options import normalised
from tracker.config.schema import Density
from tracker.config.section import AnyCase, Section
from tracker.config.wording import describe
from tracker.errors import ConfigError, ObservationError

_MOST_STATES = 512
_MOST_SYMBOLS = 10_000
_MOST_OBSERVATIONS = 250_000
_MOST_LIKELIHOODS = 5_000_000
_MOST_MEGABYTES = 64

_Listed = BeforeValidator(
    lambda given: given.tolist() if isinstance(given, np.ndarray) else [*given] if isinstance(given, tuple) else given
)
_Whole = BeforeValidator(
    lambda given: (
        int(given) if isinstance(given, float | np.integer | np.floating) and float(given).is_integer() else given
    )
)
_Index = Annotated[int, Field(ge=0, le=10**15), _Whole]
_Row = Annotated[list[Density], Field(min_length=1, max_length=_MOST_SYMBOLS, fail_fast=True), _Listed]
_Matrix = Annotated[list[_Row], Field(min_length=1, max_length=_MOST_STATES, fail_fast=True), _Listed]


class _Observation(Section):
    step: _Index
    value: _Index

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, given: Any) -> Any:
        is_pair = isinstance(given, list | tuple) and len(given) == 2
        return {"step": given[0], "value": given[1]} if is_pair else given


class _Problem(Section):
    transition: _Matrix
    emission: _Matrix | None = None
    sampling: Annotated[Literal["independent", "one-path"], AnyCase] | None = None
    observations: Annotated[
        list[_Observation], Field(min_length=1, max_length=_MOST_OBSERVATIONS, fail_fast=True), _Listed
    ]


@dataclass(frozen=True)
class TwoStage:
    """Lou, Hou and Lou's estimate for a hidden chain, which need not be the most likely."""

    state: int
    """The guess of the state at the first observed step."""
    guarantee: float
    initial: list[float] | None
    likelihood: float
    loglik: float | None
    """Of all the observations under this `initial`; None where it makes them impossible."""


@dataclass(frozen=True)
class InitialState:
    """The fields of the command's output, which `docs/commands.md` explains."""

    initial: list[float]
    likelihood: float
    loglik: float
    residual: float
    candidates: list[int]
    transient: list[int]
    classes: list[list[int]]
    two_stage: TwoStage | None


def initial_state(
    transition: ArrayLike,
    observations: Sequence[Mapping[str, int]] | ArrayLike,
    *,
    emission: ArrayLike | None = None,
    sampling: str | None = None,
) -> InitialState:
    """The start law under which these (step, value) observations are most likely; all count from 0.

    An `emission` matrix (state, symbol) makes the chain hidden. With several observations, `sampling` must say
    whether each is of a different chain ("independent") or all are of the same ("one-path").
    Raises `ConfigError` for malformed arguments, and `ObservationError` for observations that cannot happen.
    """
    return _solve({"transition": transition, "observations": observations, "emission": emission, "sampling": sampling})


def initial_state_from_file(file: BinaryIO) -> InitialState:
    content = file.read(_MOST_MEGABYTES * 10**6 + 1)
    try:
        return _solve(_parse(content))
    except (ConfigError, ObservationError) as error:
        raise type(error)(f"{file.name}: {error}") from None


def _parse(content: bytes) -> Any:
    if len(content) > _MOST_MEGABYTES * 10**6:
        raise ConfigError(f"expected at most {_MOST_MEGABYTES} MB")
    try:
        return json.loads(content, object_pairs_hook=_each_key_once)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid JSON: {error}") from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(by_key := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return by_key


def _solve(document: Any) -> InitialState:
    try:
        problem = _Problem.model_validate(document)
    except ValidationError as error:
        raise ConfigError(describe(error, _Problem, table="an object", indexed=True)) from None
    sightings, one_path = _sightings(problem), problem.sampling == "one-path"
    try:
        evidence = sightings.of_one_path() if one_path else sightings.of_independent_chains()
    except ImpossibleSighting as error:
        seen = problem.observations[error.index]
        raise ObservationError(
            f"observations[{error.index}]: no start state can produce value {seen.value} at step {seen.step}"
            + " on one path with the observations before it" * (one_path and len(problem.observations) > 1)
        ) from None
    law, residual = evidence.most_likely()
    loglik = evidence.loglik(law)
    classes = recurrent_classes(sightings.transition)
    guess = sightings.two_stage_guess() if problem.emission else None
    return InitialState(
        initial=law.tolist(),
        likelihood=math.exp(loglik),
        loglik=loglik,
        residual=residual,
        candidates=np.flatnonzero(evidence.columns.positive.any(axis=1)).tolist(),
        transient=np.setdiff1d(np.arange(len(law)), np.concatenate(classes)).tolist(),
        classes=[members.tolist() for members in classes],
        two_stage=_judged(guess, evidence) if guess else None,
    )


def _judged(guess: Guess, evidence: Evidence) -> TwoStage:
    initial, loglik = (None, -math.inf) if guess.law is None else (guess.law.tolist(), evidence.loglik(guess.law))
    return TwoStage(guess.state, guess.guarantee, initial, math.exp(loglik), loglik if loglik > -math.inf else None)


def _sightings(problem: _Problem) -> Sightings:
    states, seen = len(problem.transition), problem.observations
    transition = _stochastic("transition", problem.transition, states, "one for each state of a square matrix")
    emission = np.eye(states)
    if problem.emission:
        if len(problem.emission) != states:
            raise ConfigError(f"emission: expected {states} rows, one for each state, got {len(problem.emission)}")
        emission = _stochastic("emission", problem.emission, len(problem.emission[0]), "as in row 0")
    if problem.sampling is None and len(seen) > 1:
        raise ConfigError(
            "sampling: this key is required with several observations; "
            "expected 'independent' if each is of a different chain, or 'one-path' if all are of the same"
        )
    for index, observation in enumerate(seen):
        if observation.value >= emission.shape[1]:
            raise ConfigError(
                f"observations[{index}].value: expected a {'symbol' if problem.emission else 'state'} "
                f"from 0 to {emission.shape[1] - 1}, got {observation.value}"
            )
    pairs = [(observation.step, observation.value) for observation in seen]
    if (distinct := len(set(pairs))) * states > _MOST_LIKELIHOODS:
        raise ConfigError(
            f"observations: expected at most {_MOST_LIKELIHOODS // states} different ones "
            f"for {states} states, got {distinct}"
        )
    return Sightings(transition, emission, *np.array(pairs, np.int64).T)


def _stochastic(key: str, rows: list[list[float]], width: int, reason: str) -> Numbers:
    for number, row in enumerate(rows):
        if len(row) != width:
            raise ConfigError(f"{key}: expected {width} numbers in row {number}, {reason}, got {len(row)}")
    return normalised(key, np.array(rows), first_row=0)
