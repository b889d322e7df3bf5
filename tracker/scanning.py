"""Tracking from scans: detections in, and the reported tracks in the bank."""

import math
from dataclasses import replace

import numpy as np

from engine.association.clutter import Clutter
from engine.association.detections import Sieve, sift
from engine.association.history import History
from engine.association.naming import ENDED, LOST, NEW, SHOWN, Names, report
from engine.association.scene import CANDIDATE, Scene
from engine.association.views import HEADING, LOOK_SIZE, SECTION
from engine.bank import Bank, slot_in
from engine.readings import AT, LAST_ABSORBED, OUTCOMES, SENSOR, TIME, VALUES, Outcome
from engine.structs import Integers, Matrix, Vector
from tracker.config.named import NamedModel
from tracker.config.noise import sensor_number
from tracker.config.scanners import build_scanner
from tracker.config.scans import resolution
from tracker.config.schema import Config
from tracker.errors import ConfigError, ObservationError
from tracker.ingest.batches import Batch
from tracker.learning.estimates import Parameters
from tracker.learning.scene_schedule import SceneSchedule
from tracker.learning.scenes import SceneJob, refit_scene
from tracker.tracking import USUAL_MEMORY, Tracking

COASTING, EXISTENCE = -2, -1
"""A summary's last columns."""

_USUAL_MOST = 20_000
"""Of tracks, and of detections in a scan."""
_PENDING, _NOWHERE = int(Outcome.APPLIED), np.zeros((0, 0))


def new_look(t: float, sensor: float, at: list[float], heading: float) -> Matrix:
    return np.array([t, sensor, *at, 0.0 if math.isnan(heading) else heading, 0.0], float).reshape(LOOK_SIZE, 1)


class Scanning(Tracking):
    def __init__(self, config: Config, *, refits_inline: bool, like: NamedModel | None = None) -> None:
        assert config.scans
        self._section, self._refits_inline = config.scans, refits_inline
        super().__init__(config, refits_inline=refits_inline, like=like)
        named, time = self.named, config.time
        self.summary_size += 2
        self._looking = {
            name: index for index, name in enumerate(config.sensors) if named.sensors[index].fixes_position
        }
        self._by_number = {sensor_number(name): index for name, index in self._looking.items()}
        self._relative = [bool(section.relative) for section in config.sensors.values()]
        self.names, self.ids = Names.create(self.bank), np.full(len(self.bank.tracks), "", object)
        sharpest = min(resolution(config.sensors[name]) for name in self._looking)
        clutter = Clutter.create(sharpest, fine=config.scans.min_speed > 0)
        self.history = History(clutter, time.late_observations, time.late_seconds, config.learning.window * self.learns)
        self.sieve = Sieve.create(self.limits, self.intake.stream, self.most_detections)
        self.refits = SceneSchedule()
        self._take_up_model()

    def scan(self, look: Matrix, batch: Batch, now: float = math.nan) -> Outcome:
        """Absorb one scan, and set its detections' outcomes. Raises ObservationError if it fits no sensor."""
        readings, history = np.empty(batch.readings.shape[::-1]), self.history
        outcome = self.prepare(look, batch, now, readings)
        if outcome != _PENDING:
            return outcome
        readings = readings[: self.sieve.usable.item()]
        outcome = history.insert(self.scanner, self.sieve.key.item(), look[:, 0], readings, now)
        if outcome <= LAST_ABSORBED:
            report(self.names, self.scanner, history.table(history.count))
            if self.names.tally.item(NEW):
                shown = self.shown()
                self.spell_ids(shown[self.names.reports["new"][shown]])
            self.refits.note(history.loglik.item(), len(readings))
        return outcome

    def prepare(self, look: Matrix, batch: Batch, now: float = math.nan, kept: Matrix = _NOWHERE) -> Outcome:
        """All that comes before tracking. Returns APPLIED if the scan is usable, with its good detections in `kept`."""
        self.check_size(len(batch.outcomes))
        [section] = [self._choose_section(look, batch)] if len(self._looking) > 1 else self._looking.values()
        look[SECTION, 0] = section
        if self._relative[section]:
            self._to_world(look[:, 0], batch.readings)
        latest = now + self._config.time.future_seconds
        sift(self.sieve, self.scanner, look, batch.readings, batch.outcomes, latest, kept)
        return OUTCOMES[self.sieve.outcome.item()]

    def check_size(self, detections: int) -> None:
        if detections > self.most_detections:
            raise ObservationError(
                f"the scan has {detections:,} detections, and scans.most_detections is {self.most_detections:,}"
            )

    def reason(self, look: Matrix, outcome: Outcome) -> str:
        """Why a scan was refused."""
        t = look[TIME, 0]
        if outcome == Outcome.DUPLICATE:
            return "a scan with the same sensor, t and detections was absorbed before"
        if outcome == Outcome.TOO_LATE:
            return f"t = {t:.15g} is behind the newest scan by more than the config's [time] allows"
        alone = Batch.blank(len(self.named.values), 1)
        alone.readings[TIME], alone.outcomes[0] = t, outcome
        return self.reader.reason(alone, 0)

    def refit_if_due(self) -> None:
        job = self._refits_inline and self.refits.seen >= self.refits.due and self.take_job()
        if job and (parameters := refit_scene(self.configured, job)):
            self.adopt(parameters)

    def shown(self) -> Integers:
        """After a scan, the slots of the reported tracks."""
        return self.names.shown[: self.names.tally.item(SHOWN)]

    def lost(self) -> Integers:
        return self.names.lost[: self.names.tally.item(LOST)]

    def ended(self) -> Integers:
        return self.names.ended[: self.names.tally.item(ENDED)]

    def spell_ids(self, slots: Integers) -> None:
        """The number alone would repeat if the state were lost, and the time alone if a clock went back."""
        times, numbers = self.names.reports["named"][slots].tolist(), self.bank.tracks["key"][slots].tolist()
        self.ids[slots] = [f"{int(t)}-{number}" for t, number in zip(times, numbers, strict=True)]

    def key_of(self, id: str) -> int:
        number = id.rpartition("-")[2]
        key = int(number) if number.isdecimal() and len(number) < 19 else 0
        return key if self.ids[slot_in(self.bank, key)] == id else 0

    def summarise(self, slots: Integers, ahead: Vector | float = 0.0) -> Matrix:
        summaries, reports = super().summarise(slots, ahead), self.names.reports
        summaries[:, EXISTENCE], summaries[:, COASTING] = reports["existence"][slots], reports["coasting"][slots]
        return summaries

    def take_job(self) -> SceneJob | None:
        if not (self.learns and (scans := self.refits.take(self.history.scans, inline=self._refits_inline))):
            return None
        slots = self.shown()
        centre = self.names.reports["position"][slots[self.history.count % len(slots)]] if len(slots) else None
        links = self.scene.links.first[self.scene.counts[self.history.table(self.history.count - 1)]]
        crowding = links / max(len(scans[-1].notes), 1)
        return SceneJob.of(
            self.parameters, scans, centre, self.reader.sensor_names, crowding, young=self.refits.is_young
        )

    def adopt(self, parameters: Parameters) -> None:
        super().adopt(parameters)
        self._take_up_model()
        self.refits.note_adoption()
        # The first scans were tracked with the config's guesses, which may have been far off.
        if self.history.is_whole:
            self.history.replay(self.scanner, self.history.count)

    def warm_up(self) -> None:
        """While the scene is still empty."""
        look, batch = new_look(0.0, math.nan, [0.0] * 3, 0.0), Batch.blank(len(self.named.values), 0)
        self.reader.read_stds(batch, [])
        look[SECTION] = min(self._looking.values())
        sieve = replace(self.sieve, stream=self.sieve.stream.copy())
        sift(sieve, self.scanner, look, batch.readings, batch.outcomes, 0.0, _NOWHERE)
        History(self.history.clutter, 0, 0.0, 0).insert(self.scanner, 0, look[:, 0], batch.readings.T.copy(), 0.0)
        self.scene.clear()
        report(self.names, self.scanner, 0)
        self.summarise(self.shown())

    def _take_up_model(self) -> None:
        assert self.named.views
        hard = self._section.association == "gnn"
        self.scanner = build_scanner(self.named, self.filter, self.scene, self.named.views, hard=hard)

    def _create_bank(self) -> Bank:
        """And the scene. The bank holds only each reported track's newest state."""
        size, tables = self.filter.state_size, self._config.time.late_observations + 2
        each = tables * (8 * size + CANDIDATE.itemsize)
        usual = max(1, min(_USUAL_MOST, USUAL_MEMORY // each // 2))
        capacity, self.most_detections = self._config.targets.capacity or usual, self._section.most_detections or usual
        try:
            room = capacity + self.most_detections
            self.scene = Scene.create(self.filter, self.named.model.size, tables, room, self.most_detections)
            return Bank.create(capacity, self.named.precedence, size, 0, 0.0, 0)
        except (MemoryError, OSError, ValueError):
            raise ConfigError(
                f"{capacity:,} targets and {self.most_detections:,} detections of {each / 1000:,.0f} kB do not fit in"
                " memory; lower targets.capacity, scans.most_detections, filter.particles or time.late_observations"
            ) from None

    def _create_schedule(self) -> None:
        return None

    def _choose_section(self, look: Matrix, batch: Batch) -> int:
        """The one that the scan names, or else the only one whose values it has. The others' are blanked."""
        values, sensors = batch.readings[VALUES:], self.named.model.sensors
        if (section := self._by_number.get(look[SENSOR, 0])) is None:
            given = [index for index in self._looking.values() if not np.isnan(values[sensors[index].first]).all()]
            if len(given) != 1:
                raise ObservationError(f"sensor must be one of {', '.join(self._looking):.200}")
            [section] = given
        for other in {*self._looking.values()} - {section}:
            values[sensors[other].first : sensors[other].stop] = np.nan
        return section

    def _to_world(self, look: Matrix, readings: Matrix) -> None:
        """From the platform's frame, in which y and a bearing of 0 are straight ahead."""
        section, axes = int(look[SECTION]), self.named.model.axes
        sensor = self.named.model.sensors[section]
        values = readings[VALUES + sensor.first : VALUES + sensor.stop]
        if not self.named.sensors[section].linear:
            values[1] += look[HEADING]
            return
        if axes > 1:
            cosine, sine = math.cos(math.radians(look[HEADING])), math.sin(math.radians(look[HEADING]))
            values[:2] = np.array([[cosine, sine], [-sine, cosine]]) @ values[:2]
        values += np.where(np.isnan(look[AT:VALUES]), sensor.at, look[AT:VALUES])[:axes, None]


def tracking_of(config: Config, *, refits_inline: bool, like: NamedModel | None = None) -> Tracking:
    return (Scanning if config.scans else Tracking)(config, refits_inline=refits_inline, like=like)
