import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles
from tests.support import build, tracker
from tracker import Outcome

DAY = 86400
SYMBOLS = {"model": "categorical", "values": ["c"], "symbols": [*"pq"], "probabilities": [[1, 0], [0, 1]]}
PARTS = {"radar": {"model": "range_bearing", "std": [1, 1]}, "log": {"model": "velocity", "std": 1}}
VALUES = {
    "walk": lambda k: {"x": k},
    "plane": lambda k: {"x": k, "y": -k},
    "radar": lambda k: {"range": 500 + k, "bearing": k / 10},
    "regimes": lambda k: {"y": k / 2},
    "level": lambda k: {"y": k},
    "vehicle": lambda k: {"x": 3 * k, "y": k * k},
    "ships": lambda k: {"lat": 50 + k / 1e4, "lon": 1, "speed": 3, "course": k},
}


@pytest.mark.parametrize("name", VALUES)
@given(st.lists(st.integers(0, 10), min_size=1, max_size=9), st.randoms(), st.booleans())
def test_shuffling_and_repeating_within_the_allowance_changes_nothing(name, times, random, batched):
    times, ordered = np.sort(times), np.arange(len(times))
    shuffled = np.array(random.sample([*ordered, *random.choices(ordered, k=4)], len(times) + 4))
    tidy, untidy = (tracker(name, targets={"capacity": 1}, outliers={"enabled": name == "ships"}) for _ in range(2))
    tidy.update_many("a", times, **VALUES[name](ordered))
    for rows in [shuffled] if batched else shuffled[:, None]:
        untidy.update_many("a", times[rows], **VALUES[name](rows))
    expected, found = tidy.posterior("a"), untidy.posterior("a")
    assert (found.n, found.t) == (len(times), times[-1])
    for field in "mean", "cov", "probs":
        if getattr(expected, field) is not None:
            assert getattr(found, field) == pytest.approx(getattr(expected, field), rel=1e-6, abs=1e-6)


def test_particles_with_one_sensor_two_seconds_behind_end_on_the_sorted_run_and_hold_nothing_back():
    sensors = {"left": {"model": "range", "std": 1, "at": [0, 0]}, "right": {"model": "range", "std": 1, "at": [40, 0]}}
    tidy, live = (build(motion={"model": "constant_velocity", "noise": 0.1}, sensors=sensors) for _ in range(2))
    readings = [{"t": k / 2, "sensor": [*sensors][k % 2], "range": 30 + k / 5} for k in range(40)]
    for reading in readings:
        tidy.update("a", **reading)
    for reading in sorted(readings, key=lambda reading: reading["t"] + 2 * (reading["sensor"] == "right")):
        assert live.update("a", **reading).t >= reading["t"]
    assert repr(live.posterior("a")) == repr(tidy.posterior("a"))


def test_a_long_lag_does_not_lengthen_the_allowance():
    walk = tracker("walk", output={"lag": 15})
    walk.update_many("a", np.arange(20) / 10, x=0)
    assert walk.update("a", t=1.05, x=1).outcome == Outcome.TOO_LATE


def test_a_whole_scan_may_leap_together():
    outcomes = tracker("walk").update_many(["a", "b", "c"], [0, 365 * DAY, 365 * DAY], x=0)
    assert set(outcomes) == {Outcome.STARTED}


def test_many_targets_each_late_by_a_different_amount():
    rng, targets, steps = np.random.default_rng(0), 100, 90
    t, x = rng.uniform(0.5, 1, (targets, steps)).cumsum(axis=1), rng.normal(size=(targets, steps))
    arrival = np.argsort((t + rng.uniform(0, 4, t.shape)).ravel())
    walk = tracker("walk")
    outcomes = walk.update_many(arrival // steps, t.ravel()[arrival], x=x.ravel()[arrival])
    assert set(outcomes) == {Outcome.STARTED, Outcome.APPLIED, Outcome.REPLAYED}
    for target in range(targets):
        posterior, (mean, variance, loglik) = walk.posterior(target), oracles.walk_posterior(t[target], x[target])
        newest = loglik - oracles.walk_posterior(t[target, :-1], x[target, :-1])[2]
        assert (posterior.mean["x"], posterior.cov[0, 0], posterior.loglik) == pytest.approx((mean, variance, newest))


@pytest.mark.parametrize(
    ("earlier", "t", "outcome"),
    [
        ([100], 90, Outcome.REPLAYED),
        ([100], 89.9, Outcome.TOO_LATE),
        (range(1, 9), 0.5, Outcome.REPLAYED),
        (range(1, 10), 0.5, Outcome.TOO_LATE),
        (range(20), 11.5, Outcome.REPLAYED),
        (range(20), 10.5, Outcome.TOO_LATE),
    ],
)
def test_the_allowance_is_ten_seconds_and_eight_observations(earlier, t, outcome):
    walk = tracker("walk")
    walk.update_many("a", earlier, x=0)
    posterior = walk.update("a", t=t, x=1)
    assert (posterior.outcome, posterior.t) == (outcome, max(earlier))
    assert posterior.n == len(earlier) + (outcome == Outcome.REPLAYED)


def test_the_same_reading_from_a_second_sensor_counts():
    walk = tracker("walk")
    posterior = [walk.update("a", t=1, x=1, sensor=name) for name in ("left", "right", "left")][-1]
    assert (posterior.mean["x"], posterior.cov[0, 0], posterior.n) == pytest.approx((0.8, 0.4, 2))


@pytest.mark.parametrize("name", ["walk", "radar"])
def test_more_readings_of_one_instant_than_the_history_holds_count_once_each(name):
    tracking = tracker(name)
    for expected in Outcome.APPLIED, Outcome.DUPLICATE:
        assert set(tracking.update_many("a", np.full(24, 5), **VALUES[name](np.arange(24)))[1:]) == {expected}
    assert tracking.posterior("a").n == 24


@pytest.mark.parametrize(
    ("sections", "readings"),
    [
        (
            {
                "chain": {"states": [*"ab"], "start": [1, 0], "transition": [[0.5, 0.5], [0, 1]]},
                "sensors": {"s": SYMBOLS},
            },
            [{"t": 0, "c": "p"}, {"t": 1, "c": "q"}, {"t": 2, "c": "p"}, {"t": 3, "c": "q"}],
        ),
        *[
            (
                {"motion": {"model": "constant_velocity", "noise": 1}, "sensors": PARTS, "filter": {"kind": kind}},
                [{"t": 0, "vx": 3}, {"t": 1, "range": 50, "bearing": 9}, {"t": 1, "vy": 2}, {"t": 2, "vx": 5}],
            )
            for kind in ("particle", "ukf")
        ],
    ],
    ids=["impossible", "particles", "ukf"],
)
def test_the_order_of_arrival_does_not_decide_which_readings_are_refused(sections, readings):
    found = set()
    for order in itertools.permutations(readings):
        trk = build(**sections, targets={"capacity": 1})
        for reading in order:
            trk.update_many("a", **reading)
        found.add(repr(trk.posterior("a")))
    assert len(found) == 1
    assert (trk.posterior("a").n, trk.posterior("a").t) == (3, readings[-1]["t"])


def test_a_lone_stamp_months_ahead_is_refused_but_a_stream_may_move_on():
    walk = tracker("walk")
    outcomes = walk.update_many("a", np.array([0, 1, 365, 365, 2, 300, 301, 400, 500]) * DAY, x=0)
    assert list(np.flatnonzero(outcomes == Outcome.FUTURE)) == [2, 3]


def test_with_no_place_but_those_of_established_targets_a_new_one_is_refused_and_the_others_go_on():
    outcomes = tracker("walk", targets={"capacity": 2}).update_many([1, 2, 1, 2, 3, 1], [0, 0, 1, 1, 2, 2], x=0)
    assert list(outcomes[-2:]) == [Outcome.AT_CAPACITY, Outcome.APPLIED]


@pytest.mark.parametrize("name", ["plane", "radar"])
def test_targets_can_move_to_another_bank_with_their_history(name):
    old, new = tracker(name), tracker(name)
    for t in range(12):
        old.update_many(["a", "b", "c"], t, **VALUES[name](t))
    new.update("other", t=0, **VALUES[name](0))
    new._tracking.bank.restore(old._tracking.bank.export(np.array([2, 0])))
    for id in "a", "c":
        assert repr(new.update(id, t=8.5, **VALUES[name](1))) == repr(old.update(id, t=8.5, **VALUES[name](1)))


def test_a_plane_target_takes_at_most_2_kb():
    trk = tracker("plane", targets={"capacity": 1000})
    for t in range(10):
        trk.update_many(np.arange(1000), t, x=1.0, y=2.0)
    assert sum(each.nbytes for each in trk._tracking.bank.arrays()) / 1000 <= 1700


def test_a_field_that_first_comes_late_is_absent_from_the_readings_before_it():
    fixes = [{"t": t, "x": t, "y": 1.0} for t in range(6)] + [{"t": 2.5, "x": 9, "y": 1, "std": 3, "sensor": "s"}]
    late, orderly = tracker("plane"), tracker("plane")
    for trk, order in (late, fixes), (orderly, sorted(fixes, key=lambda fix: fix["t"])):
        trk.update("other", t=0, x=0, y=0)
        for fix in order:
            trk.update("a", **fix)
        assert trk.update("other", t=0, x=0, y=0).outcome == trk.update("a", **fixes[4]).outcome == Outcome.DUPLICATE
    assert repr(late.posterior("a")) == repr(orderly.posterior("a"))


@pytest.mark.parametrize("name", VALUES)
def test_one_observation_gives_the_same_alone_as_in_a_block(name):
    alone, together = tracker(name), tracker(name)
    for t in range(8):
        posterior = alone.update(3, t=t, **{key: float(value) for key, value in VALUES[name](t).items()})
        together.update_many(np.arange(100), t, **VALUES[name](t))
    for field in "mean", "cov", "probs", "r95", "loglik":
        expected = getattr(together.posterior(3), field)
        assert getattr(posterior, field) == (None if expected is None else pytest.approx(expected, rel=1e-9, abs=1e-9))
