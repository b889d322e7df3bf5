"""A config's model as the engine's objects, with the names that the engine does without."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.association.views import Views
from engine.chain import Chain
from engine.model import Model, Slots
from engine.models.declarations import EmissionModel, SensorModel, Value
from engine.parameter import Parameter, Values
from engine.structs import Integers, Matrix
from tracker.config.feed import Feed
from tracker.config.schema import Config
from tracker.plugins.compiling import Compiled


@dataclass(frozen=True)
class NamedModel:
    config: Config
    learned: Values
    """What stands in for the config's values."""
    parameters: dict[str, Parameter]
    """All that could be learned, by config key."""
    functions: dict[str, Compiled]
    """The user's own, by section."""
    states: tuple[str, ...] = ()
    models: tuple[Model, ...] = ()
    """One for each mode; an HMM has none."""
    slots: tuple[Slots, ...] = ()
    """Where the parameters that are densities, standard deviations and biases stand in each model's noise."""
    catalogued: bool = False
    """Whether it has motions, and all are from the catalogue."""
    sensors: tuple[SensorModel, ...] = ()
    labels: tuple[str, ...] = ()
    """The chain's states."""
    resting: tuple[bool, ...] = ()
    """For each mode, whether it has no velocity."""
    chain: Chain | None = None
    in_logs: bool = False
    """Whether an HMM's states are kept as logarithms. The config decides, since targets' states outlive a refit."""
    emissions: tuple[EmissionModel, ...] = ()
    views: Views | None = None
    """Of a tracker that takes scans."""

    @property
    def model(self) -> Model:
        return self.models[0]

    @cached_property
    def values(self) -> tuple[Value, ...]:
        return tuple(value for each in self.sensors or self.emissions for value in each.values)

    @cached_property
    def owners(self) -> tuple[str, ...]:
        """For each value, the name of its sensor's section."""
        counts = [len(each.values) for each in self.sensors or self.emissions]
        return tuple(name for name, count in zip(self.config.sensors, counts, strict=True) for _ in range(count))

    @cached_property
    def geodetic(self) -> bool:
        return bool(self.models) and self.model.geodetic

    @cached_property
    def value_names(self) -> list[str]:
        return list(dict.fromkeys(value.name for value in self.values))

    @cached_property
    def _located(self) -> set[str]:
        """The values that depend on where their sensor is, if its section does not say."""
        sensors = zip(self.sensors, self.config.sensors.values(), strict=False)
        return {value.name for kind, section in sensors if kind.uses_at and not section.at for value in kind.values}

    @property
    def needing_places(self) -> set[str]:
        """Those of them that must come with a position. Where the config tells of none, the origin is meant.

        A scan is placed before its section is known, and so needs a position only if every section does.
        """
        if not (self.feed and (self.feed.at or self.feed.places is not None)):
            return set()
        if not self.config.scans:
            return self._located
        sensors = zip(self.sensors, self.config.sensors.values(), strict=True)
        all_need = all((kind.uses_at or section.relative) and not section.at for kind, section in sensors)
        return {*self.value_names} if all_need else set()

    @property
    def lacks_places(self) -> bool:
        """Whether the feed names sensors whose positions matter, and the config says nothing of those."""
        feed = self.config.feed
        return bool(feed and feed.sensor and self._located and not (feed.at or feed.places))

    @cached_property
    def feed(self) -> Feed | None:
        """Where it lacks places, each sensor is refused by name, and not put at the origin with all the others."""
        feed = self.config.feed
        return feed.model_copy(update={"places": {}}) if feed and self.lacks_places else feed

    @cached_property
    def shown_labels(self) -> tuple[str, ...]:
        """Those that are published."""
        return tuple(label for label in self.labels if label not in (self.config.chain.between or {}))

    @cached_property
    def shares(self) -> Matrix:
        """(label, shown label): a state between others counts evenly towards each."""
        parts = [(self.config.chain.between or {}).get(label, [label]) for label in self.labels]
        return np.array([[own.count(shown) / len(own) for shown in self.shown_labels] for own in parts])

    @property
    def shares_names(self) -> bool:
        """Whether two sensors report a value of one name."""
        return len(self.value_names) < len(self.values)

    @property
    def precedence(self) -> Integers:
        """Of readings at one instant, one that fixes a position goes first, so that it is what starts a track."""
        ranks = [8 if each.fixes_position else int(bool(each.locate)) for each in self.sensors for _ in each.values]
        return np.array(ranks or [0] * len(self.values), np.int64)

    @property
    def pinned(self) -> bool:
        """If not, several readings must meet before a posterior is anything like Gaussian."""
        return all(each.linear for each in self.sensors) or any(each.fixes_position for each in self.sensors)

    @property
    def linear(self) -> bool:
        return all(model.linear_sensors and model.move is None for model in self.models)

    @property
    def plain_kalman(self) -> bool:
        """Whether it is linear, with one motion and independent Gaussian noise."""
        return self.exactly_gaussian and not self.model.correlated

    @property
    def exactly_gaussian(self) -> bool:
        return len(self.models) == 1 and self.linear and self.model.plain_noise and not self.model.lasting.any()

    def latest_fault(self) -> str | None:
        """What a user's function raised, if one has failed while running."""
        return next(filter(None, (function.explain_fault() for function in self.functions.values())), None)
