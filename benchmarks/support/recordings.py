"""Made-up inputs of any size, and files of them in each format that the commands read."""

import itertools
import json
from datetime import UTC, datetime

import numpy as np

from tracker.ingest.captures import Capture, write_capture

EPOCH, DEGREE, KNOT = 1767225600, 111_195, 1852 / 3600
STAY, SIDE = 0.85, 10_000.0


def fleet(rows):
    """How many targets there are in a recording of many."""
    return round(rows**0.5)


def movement(rows, targets, noise=1.0, density=0.05):
    """(target, t, x, y, vx, vy) in time order, about once a second. With no `noise` it is the truth."""
    rng, shape = np.random.default_rng(0), (-(-rows // targets), targets, 2)
    kicks = rng.normal(0, density**0.5, shape)
    velocity = rng.normal(0, 3, shape[1:]) + kicks.cumsum(axis=0)
    place = rng.uniform(0, 20_000, shape[1:]) + (velocity - kicks / 2).cumsum(axis=0) + rng.normal(0, noise, shape)
    step, target = np.divmod(np.arange(rows), targets)
    states = np.dstack([place, velocity + rng.normal(0, noise / 10, shape)]).reshape(-1, 4)[:rows]
    return zip(target.tolist(), (EPOCH + step + target / targets).tolist(), *states.T.tolist(), strict=True)


def regimes(seed, steps, states=4):
    """Times and values of an HMM whose means are 0, 2, 4 and so on, and whose state stays with chance STAY."""
    rng = np.random.default_rng(seed)
    path = np.cumsum(rng.choice(states, steps, p=[STAY, *[(1 - STAY) / (states - 1)] * (states - 1)])) % states
    return np.arange(float(steps)), 2.0 * path + rng.normal(size=steps)


def voyages(rows, targets):
    """(target, moment, lat, lon, speed, course)."""
    for target, t, x, y, vx, vy in movement(rows, targets, 3.0, 1e-5):
        lat, course = 59 + y / DEGREE, np.degrees(np.arctan2(vx, vy)) % 360
        yield target, datetime.fromtimestamp(t, UTC), lat, 10 + x / DEGREE / 0.515, (vx**2 + vy**2) ** 0.5, course


def zones():
    """As TOML: 100 circles and hexagons in turn, which cover about a quarter of a square of SIDE."""
    angles, tables = np.radians(np.arange(0, 360, 60)), []
    for number, (x, y) in enumerate(itertools.product(SIDE * (np.arange(10) + 0.5) / 10, repeat=2)):
        corners = np.column_stack([x + 300 * np.cos(angles), y + 300 * np.sin(angles)]).tolist()
        tables += [f"[zones.z{number}]", f"polygon = {corners}" if number % 2 else f"x = {x}\ny = {y}\nradius = 300"]
    return "\n" + "\n".join(tables)


def write(path, lines, head="", tail=""):
    with path.open("w") as file:
        file.write(head)
        file.writelines(lines)
        file.write(tail)


def fleet_csv(path, rows, noise=1.0):
    lines = (f"target-{id},{t:.3f},{x:.2f},{y:.2f}\n" for id, t, x, y, *_ in movement(rows, fleet(rows), noise))
    write(path, lines, "id,t,x,y\n")


def truth_csv(path, rows):
    fleet_csv(path, rows, noise=0.0)


def crowd_csv(path, rows):
    """Ten fixes of each target."""
    write(path, (f"{id},{t:.3f},{x:.2f},{y:.2f}\n" for id, t, x, y, *_ in movement(rows, rows // 10)), "id,t,x,y\n")


def lone_jsonl(path, rows):
    """One target, with ISO stamps."""
    fixes = ((datetime.fromtimestamp(t, UTC).isoformat(), x, y) for _, t, x, y, *_ in movement(rows, 1))
    write(path, (f'{{"id": "lone", "t": "{t}", "x": {x:.2f}, "y": {y:.2f}}}\n' for t, x, y in fixes))


def fleet_capture(path, rows):
    """As `record` writes it."""
    captures = (
        Capture(f"tracker/plane/obs/{id}", f'{{"t":{t:.3f},"x":{x:.2f},"y":{y:.2f}}}'.encode(), t + 0.01)
        for id, t, x, y, *_ in movement(rows, fleet(rows))
    )
    write(path, (write_capture(each).decode() for each in captures))


def ferries_csv(path, rows):
    """For `examples/ferries.toml`: a spreadsheet's export, with local dates and decimal commas."""
    lines = (
        f"Ferry {id};{moment:%d/%m/%Y;%H:%M:%S};{lat:.6f};{lon:.6f};{speed / KNOT:.1f};{course:.0f}\n".replace(".", ",")
        for id, moment, lat, lon, speed, course in voyages(rows, fleet(rows))
    )
    write(path, lines, "Vessel;Date;Time;Latitude;Longitude;Speed (kn);Course\n")


def lone_gpx(path, rows):
    points = (
        f'<trkpt lat="{lat:.6f}" lon="{lon:.6f}"><ele>12</ele><time>{moment:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n'
        for _, moment, lat, lon, *_ in voyages(rows, 1)
    )
    write(path, points, '<gpx version="1.1"><trk><name>lone</name><trkseg>\n', "</trkseg></trk></gpx>\n")


def chain_json(path, rows):
    """For `initial-state`: a slow hidden chain of eight states, seen at steps up to 1,000."""
    rng = np.random.default_rng(0)
    transition = 0.995 * np.eye(8) + 0.005 * rng.dirichlet(np.ones(8), 8)
    seen = [{"step": step, "value": value} for step, value in rng.integers([1000, 5], size=(rows, 2)).tolist()]
    problem = {"transition": transition.tolist(), "emission": rng.dirichlet(np.ones(5), 8).tolist()}
    path.write_text(json.dumps(problem | {"sampling": "independent", "observations": seen}))


WRITERS = {
    each.__name__.replace("_", "."): each
    for each in (fleet_csv, truth_csv, crowd_csv, lone_jsonl, fleet_capture, ferries_csv, lone_gpx, chain_json)
}
