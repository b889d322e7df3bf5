"""Outliers, wrong locks, wrong clocks and long silences."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines import receive, take_posteriors
from tests.support import config, draw, model, tracker, vector
from tracker import Outcome, Tracker
from tracker.pipeline import Pipeline

GATED = {"outliers": {"enabled": True}}
HOUR, EPOCH = 3600, 1_767_225_600


def on_a_plane(x, y):
    return {"x": x, "y": y}


def on_radar(x, y):
    return {"range": np.hypot(x + 900, y), "bearing": np.degrees(np.arctan2(x + 900, y))}


def on_the_earth(x, y):
    return {"lat": 45 + y / 111_132, "lon": 10 + x / 78_847}


def place(posterior):
    mean = posterior.mean
    if "lat" in mean:
        return np.array([(mean["lon"] - 10) * 78_847, (mean["lat"] - 45) * 111_132])
    return np.array([mean["x"], mean["y"]]) - [900 * (posterior.id == "radar"), 0]


HARDY = {"proposal": "guided", "regularise": True, "resample_below": 0.5}
UKF = {
    "motion": {"model": "constant_velocity", "noise": 0.05},
    "sensors": {"radar": {"model": "range_bearing", "std": [5, 0.5]}},
}
FAMILIES = {
    "kalman": (lambda: tracker("plane", **GATED, targets={"capacity": 2}), "a", on_a_plane),
    "ukf": (lambda: Tracker(model(**UKF, **GATED, learning={"enabled": False})), "radar", on_radar),
    "particles": (lambda: tracker("radar", **GATED, filter=HARDY, targets={"capacity": 2}), "radar", on_radar),
    "imm": (lambda: tracker("vehicle"), "a", on_a_plane),
    "ships": (lambda: tracker("ships", targets={"capacity": 2}), "a", on_the_earth),
}


class Scene:
    """A target that goes east at 2 m/s."""

    def __init__(self, family):
        make, self.id, self.values = FAMILIES[family]
        self.tracker = make()

    def send(self, t, x=None, y=0.0):
        x = 2.0 * t if x is None else x
        return self.tracker.update(self.id, t, **self.values(x + np.sin(7 * t) / 2, y + np.cos(5 * t) / 2))

    def run(self, times):
        return [self.send(t) for t in times][-1]


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


def whole(posterior):
    return repr(posterior), posterior.cov.tolist(), posterior.loglik


def test_a_wild_fix_gives_a_coasted_posterior_and_leaves_the_run_as_it_was_without_it(family):
    clean, dirty = Scene(family), Scene(family)
    clean.run(range(20))
    before, wild = dirty.run(range(20)), dirty.send(19.5, 3e6, 2e6)
    assert (wild.outcome, wild.t, wild.n) == (Outcome.OUTLIER, 19.5, 20)
    assert (wild.mean, wild.r95) == (before.predict(0.5).mean, before.predict(0.5).r95)
    assert whole(dirty.run(range(20, 30))) == whole(clean.run(range(20, 30)))


def test_every_third_fix_at_one_far_point_changes_nothing(family):
    clean, dirty = Scene(family), Scene(family)
    outcomes = {dirty.send(t, 23_000).outcome if t % 3 == 2 else dirty.send(t).outcome for t in range(91)}
    assert outcomes == {Outcome.STARTED, Outcome.APPLIED, Outcome.OUTLIER}
    assert whole(dirty.tracker.posterior(dirty.id)) == whole(clean.run(t for t in range(91) if t % 3 != 2))


def test_a_run_of_scattered_outliers_causes_no_restart(family):
    scene, rng = Scene(family), np.random.default_rng(0)
    scene.run(range(20))
    assert {scene.send(t, *rng.uniform(2e4, 2e5, 2)).outcome for t in range(20, 40)} == {Outcome.OUTLIER}
    assert scene.send(40).n == 21


@pytest.mark.parametrize("first", [50, 1], ids=["a jump for good", "a wrong first fix"])
def test_a_wrong_lock_ends_within_five_fixes(family, first):
    scene = Scene(family)
    scene.run(range(first))
    after = [scene.send(t, 10_000) for t in range(first, first + 5)]
    assert [each.outcome for each in after] == [*[Outcome.OUTLIER] * 3, Outcome.RESTARTED, Outcome.APPLIED]
    assert after[-1].n == 5
    assert np.linalg.norm(place(after[-1]) - [10_000, 0]) < min(after[-1].r95, 30)


def test_a_receiver_without_a_fix_never_pulls_a_ship_to_zero_zero():
    scene = Scene("ships")
    scene.run(range(20))
    assert {scene.tracker.update("a", t, lat=0, lon=0).outcome for t in range(20, 60)} == {Outcome.OUTLIER}
    assert scene.send(60).outcome == Outcome.APPLIED


def test_a_wild_speed_does_not_cost_the_fix():
    ships = tracker("ships")
    for t in range(0, 300, 10):
        posterior = ships.update("a", t, **on_the_earth(5 * t, 0), speed=90 if t > 100 else 5, course=90)
    assert posterior.n == 30
    assert posterior.mean["speed"] == pytest.approx(5, abs=0.5)


def test_velocities_that_fit_do_not_hold_up_a_restart():
    scene = Scene("ships")
    scene.run(range(20))
    for t in range(20, 24):
        assert scene.tracker.update("a", t - 0.5, speed=2, course=90).outcome == Outcome.APPLIED
        outcome = scene.send(t, 10_000).outcome
    assert outcome == Outcome.RESTARTED


def test_ranges_alone_find_a_tag_that_was_carried_off():
    uwb, anchors = tracker("uwb", filter={"particles": 500}), np.array([[0, 0, 2], [40, 0, 2], [40, 30, 2], [0, 30, 2]])
    for k in range(400):
        at, true = anchors[k % 4], np.array([5, 5, 1] if k < 200 else [33, 21, 1])
        posterior = uwb.update("a", k / 40, at=at, range=np.linalg.norm(true - at) + np.sin(k) / 30)
        if 40 < k < 200 or k > 260:
            assert np.linalg.norm(vector(posterior)[:2] - true[:2]) < 0.3


def test_an_hmm_passes_over_what_no_state_explains_and_recovers_from_a_dead_end():
    clean, dirty = (tracker("regimes", **GATED) for _ in range(2))
    for t, y in enumerate([0.1, 0.2, 500, 5.9, 6.1]):
        assert (dirty.update("a", t, y=y).outcome == Outcome.OUTLIER) == (y == 500)
        clean.update_many("a", t, y=y if y < 500 else None)
    assert dirty.posterior("a").probs == clean.posterior("a").probs

    sensor = {"model": "categorical", "values": ["c"], "symbols": [*"pq"], "probabilities": [[1, 0], [0, 1]]}
    chain = {"states": [*"ab"], "transition": [[0.5, 0.5], [0, 1]]}
    stuck = Tracker(model(chain=chain, sensors={"s": sensor}, **GATED))
    assert stuck.update_many("a", np.arange(7), c=[*"pqppppp"]).tolist()[2:6] == [Outcome.IMPOSSIBLE] * 3 + [
        Outcome.RESTARTED
    ]
    assert stuck.posterior("a").probs["a"] == 1


@pytest.mark.parametrize(
    ("dimensions", "kind", "sensor"),
    [
        (1, "kalman", "position"),
        (2, "kalman", "position"),
        (3, "kalman", "position"),
        (3, "ukf", "range_bearing"),
        (2, "particle", "position"),
    ],
)
def test_a_gate_of_99_percent_refuses_one_in_a_hundred_in_any_dimension(dimensions, kind, sensor):
    sections = {
        "motion": {"model": "constant_velocity", "noise": 0.1, "dimensions": dimensions},
        "sensors": {"s": {"model": sensor, "std": [2.0, 0.1, 0.1][:dimensions] if sensor != "position" else 2.0}},
        "start": {"velocity_variance": 1},
        "filter": {"kind": kind},
        "learning": {"enabled": False},
        "outliers": {"probability": 0.99},
    }
    rows, _ = draw(model(**sections), targets=100, steps=100)
    assert 0.007 < np.mean(Tracker(model(**sections)).update_many(**rows) == Outcome.OUTLIER) < 0.018


def test_under_heavy_tails_such_a_gate_refuses_no_more():
    gated = config("vehicle", outliers={"probability": 0.99}, learning={"enabled": False})
    assert (
        0.001 < np.mean(Tracker(gated).update_many(**draw(gated, targets=100, steps=100)[0]) == Outcome.OUTLIER) < 0.012
    )


@pytest.mark.parametrize("kind", ["ekf", "ukf", "particle"])
def test_the_gate_takes_a_bearing_the_short_way_round(kind):
    trk = Tracker(model(**UKF, filter={"kind": kind}, outliers={"probability": 0.999999}))
    trk.update_many("a", np.arange(5), range=1000, bearing=179)
    assert trk.update("a", 5, range=1000, bearing=-179).outcome == Outcome.APPLIED
    assert trk.update("a", 6, range=1000, bearing=-0.3).outcome == Outcome.OUTLIER


@given(st.permutations(range(1, 9)), st.sets(st.integers(2, 8), max_size=3))
def test_the_order_of_arrival_does_not_decide_what_is_an_outlier(order, wild):
    found = []
    for times in range(1, 9), order:
        scene = Scene("imm")
        scene.send(0)
        for t in times:
            scene.send(t, 1e5 * t if t in wild else None)
        posterior = scene.tracker.posterior("a")
        found.append((repr(posterior), posterior.smoothed.t, posterior.smoothed.mean))
    assert found[0] == found[1]
    assert posterior.n == 9 - len(wild)


@pytest.mark.parametrize("name", ["plane", "radar"])
def test_the_smoothed_past_is_that_of_the_run_without_the_outlier(name):
    values = on_a_plane if name == "plane" else on_radar
    clean, dirty = (tracker(name, **GATED, output={"lag": lag}, targets={"capacity": 1}) for lag in (3, 4))
    for t in range(10):
        expected, found = (each.update("a", t, **values(2 * t, np.sin(t))) for each in (clean, dirty))
        if t == 7:
            dirty.update("a", 7.5, **values(9e4, 0))
    assert (found.smoothed.t, found.smoothed.mean) == (6, expected.smoothed.mean)


def test_a_whole_series_is_smoothed_round_outliers_and_across_a_jump(family):
    scene, t = Scene(family), np.arange(60)
    x = np.where(t < 40, 2.0 * t, 10_000)
    series = scene.tracker.smooth(t, **scene.values(np.where(t == 20, 2e6, x), np.sin(t)))
    assert np.flatnonzero(series.outcomes == Outcome.OUTLIER).tolist() == [20]
    assert np.flatnonzero(series.outcomes == Outcome.RESTARTED).tolist() == [40]
    east = (series.mean[:, 1] - 10) * 78_847 if family == "ships" else series.mean[:, 0] - 900 * (scene.id == "radar")
    assert abs(east - x).max() < 15


def test_an_outlier_reaches_no_refit_and_no_fit():
    learning = config("plane", **GATED)
    rows, _ = draw(learning, targets=4, steps=300)
    rows["x"][50::97] += 3e6
    trk = Tracker(learning)
    assert (trk.update_many(**rows) == Outcome.OUTLIER).sum() == len(rows["x"][50::97])
    for params in trk.model.params, trk.fit(**rows).params:
        assert params == pytest.approx({"motion.noise": 0.05, "sensors.fix.std": 1}, rel=0.25)


def test_noise_that_is_set_a_hundred_times_too_low_is_learned_through_the_gate():
    rows, _ = draw(config("plane", sensors={"fix": {"model": "position", "std": 100}}), targets=5, steps=200)
    trk = Tracker(config("plane", **GATED))
    outcomes = trk.update_many(**rows)
    assert set(outcomes[200:]) == {Outcome.APPLIED}
    assert trk.model.params["sensors.fix.std"] == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("back", [EPOCH + 100, HOUR, 150.5], ids=["to zero", "an hour", "into its own past"])
def test_a_clock_that_restarts_restarts_the_track(family, back):
    scene = Scene(family)
    for t in range(-100, 100):
        scene.send(EPOCH + t, t)
    after = [scene.send(EPOCH + t - back, t) for t in range(100, 110)]
    assert [each.outcome for each in after] == [Outcome.TOO_LATE] * 7 + [Outcome.RESTARTED] + [Outcome.APPLIED] * 2
    assert (after[6].t, after[-1].t, after[-1].n) == (EPOCH + 99, EPOCH + 109 - back, 10)


@pytest.mark.parametrize("length", [30, 400])
def test_a_recording_that_loops_gives_the_same_track_again(length):
    scene = Scene("ships")
    assert len({repr(scene.run(range(length))) for _ in range(3)}) == 1
    assert scene.run(range(10)).t == 9


def test_a_loop_teaches_the_same_noise():
    rows, _ = draw(config("plane"), steps=150)
    trk = Tracker(config("plane", **GATED))
    for _ in range(6):
        trk.update_many(**rows)
    assert trk.model.params["sensors.fix.std"] == pytest.approx(1, rel=0.2)


def test_redeliveries_and_stray_stamps_restart_nothing(family):
    scene, rng = Scene(family), np.random.default_rng(0)
    before = scene.run(range(1000, 1200))
    assert {scene.send(t).outcome for t in range(1020, 1200)} == {Outcome.DUPLICATE}
    assert {scene.send(t, 0).outcome for t in [*rng.uniform(0, 900, 40), *[5] * 20]} == {Outcome.TOO_LATE}
    assert repr(scene.tracker.posterior(scene.id)) == repr(before)


def observe(pipeline, now, **observation):
    receive(pipeline, json.dumps({"id": "a"} | observation).encode())
    pipeline.advance(now)
    return take_posteriors(pipeline, 10, now)


def events(pipeline):
    return [(each["event"], each.get("restarted", False)) for each in pipeline.roster.events if "state" not in each]


@pytest.fixture
def ships():
    return Pipeline(config("ships", targets={"capacity": 2}), refits_inline=False)


def sail(pipeline, times, now=None, shift=0):
    posteriors = []
    for t in times:
        posteriors += observe(pipeline, EPOCH + (now or t), t=EPOCH + t + shift, **on_the_earth(2 * t, 0))
    return posteriors


def test_a_unit_that_returns_and_sends_its_backlog_never_goes_back(ships):
    back = 3 * HOUR
    posteriors = sail(ships, [*range(0, 300, 10), back]) + sail(ships, range(300, back, 10), now=back)
    posteriors += sail(ships, [back + 10])
    assert (np.diff([each["t"] for each in posteriors]) >= 0).all()
    assert events(ships) == [("started", False)]
    assert ships.counts() == {"started": 1, "applied": 31, "replayed": 12, "too_late": (back - 300) // 10 - 12}


def test_a_stamp_half_an_hour_ahead_costs_only_a_few_fixes(ships):
    sail(ships, range(0, 300, 10))
    sail(ships, [300], shift=1800)
    assert [each["t"] - EPOCH for each in sail(ships, range(310, 410, 10))] == [380, 390, 400]
    assert events(ships) == [("started", False), ("reacquired", True)]


def test_an_outlier_is_published_coasted_and_a_jump_is_an_event(ships):
    sail(ships, range(0, 300, 10))
    [coasted] = observe(ships, EPOCH + 300, t=EPOCH + 300, lat=0, lon=0)
    assert (coasted["t"], coasted["n"]) == (EPOCH + 300, 30)
    assert coasted["mean"]["lon"] == pytest.approx(on_the_earth(600, 0)["lon"], abs=5e-5)
    for t in range(310, 360, 10):
        observe(ships, EPOCH + t, t=EPOCH + t, **on_the_earth(0, 50_000))
    assert events(ships) == [("started", False), ("reacquired", True)]


@pytest.mark.parametrize("name", ["ships", "land", "aircraft", "geodetic"])
def test_after_nine_hours_of_silence_the_target_was_lost_where_it_was_and_its_fix_is_taken_at_once(name):
    steady = {"motion": {"noise": 1e-6}, **GATED} if name == "geodetic" else {}
    pipeline = Pipeline(config(name, targets={"capacity": 2}, **steady), refits_inline=False)
    for t in range(0, 300, 10):
        [last] = observe(pipeline, t, t=t, **on_the_earth(20 * t, 0), speed=20, course=90)
    pipeline.roster.clock = 9 * HOUR
    pipeline.expire()
    [lost] = take_posteriors(pipeline, 10)
    assert (lost["status"], lost["mean"]) == ("lost", last["mean"])
    fix = on_the_earth(20 * t + 50, 0)
    [found] = observe(pipeline, 9 * HOUR, t=9 * HOUR, **fix)
    assert {axis: found["mean"][axis] for axis in fix} == pytest.approx(fix, abs=1e-5)
    assert [event for event, _ in events(pipeline)] == ["started", "lost", "reacquired"]


@pytest.mark.parametrize(
    ("name", "step", "speed"),
    [
        ("land", 1, 30),
        ("land", 60, 35),
        ("land", 600, 25),
        ("land", 3000, 25),
        ("aircraft", 30, 60),
        ("ships", 360, 12),
    ],
)
def test_setting_off_and_turning_back_between_sparse_fixes_is_followed(name, step, speed):
    trk, x, speeds = tracker(name), 0.0, np.repeat([0, speed, -speed, 0], 30)
    # No vehicle gains more than 5 m/s in a second.
    for k, v in enumerate(np.convolve(speeds, np.ones(width := 12 // step + 1) / width)):
        posterior = trk.update("a", k * step, **on_the_earth(x := x + v * step, 0))
        assert posterior.n == k + 1
        assert np.linalg.norm(place(posterior) - [x, 0]) < 100


def voyage(step, speed):
    """Rows of a target that weaves and changes its speed, and its true places."""
    rng, k = np.random.default_rng(0), np.arange(200)
    speeds, courses = speed * (1 + np.sin(k / 20) / 3), 90 + 60 * np.sin(k / 30)
    velocity = speeds * np.array([np.sin(np.radians(courses)), np.cos(np.radians(courses))])
    true = step * (velocity.cumsum(axis=1) - velocity / 2)
    rows = {"t": step * k, "speed": speeds, "course": courses} | on_the_earth(*rng.normal(true, 3))
    return rows, true.T


def misses_and_radii(trk, rows, true):
    posteriors = [trk.update("a", **{name: column[k] for name, column in rows.items()}) for k in range(len(true))]
    misses = np.linalg.norm([place(each) for each in posteriors] - true, axis=1)
    radii = np.array([each.r95 for each in posteriors])
    print(f"mean error {misses.mean():.2f} m, median r95 {np.median(radii):.2f} m, holds {np.mean(misses < radii):.0%}")
    return misses, radii


@pytest.mark.parametrize(("name", "step", "speed"), [("land", 1, 15), ("ships", 5, 4)])
@pytest.mark.parametrize("stuck", ["speed", "course", "speed course", "always zero"])
def test_a_stuck_speed_or_course_does_not_lead_a_track_astray(name, step, speed, stuck):
    rows, true = voyage(step, speed)
    if stuck == "always zero":
        rows["speed"][:] = 0
    else:
        for value in stuck.split():
            rows[value][40:] = rows[value][40]
    misses, radii = misses_and_radii(tracker(name, targets={"capacity": 1}), rows, true)
    assert np.mean(misses) < 6
    assert np.mean(misses < radii) > 0.9


def test_a_velocity_counts_while_it_is_steady_and_again_once_it_is_no_longer_stuck():
    ships, doubts = tracker("ships", targets={"capacity": 1}), []
    for t in range(0, 900, 10):
        speed, course = (5, 90) if t < 300 else (0, 90) if t < 600 else (5 + t % 20 / 1000, 90 + t % 20 / 100)
        doubts.append(ships.update("a", t, **on_the_earth(5 * t, 0), speed=speed, course=course).cov[2, 2])
    steady, stuck, freed = doubts[29::30]
    assert max(steady, freed) < stuck / 4


def test_a_wild_fix_is_not_taken_for_a_sign_that_a_moored_ship_is_under_way():
    ships, t = tracker("ships", targets={"capacity": 1}), np.arange(0, 400, 10)
    outcomes = ships.update_many("a", t, **on_the_earth(300 * np.isin(t, [200, 210]), 0 * t), speed=0, course=0)
    assert t[outcomes == Outcome.OUTLIER].tolist() == [200, 210]


@pytest.mark.parametrize(("excess", "onset"), [(0.6, 0.01), (1.5, 8)], ids=["at once", "by degrees"])
def test_an_anchor_that_stays_obstructed_does_not_lead_a_tag_astray(excess, onset):
    rng, t = np.random.default_rng(0), np.arange(600) / 20
    at = np.tile([[0, 0, 2], [24, 0, 2], [24, 16, 2], [0, 16, 2]], (150, 1))
    true = np.column_stack([12 + 8 * np.cos(t / 8), 8 + 5 * np.sin(t / 8), np.ones(600)])
    ranges = rng.normal(np.linalg.norm(true - at, axis=1), 0.05)
    ranges[::4] += excess * np.clip((t[::4] - 5) / onset, 0, 1)
    rows = {"t": t, "at": at, "range": ranges}
    misses, radii = misses_and_radii(tracker("uwb", targets={"capacity": 1}), rows, true[:, :2])
    assert np.mean(misses[100:]) < 0.15
    assert np.mean(misses[100:] < radii[100:]) > 0.85


@pytest.mark.parametrize("name", ["land", "ships"])
def test_a_fix_that_states_two_centimetres_gets_a_radius_of_centimetres(name):
    rows, true = voyage(1, 1)
    rows |= on_the_earth(*np.random.default_rng(1).normal(true.T, 0.02)) | {"std": np.full(200, 0.02)}
    misses, radii = misses_and_radii(tracker(name, targets={"capacity": 1}), rows, true)
    assert np.median(radii) < 0.1
    assert np.mean(misses < radii) > 0.9


def test_what_heavy_tails_explain_away_counts_towards_a_restart():
    motion, fix = {"model": "random_walk", "noise": 0.001}, {"model": "position", "std": 1, "dof": 4}
    trk = Tracker(model(motion=motion, sensors={"fix": fix}, learning={"enabled": False}, **GATED))
    outcomes = trk.update_many("a", np.arange(54), x=np.repeat([0, 10], [50, 4]), y=0)
    assert outcomes[50:].tolist() == [*[Outcome.OUTLIER] * 3, Outcome.RESTARTED]


def test_a_track_that_has_long_accepted_nothing_gives_way():
    scene, rng = Scene("kalman"), np.random.default_rng(0)
    scene.run(range(20))
    outcomes = [scene.send(t, *rng.uniform(1e6, 1e7, 2)).outcome for t in range(20, 330)]
    assert outcomes.index(Outcome.RESTARTED) == 300


def test_readings_sent_again_long_after_restart_nothing(family):
    scene = Scene(family)
    before = scene.run(range(400))
    assert {scene.send(t).outcome for t in range(20, 60)} == {Outcome.TOO_LATE}
    assert repr(scene.tracker.posterior(scene.id)) == repr(before)


@pytest.mark.parametrize("speed", [0, 20])
def test_with_no_clock_a_wrong_stamp_is_known_by_the_target_moving_on(speed):
    land = tracker("land")
    t = np.arange(200.0)
    outcomes = land.update_many("a", t + 1800 * (t == 50), **on_the_earth(speed * t, 0 * t))
    assert (Outcome.RESTARTED in outcomes[51:100], land.posterior("a").t) == ((True, 199) if speed else (False, 1850))
