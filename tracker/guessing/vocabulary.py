"""What people call things in their columns and fields."""

import re
from collections.abc import Iterable
from functools import cache

from tracker.config.units import unit_named, units_of

# Best first. A phrase is its words run together.
_NAMES = {
    "t": "t fixtime timestamp datetime time tst ts stamp epoch unixtime utc date zeit fecha now when seconds sec"
    " millis elapsed step frame",
    "lat": "lat latitude latitud breitengrad breite",
    "lon": "lon longitude lng long longitud längengrad länge",
    "alt": "alt altitude ele elevation height altura höhe",
    "x": "x posx easting east",
    "y": "y posy northing north",
    "z": "z posz",
    "speed": "speed sog speedoverground groundspeed gs spd velocity vel geschwindigkeit vitesse velocidad",
    "course": "course cog courseoverground track truetrack bearing heading hdg direction kurs",
    "climb": "climb verticalrate verticalspeed vertrate climbrate",
    "range": "range distance dist",
    "rssi": "rssi rss signalstrength dbm",
    "accuracy": "accuracy horizontalaccuracy hacc acc eph locationerror positionerror horizontalerror std sigma",
}
# Beside a quantity's name, these say that the column holds something else.
_OTHER = (
    "error err std sigma var variance accuracy acc dop origin dest destination home start end first prev previous next"
    " min max avg mean delta diff total limit wind air vertical vert rate type id to eta zone offset duration ref"
    " receiver station angular"
)
_SECOND_HAND = "received receive rx server created inserted updated upload logged local"
_TARGETS = (
    "mmsi icao icao24 hex imei individual animal vehicle veh vessel ship aircraft device dev tag beacon target object"
    " unit asset tracker user person agent drone bus car taxi plate registration imo callsign mac tid"
)
_TRACKS = "id identifier name track trajectory traj trip flight serial uid label"
_IDENTIFIERS = "id identifier uid uuid name no nr number num ref code serial address addr local unique"
_SENSORS = "sensor anchor receiver gateway node scanner station reader locator room"
_SHIPS = "mmsi imo vessel ship shipname sog navstat"
_AIRCRAFT = "icao icao24 squawk aircraft baro baroaltitude"
_BLUETOOTH = "ble beacon ibeacon mac"

_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[^\W\dA-Z_]+\d*|\d+")
_RATE = re.compile(r"(?<![a-z])(km|cm|ft|m)[/_ ](?:per[_ ])?(h|s|min)(?![a-z])")
# GeoJSON has the longitude first.
_COORDINATES = {"coordinates[0]": "lon", "coordinates[1]": "lat", "coordinates[2]": "alt"}
_LONG_WORD = 8


@cache
def words(name: str) -> tuple[str, ...]:
    """Of the last part of a path, and of the part before if that alone says little."""
    *above, last = re.split(r"\.(?=[^\W\d])", name)
    own = tuple(word.lower() for word in _WORD.findall(_COORDINATES.get(last, last)))
    return (*words(above[-1]), *own) if above and {*own} <= {*_IDENTIFIERS.split(), "value"} else own


def likeness(name: str, role: str) -> tuple[int, int] | None:
    """Lower is better: whether other words stand beside the role's, and which of its names this is."""
    own = [word for index, word in enumerate(words(name)) if not (index and unit_named(word) and word != "min")]
    for rank, wanted in enumerate(names := _NAMES[role].split()):
        if "".join(own) == wanted:
            return 0, rank
    for rank, wanted in enumerate(names):
        phrase = _without(own, wanted)
        if phrase is not None and not _among(phrase, _OTHER):
            return 1, rank
    return None


def _without(own: list[str], wanted: str) -> list[str] | None:
    for first in range(len(own)):
        for stop in range(first + 1, len(own) + 1):
            text = "".join(own[first:stop])
            if text == wanted or (stop == first + 1 and len(wanted) >= _LONG_WORD and wanted in text):
                return own[:first] + own[stop:]
    return None


def is_known(name: str) -> bool:
    return len(name) < 64 and (bool(id_rank(name)) or any(likeness(name, role) for role in _NAMES))


def id_rank(name: str) -> int:
    """3 for the name of a kind of target, 2 for that of a track, 1 for any other identifier, and else 0."""
    if not (own := words(name)):
        return 0
    rest = [word for word in own if word not in _IDENTIFIERS.split()]
    stem = re.sub(r"(id|name|number|ref)$", "", "".join(rest)) if len("".join(rest)) > 4 else "".join(rest)
    if stem in _TARGETS.split():
        return 3
    if stem in _TRACKS.split() or "".join(own) in _TRACKS.split():
        return 2
    return int(own[-1] in ("id", "identifier") or name.startswith("topic"))


def is_sensor(name: str) -> bool:
    rest = [word for word in words(name) if word not in (*_IDENTIFIERS.split(), "mac")]
    return "".join(rest).removesuffix("id") in _SENSORS.split()


def is_second_hand(name: str) -> bool:
    """Of a time: whether it is that of a message's handling, or of a local clock."""
    return _among(words(name), _SECOND_HAND)


def unit_in(name: str, role: str) -> str | float | None:
    if rate := _RATE.search(name.lower()):
        return unit if (unit := f"{rate[1]}/{rate[2]}") in units_of(role) else None
    for word in reversed(words(name)):
        if role in ("lat", "lon") and word in ("e5", "e6", "e7"):
            return float(f"1e-{word[1]}")
        if (named := "m/s" if (role, word) == ("speed", "ms") else unit_named(word)) in units_of(role):
            return named
    return None


def kind_of_target(names: Iterable[str]) -> str | None:
    every = [word for name in names for word in words(name)]
    kinds = {"ships": _SHIPS, "aircraft": _AIRCRAFT, "ble": _BLUETOOTH}
    return next((kind for kind, telling in kinds.items() if _among(every, telling)), None)


def _among(own: Iterable[str], vocabulary: str) -> bool:
    return not {*own}.isdisjoint(vocabulary.split())
