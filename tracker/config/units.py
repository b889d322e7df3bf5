"""The units in which a feed may give each quantity, and their sizes in SI and degrees."""

import math

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86400.0}
LENGTH_UNITS = {"m": 1.0, "mm": 1e-3, "cm": 0.01, "km": 1000.0, "ft": 0.3048, "mi": 1609.344, "nmi": 1852.0}
SPEED_UNITS = {
    "m/s": 1.0,
    "knots": 1852 / 3600,
    "km/h": 1 / 3.6,
    "mph": 0.44704,
    "cm/s": 0.01,
    "ft/s": 0.3048,
    "ft/min": 0.3048 / 60,
}
ANGLE_UNITS = {"degrees": 1.0, "radians": 180 / math.pi}
UNITS = TIME_UNITS | LENGTH_UNITS | SPEED_UNITS | ANGLE_UNITS

_UNITS_OF = {
    name: units
    for names, units in (
        ("t age tdoa", TIME_UNITS),
        ("x y z alt range at accuracy", LENGTH_UNITS),
        ("speed climb vx vy vz", SPEED_UNITS),
        ("lat lon course bearing elevation heading", ANGLE_UNITS),
    )
    for name in names.split()
}
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "s": "sec seconds",
        "ms": "millis milliseconds",
        "us": "µs micros microseconds",
        "ns": "nanos nanoseconds",
        "min": "minutes",
        "h": "hours",
        "d": "days",
        "m": "metres meters",
        "ft": "feet",
        "m/s": "mps",
        "knots": "knot kn kt kts",
        "km/h": "kmh kph kmph",
        "ft/min": "fpm",
        "degrees": "deg",
        "radians": "rad",
    }.items()
    for spelling in spellings.split()
}


def unit_named(word: str) -> str | None:
    word = _SPELLINGS.get(word.lower(), word.lower())
    return word if word in UNITS else None


def units_of(name: str) -> dict[str, float]:
    """Those that a quantity may be given in, with the size of each."""
    return _UNITS_OF.get(name, UNITS)
