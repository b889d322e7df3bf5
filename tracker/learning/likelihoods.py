"""The likelihood of a model's parameters given pooled series, by the method that suits its filter."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from engine.cpu.threads import reentrant
from engine.filter import Filter
from engine.filters.discrete import Discrete
from engine.filters.particles.filter import Particles
from engine.learning.chain_pass import ChainPass
from engine.learning.kalman_pass import KalmanPass
from engine.learning.objectives import Differenced, EStep, Expected, Objective, Predict, Sampled, given_heads
from engine.learning.particle_pass import sample
from engine.learning.pool import Pool, predict
from engine.learning.space import Space
from engine.model import Model, Slots
from engine.numerics.ladder import ANY_GAP
from engine.parameter import Numbers, Values
from engine.readings import TIME
from tracker.config.build import revise
from tracker.config.filters import build_own, choose_kind
from tracker.config.named import NamedModel
from tracker.config.schema import Filter as FilterSection

_WIDENING = 1e4


class Likelihood:
    """With `mid_track`, the series are windows, which may begin anywhere along a track."""

    def __init__(self, named: NamedModel, *, mid_track: bool = False) -> None:
        self.kind, self._mid_track = choose_kind(named), mid_track
        self.sampled = self.kind == "particle"
        if self.sampled:
            # The textbook filter loses its target under parameters that are far off, which is where a search begins.
            robust = FilterSection(
                kind="particle", particles=named.config.filter.particles, seed=named.config.filter.seed
            )
            named = replace(named, config=named.config.model_copy(update={"filter": robust}))
        self.named = named

    @property
    def starts_anywhere(self) -> bool:
        """Whether a window needs no state to begin from."""
        named = self.named
        return not named.models or self.needs_no_burn_in or bool(named.model.diffuse[: max(named.model.axes, 1)].all())

    @property
    def needs_no_burn_in(self) -> bool:
        """A Kalman filter can start diffuse, and then has no start to forget."""
        return self.named.plain_kalman and not self.sampled

    @property
    def waits_for_a_fix(self) -> bool:
        """Whether some readings may be unable to start a track."""
        named = self.named
        return bool(named.models) and (self.sampled or named.geodetic or not named.model.linear_sensors)

    def revised(self, values: Values) -> "Likelihood":
        return Likelihood(revise(self.named, values), mid_track=self._mid_track)

    def filter(self, values: Values | None = None) -> Filter:
        return self._filter_of(self._revised(values or {}))

    def start(self, objective: Objective) -> Numbers:
        """Where a search is to begin."""
        return objective.space.start

    def objective(self, space: Space, pool: Pool, burn_in: int, prior_weight: float) -> Objective:
        """Of each series' observations after its first `burn_in`, given those."""
        named, scored = self.named, pool.steps >= burn_in
        if self.sampled:

            def sample_scored(values: Values, variants: Sequence[Values], seed: int) -> tuple[Numbers, Numbers]:
                particles = self._own(self._revised(values))
                assert isinstance(particles, Particles)
                models = [self._revised(each).model for each in variants]
                logliks, rises = sample(replace(particles, seed=particles.seed ^ seed), models, pool)
                return logliks[scored | np.isinf(logliks)], rises[scored]

            return Sampled(space, prior_weight, sample_scored)
        if named.models and not (named.plain_kalman and space.parts.keys() <= named.slots[0].keys()):

            def predictor() -> Predict:
                filter_for = self._reused_filter(space, pool)
                return lambda values: predict(filter_for(values), pool)[scored]

            return Differenced(
                space, prior_weight, reentrant(predictor), exact=named.exactly_gaussian, threaded=pool.large
            )
        expect = self._e_step(space, pool)
        if burn_in:
            expect = given_heads(expect, self._e_step(space, pool.keeping(~scored)))
        # A Kalman pass shares out its own work.
        return Expected(space, prior_weight, expect, threaded=pool.large and not named.models)

    def state_probabilities(self, pool: Pool, values: Values) -> Numbers:
        """An HMM's, (state, row)."""
        chain_pass = self._chain_pass(pool)
        with np.errstate(all="ignore"):
            chain_pass(values)
        return chain_pass.probs

    def _e_step(self, space: Space, pool: Pool) -> EStep:
        if not self.named.models:
            return reentrant(lambda: self._chain_pass(pool))
        return KalmanPass(self._revised({}).model, pool, self._slots(space)[0])

    def _slots(self, space: Space) -> list[Slots]:
        return [{key: slot for key, slot in own.items() if key in space.parts} for own in self.named.slots]

    def _reused_filter(self, space: Space, pool: Pool) -> Callable[[Values], Filter]:
        """Building a filter takes longer than running it over a short window, so noise and chains are changed in
        place. Each filter is good until the next is asked for, and does not depend on those before it.
        """
        slots, last = self._slots(space), dict[str, Numbers]()
        in_place = {key for own in slots for key in own} | {key for key in space.parts if key.startswith("chain.")}
        first = {key: value for key, value in space.values(space.start).items() if key in in_place}
        built: list[tuple[NamedModel, Filter]] = []
        span = pool.readings[TIME].max() - np.nanmin(np.append(pool.origins[:, 0], pool.readings[TIME]))
        longest = int(span / self.named.chain.tick + 2) if self.named.chain else 0

        def filter_for(values: Values) -> Filter:
            changed = {key: value for key, value in values.items() if not np.array_equal(value, last.get(key, np.nan))}
            last.update(changed)
            if not built or changed.keys() - in_place:
                named = self._revised({**values, **first})
                named = replace(named, models=tuple(map(Model.for_learning, named.models, slots)))
                built[:] = [(named, self._filter_of(named))]
                changed = dict(values)
            named, filter = built[0]
            for model, own in zip(named.models, slots, strict=True):
                model.overwrite(changed, own)
            if named.chain:
                named.chain.overwrite(changed, min(longest, ANY_GAP))
            return filter

        return filter_for

    def _chain_pass(self, pool: Pool) -> ChainPass:
        named = self._revised({})
        hmm, rates = self._own(named), named.parameters.get("chain.rates")
        assert isinstance(hmm, Discrete)
        emissions = {f"sensors.{name}.": each for name, each in zip(named.config.sensors, named.emissions, strict=True)}
        return ChainPass(hmm, emissions, pool, rates.value if rates else None)

    def _revised(self, values: Values) -> NamedModel:
        named = self.named
        if self._mid_track and not named.models:
            values = {**values, "chain.start": np.full(len(named.labels), 1 / len(named.labels))}
        named = revise(named, values) if values else named
        if self._mid_track and self.needs_no_burn_in:
            model = named.model
            diffuse = model.diffuse | (np.arange(model.size) < model.axes)
            wide = np.diag(_WIDENING * np.maximum(np.diag(model.start_covariance), 1) * ~diffuse)
            named = replace(named, models=(replace(model, start_covariance=wide, diffuse=diffuse),))
        return named

    def _filter_of(self, named: NamedModel) -> Filter:
        return Filter.of(self._own(named), smoothing=False)

    def _own(self, named: NamedModel) -> object:
        """Its states have the form of the live filter's, from which a window may begin."""
        return build_own(named, smoothing=named.config.output.lag > 0)
