"""Guesses a feed from the names in a sample, and checks each guess against its numbers."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker.config.feed import Feed
from tracker.config.presets import with_preset
from tracker.errors import TrackerError
from tracker.guessing import vocabulary
from tracker.guessing.identities import guess_id, guess_sensor
from tracker.guessing.movement import Fixes, Labels, share_out_of_order
from tracker.guessing.proposal import Proposal
from tracker.guessing.sample import Sample
from tracker.guessing.stamps import guess_time
from tracker.ingest.mapping import Numbers
from tracker.ingest.rows import Records

FIELD_KEYS = "id", "t", "sensor", "at", "accuracy"
"""What --field may name beside the values."""
_SI = "m", "m/s", "degrees"
_AIS_CODES = Feed.model_validate(with_preset("models", {"preset": "ships"})["feed"]).unknown
_WIDEST_COURSE_ERROR, _MOST_OUT_OF_ORDER = 35.0, 0.05
_HOUR, _DAY = 3600, 86_400
_HEMISPHERES = {"lat": {"n", "s"}, "lon": {"e", "w"}}
_FLYING_SPEED, _FLYING_CLIMB = 45.0, 500.0
"""In m/s and m. What does both is an aircraft."""


class Guesser:
    """`told` has the fields that the user has named; none, for what is to be left out."""

    def __init__(self, sample: Sample, proposal: Proposal, told: Mapping[str, list[str]]) -> None:
        self._sample, self._proposal, self._told = sample, proposal, told
        self._used = {name for fields in told.values() for name in fields}
        self._kind = vocabulary.kind_of_target(sample.names)

    def guess(self) -> None:
        sample, proposal = self._sample, self._proposal
        if sample.each:
            proposal.set("each", sample.each, "a list of targets")
        t = guess_time(sample, proposal, self._told.get("t"))
        self._used |= {*np.atleast_1d(proposal.feed["t"]).tolist()}
        fixes = self._guess_position(t)
        speed, course, accuracy = (self._find(role) for role in ("speed", "course", "accuracy"))
        free = [name for name in sample.names if name not in {*self._used, speed, course, accuracy}]
        ids = self._told["id"] if "id" in self._told else guess_id(sample, free, fixes)
        labels = sample.labels(ids)
        if sample.each and not ids:
            proposal.notes.append(
                f"If {sample.each} lists several targets without ids, it is a scan: see docs/choosing-a-model.md."
            )
        alone = "the topic stands for it" if sample.topics else "nothing tells targets apart, so the file is one"
        proposal.set("id", ids or "", f"{labels.max() + 1:,} in the sample" if ids else alone)
        if fixes and fixes.geodetic:
            self._guess_velocity(fixes, labels, speed, course)
            self._guess_height(fixes, labels)
        if fixes or "accuracy" in self._told:
            self._guess_accuracy(accuracy)
        self._guess_filter()
        for role, fields in self._told.items():
            if role in ("sensor", "at") and role not in proposal.feed:
                proposal.set(role, fields)
            elif fields and role not in FIELD_KEYS and f"values.{role}" not in proposal.feed:
                self._take(role, fields[0])
        if (
            0 <= np.nanmin(t) < _HOUR
            and _DAY - _HOUR < np.nanmax(t) < _DAY
            and t[np.isfinite(t)][0] > t[np.isfinite(t)][-1]
        ):
            proposal.notes.append("The times have no date, so tracks restart after midnight; to avoid that, add one.")
        elif not sample.topics and share_out_of_order(t, labels) > _MOST_OUT_OF_ORDER:
            proposal.set("sort", True, "the rows are not in time order, so replay reads them all first")

    def _guess_position(self, t: Numbers) -> Fixes | None:
        """Chooses the model, but for the height. Returns nothing for ranges and signal strengths."""
        sample, model, told = self._sample, self._proposal.model, self._told.keys()
        wants_plane, wants_readings = (
            model == "flat" or "x" in told,
            model in ("uwb", "ble") or {"range", "rssi"} & told,
        )
        lat, lon, x, y, z, distance, rssi = map(self._find, ("lat", "lon", "x", "y", "z", "range", "rssi"))
        if "lat" in told or not (wants_plane or wants_readings):
            if not (lat or lon or x) and (pair := sample.pair()):
                lat, lon = pair
                self._proposal.notes.append(f"If {lat} is the longitude, pass --field 'lon={lat}' --field 'lat={lon}'.")
            if lat and lon:
                return self._take_place(t, lat, lon)
        place = [name for name in (x, y, z) if name] if x and y else []
        # Beside a reading, a position that keeps coming back is the sensor's.
        stands = not place or sample.labels(place).max() < len(sample.rows) / 10
        if (distance or rssi) and (stands or wants_readings) and not wants_plane:
            self._guess_readings(distance, rssi, place)
            return None
        if x and y:
            return self._take_plane(t, x, y)
        for name, role in itertools.product(sample.names, ("lat", "lon")):
            if vocabulary.likeness(name, role) and not sample.is_numeric(name, role):
                first = next(filter(None, sample.cells(name)), "")
                raise TrackerError(f"expected degrees in {name}, got {first!r:.40}")
        raise TrackerError(
            f"found no position among {', '.join(sample.names):.400}; wanted lat and lon, x and y, range or rssi:"
            " name them as in --field lat=FIELD"
        )

    def _take_place(self, t: Numbers, lat: str, lon: str) -> Fixes:
        north, east = self._take("lat", lat) * self._signs("lat"), self._take("lon", lon) * self._signs("lon")
        if np.nanmedian(abs(north)) > 90 or np.nanmedian(abs(east)) > 360:
            raise TrackerError(f"{lat} and {lon} are not in degrees; pass factors, as in --unit lat=1e-7")
        if self._kind == "ships":
            self._proposal.choose("ships", "the fields are those of AIS")
        else:
            self._proposal.choose("land", "for people, vehicles and animals")
        return Fixes(t, east, np.where(abs(north) <= 90, north, np.nan), geodetic=True)

    def _signs(self, role: str) -> Numbers | float:
        for name in self._sample.names:
            sides = [str(cell or "").strip().lower() for cell in self._sample.cells(name)]
            if any(sides) and set(sides) - {""} <= _HEMISPHERES[role] and name not in self._used:
                self._used.add(name)
                self._proposal.set(f"hemispheres.{role}", name, "its letters give the sign")
                return np.where(np.isin(sides, ["s", "w"]), -1.0, 1.0)
        return 1.0

    def _take_plane(self, t: Numbers, x: str, y: str) -> Fixes:
        east, north = self._take("x", x), self._take("y", y)
        self._proposal.choose("flat", "positions on a plane, in metres unless --unit says otherwise")
        if np.nanmax(abs(east)) <= 180 and 1 < np.nanmax(abs(north)) <= 90 and np.nanstd(east) + np.nanstd(north) < 0.5:
            self._proposal.notes.append(f"If {x} and {y} are degrees, pass --field lon={x} --field lat={y}.")
        return Fixes(t, east, north, geodetic=False)

    def _guess_readings(self, distance: str | None, rssi: str | None, place: list[str]) -> None:
        sample, proposal = self._sample, self._proposal
        for role, name in ("range", distance), ("rssi", rssi):
            if name:
                self._take(role, name)
        if rssi and (self._kind == "ble" or not distance):
            self._proposal.choose("ble", "signal strengths at several receivers")
        else:
            self._proposal.choose("uwb", "ranges to several anchors")
        listed = [name for name in sample.names if name.startswith("at[")]
        if at := self._told.get("at", listed or place):
            proposal.set("at", "at" if at == listed else at, "the sensor's position, in metres")
        free = [name for name in sample.names if name not in {*self._used, *at}]
        if sensor := self._told["sensor"] if "sensor" in self._told else guess_sensor(sample, free, at):
            proposal.set("sensor", sensor, f"{sample.labels(sensor).max() + 1:,} in the sample")
        elif not at:
            raise TrackerError("no field says which sensor took a reading; pass --field sensor=FIELD")
        self._used |= {*sensor, *at}

    def _guess_velocity(self, fixes: Fixes, labels: Labels, speed: str | None, course: str | None) -> None:
        proposal = self._proposal
        if not speed:
            return
        if "units.speed" not in proposal.feed:
            named, covered = vocabulary.unit_in(speed, "speed"), fixes.speed_unit(labels, self._known("speed", speed))
            own = "m/s" if (speed, proposal.feed["t"]) == ("speed", "t") else None
            # The name decides between the two units that the distance hardly can.
            if not (unit := named if {named, covered} == {"knots", "mph"} else covered or named or own):
                proposal.notes.append(
                    f"The distance covered does not settle the unit of {speed}, so speed and course are left out;"
                    " to use them, pass --unit speed=m/s, knots, km/h or mph."
                )
                return
            reason = "by the distance covered" + f", though its name says {named}" * (named not in (None, unit))
            proposal.set("units.speed", unit, reason if unit == covered else "as its name says")
        self._take("speed", speed)
        if not course:
            return
        given = self._known("course", course)
        error, in_radians = (fixes.course_error(labels, each) for each in (given, np.degrees(given)))
        if "units.course" not in proposal.feed and error and error > _WIDEST_COURSE_ERROR:
            if in_radians is not None and in_radians < _WIDEST_COURSE_ERROR and np.nanmax(given) < 7:
                proposal.set("units.course", "radians", "by the way taken")
            elif "course" not in self._told and vocabulary.unit_in(course, "course") != "radians":
                proposal.notes.append(f"{course} is not the direction of travel from north, and is left out.")
                return
        self._take("course", course)

    def _guess_height(self, fixes: Fixes, labels: Labels) -> None:
        proposal = self._proposal
        if not (alt := self._find("alt")):
            return
        unnamed = "units.alt" not in proposal.feed and not vocabulary.unit_in(alt, "alt")
        low, high = np.nanpercentile(self._take("alt", alt), [5, 95])
        flying = high - low > _FLYING_CLIMB and (fixes.roughness(labels) or (0, 0))[1] > _FLYING_SPEED
        if unnamed:
            # Aviation gives heights in feet wherever it gives speeds in knots.
            feet = (flying or self._kind == "aircraft") and proposal.feed.get("units.speed") == "knots"
            proposal.set(
                "units.alt", "ft" if feet else "m", f"assumed; otherwise pass --unit alt={'m' if feet else 'ft'}"
            )
        if self._kind == "aircraft" or (flying and self._kind != "ships"):
            self._proposal.choose(
                "aircraft", "by the names of the fields" if self._kind == "aircraft" else "they fly", anew=True
            )
        if proposal.model != "aircraft" and "alt" not in self._told:
            del proposal.feed["values.alt"]
            proposal.feed.pop("units.alt", None)
        elif climb := self._find("climb"):
            if "units.climb" not in proposal.feed and not vocabulary.unit_in(climb, "climb"):
                unit = "ft/min" if proposal.feed.get("units.alt") == "ft" else "m/s"
                proposal.set("units.climb", unit, "to go with the height; otherwise pass --unit climb=UNIT")
            self._take("climb", climb)

    def _guess_accuracy(self, name: str | None) -> None:
        numbers = self._sample.numbers(name) if name else np.zeros(0)
        # An acceleration has both signs, and AIS has a flag of this name.
        plausible = (numbers[numbers != -1] < 0).sum() == 0 and not {*numbers[numbers > 0]} <= {1.0}
        if name and (plausible or "accuracy" in self._told):
            radius = {"accuracy", "acc", "hacc"} & {*vocabulary.words(name)}
            self._proposal.set("accuracy", name, "each fix's own" + ", as a standard deviation" * (not radius))
            if radius:
                self._proposal.set("accuracy_is", "r68", "assumed, as phones state it; or r95, or std")
            self._unit_from_name("accuracy", name)

    def _guess_filter(self) -> None:
        sample, proposal = self._sample, self._proposal
        for name in sample.names:
            flags = {str(cell).strip().lower() for cell in sample.cells(name) if cell is not None}
            if vocabulary.words(name) in (("valid",), ("is", "valid")) and {"true"} <= flags <= {"true", "false"}:
                proposal.set(f"only.{name}", True)
        first = next(field for key, field in proposal.feed.items() if key.startswith("values."))
        if isinstance(sample.rows, Records) and sample.cells(first).count(None) > len(sample.rows) / 10:
            proposal.set("needs", first, "other kinds of message are ignored")

    def _find(self, role: str) -> str | None:
        if role in self._told:
            return next(iter(self._told[role]), None)
        sample = self._sample
        named = [(rank, name) for name in sample.names if (rank := vocabulary.likeness(name, role))]
        named.sort(key=lambda pair: pair[0])
        return next((name for _, name in named if name not in self._used and sample.is_numeric(name, role)), None)

    def _codes(self, role: str, name: str) -> list[Any]:
        """For unknown values: AIS has its own, and many devices write -1 where nothing can be negative."""
        numbers = self._sample.numbers(name, role)
        minus_one = role in ("speed", "course", "range") and {*numbers[numbers < 0]} == {-1.0}
        return (_AIS_CODES.get(role, []) if self._kind == "ships" else []) + [-1] * minus_one

    def _known(self, role: str, name: str) -> Numbers:
        numbers = self._sample.numbers(name, role)
        return np.where(np.isin(numbers, self._codes(role, name)), np.nan, numbers)

    def _take(self, role: str, name: str) -> Numbers:
        """Returns its numbers, in SI."""
        proposal = self._proposal
        if not np.isfinite(known := self._known(role, name)).any():
            raise TrackerError(f"{name} holds no number that could be a {role}; pass --field {role}=FIELD")
        self._used.add(name)
        proposal.set(f"values.{role}", name)
        self._unit_from_name(role, name)
        if codes := self._codes(role, name):
            proposal.set(f"unknown.{role}", codes, "AIS's code" if self._kind == "ships" else "as in the sample")
        return known * Feed.model_validate({"units": proposal.table().get("units", {})}).factor(role)

    def _unit_from_name(self, role: str, name: str) -> None:
        if f"units.{role}" not in self._proposal.feed and (unit := vocabulary.unit_in(name, role)) not in (None, *_SI):
            self._proposal.set(f"units.{role}", unit, "as its name says")
