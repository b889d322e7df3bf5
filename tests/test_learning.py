"""Live refits: what they learn, and what must not steer them."""

import numpy as np
import pytest

from tests.support import config, draw, model, tracker, wander
from tracker import Tracker, tracking
from tracker.ingest.arrays import read_arrays
from tracker.learning.estimates import Parameters
from tracker.learning.refit import refit
from tracker.tracking import Tracking

LEARNING = {"enabled": True}


def stream(seed, targets, steps, noise, truth=None):
    rng = np.random.default_rng(seed)
    t, path = wander(rng, targets, steps)
    x, y = (path + noise * rng.normal(size=path.shape)).reshape(-1, 2).T
    if truth is not None:
        truth += path.reshape(-1, 2).tolist()
    return {"ids": np.tile(np.arange(targets), steps), "t": t.ravel(), "x": x, "y": y}


@pytest.mark.parametrize(
    ("configured", "targets", "steps"), [(50, 1, 2000), (500, 1, 2000), (0.05, 5, 400), (1, 3000, 100)]
)
def test_the_noise_is_learned_from_few_targets_or_a_sample_of_many(configured, targets, steps):
    plane = tracker("plane", learning=LEARNING, sensors={"fix": {"model": "position", "std": configured}})
    plane.update_many(**stream(1, targets, steps, 5))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.08)
    assert plane.model.params["motion.noise"] == pytest.approx(0.05, rel=0.4)
    assert plane.model.fit["observations"] <= 32 * 500


def test_learning_does_not_depend_on_how_rows_are_batched():
    rows = stream(2, 50, 40, 7)
    whole, single = tracker("plane", learning=LEARNING), tracker("plane", learning=LEARNING)
    whole.update_many(**rows)
    for id, t, x, y in zip(*rows.values(), strict=True):
        single.update(id, t, x=x, y=y)
    assert whole.model.version > 3
    assert whole.model == single.model
    assert repr(whole.posterior(7)) == repr(single.posterior(7))


def test_the_window_forgets_the_old_noise():
    plane = tracker("plane", learning=LEARNING | {"window": 100})
    plane.update_many(**stream(3, 10, 600, np.repeat([2, 10], [400, 200])[:, None, None]))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(10, rel=0.08)


def test_wild_fixes_and_a_broken_target_do_not_steer_the_fit():
    rows = stream(4, 10, 300, 5)
    rows["x"][[13, 501, 1202, 2000]] = 4e6, 1e15, -3e4, 2e3
    rows["y"][rows["ids"] == 9] = np.random.default_rng(0).normal(0, 1e12, 300)
    plane = tracker("plane", learning=LEARNING)
    plane.update_many(**rows)
    assert plane.model.params == pytest.approx({"sensors.fix.std": 5, "motion.noise": 0.05}, rel=0.3)


def test_one_off_ids_do_not_crowd_the_regulars_out_of_the_windows():
    plane, rows = tracker("plane", learning=LEARNING), stream(5, 3, 300, 5)
    for k in range(300):
        plane.update_many(1000 + 100 * k + np.arange(100), k, x=0, y=0)
        plane.update_many(**{name: column[3 * k : 3 * k + 3] for name, column in rows.items()})
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.15)


def test_after_identical_readings_motion_is_tracked_again():
    plane, rows = tracker("plane", learning=LEARNING), stream(6, 1, 1000, 1)
    plane.update_many(0, np.arange(500), x=0, y=0)
    assert min(plane.model.params.values()) > 0
    plane.update_many(**rows | {"t": rows["t"] + 500})
    assert plane.posterior(0).mean["x"] == pytest.approx(rows["x"][-1], abs=4)
    assert plane.model.params["sensors.fix.std"] == pytest.approx(1, rel=0.15)


def test_a_noise_that_every_reading_states_is_left_alone_and_undetermined():
    plane = tracker("plane", learning=LEARNING)
    plane.update_many(**stream(7, 5, 100, 4), std=4)
    assert (plane.model.params["sensors.fix.std"], plane.model.stderr["sensors.fix.std"]) == (1, None)
    assert plane.model.stderr["motion.noise"] > 0


def test_a_track_from_before_a_refit_is_not_left_too_sure_of_itself():
    plane = tracker("plane", learning=LEARNING)
    before = plane.update("quiet", t=0, x=0, y=0)
    surveyed = plane.update("surveyed", t=0, x=0, y=0, std=0.02)
    plane.update_many(**stream(8, 5, 100, 10))
    assert plane.posterior("quiet").r95 == pytest.approx(10 * before.r95, rel=0.1)
    assert repr(plane.posterior("surveyed")) == repr(surveyed)
    assert before.model == 0 < plane.posterior("quiet").model


@pytest.mark.parametrize(("targets", "parked"), [(20, 300), (1, 1800)])
def test_a_target_that_sets_off_after_all_have_been_parked_is_followed(targets, parked):
    rng, plane, errors = np.random.default_rng(9), tracker("plane", learning=LEARNING), []
    truth = np.append(np.zeros(parked), np.minimum(0.2 * np.arange(600), 5).cumsum())
    for t, x in enumerate(truth):
        fixes = rng.normal(size=(2, targets))
        plane.update_many(np.arange(targets), t, x=fixes[0] + x * (np.arange(targets) == 0), y=fixes[1])
        errors.append(abs(plane.posterior(0).mean["x"] - x))
    print(f"worst error {max(errors):.1f}")
    assert max(errors) < 10
    assert plane.model.fit["outliers"] == 0


def test_both_variances_of_a_local_level_are_learned():
    rng, level = np.random.default_rng(10), tracker("level", learning=LEARNING)
    y = 1000 + rng.normal(0, 40, (400, 8)).cumsum(axis=0) + rng.normal(0, 120, (400, 8))
    level.update_many(np.tile(np.arange(8), 400), np.arange(400).repeat(8), y=y.ravel())
    assert level.model.params == pytest.approx({"motion.noise": 1600, "sensors.gauge.std": 120}, rel=0.2)


def test_after_a_restart_a_few_observations_do_not_overrule_the_many_before():
    tracking, rows = Tracking(config("plane"), refits_inline=True), stream(11, 5, 300, 1)
    tracking.adopt(Parameters(9, {"motion.noise": 0.05, "sensors.fix.std": 8.0}, fit={"observations": 2000}))
    tracking.schedule.wait_to_match(tracking.parameters)
    for part, version in (slice(900), 9), (slice(900, 1100), 10):
        values = {name: rows[name][part] for name in "xy"}
        tracking.absorb(read_arrays(tracking.reader, rows["ids"][part], rows["t"][part], values, None, None, None))
        assert tracking.parameters.version == version


def part(rows, chosen):
    return {name: np.asarray(column)[chosen] for name, column in rows.items()}


def inside_r95(trk, rows, truth):
    found = []
    for id, t, x, y, place in zip(*rows.values(), truth, strict=True):
        posterior = trk.update(id, t, x=x, y=y)
        found.append(np.hypot(posterior.mean["x"] - place[0], posterior.mean["y"] - place[1]) <= posterior.r95)
    return np.array(found)


def test_r95_holds_the_truth_once_a_noise_configured_ten_times_too_high_is_learned():
    plane, truth = tracker("plane", learning=LEARNING, sensors={"fix": {"model": "position", "std": 50}}), []
    rows = stream(12, 1, 6000, 5, truth)
    plane.update_many(**part(rows, slice(2000)))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.15)
    assert 0.92 <= inside_r95(plane, part(rows, slice(2000, None)), truth[2000:]).mean() <= 0.98


@pytest.mark.parametrize("targets", [1, 8])
def test_r95_holds_the_truth_within_three_windows_of_a_fivefold_jump_in_noise(targets):
    plane, truth, measured = tracker("plane", learning=LEARNING), [], 4000 // targets
    rows = stream(13, targets, 3500 + measured, np.repeat([1, 5], [2000, 1500 + measured])[:, None, None], truth)
    inside = inside_r95(plane, rows, truth).reshape(-1, targets)
    by_window = [round(inside[start : start + 500].mean(), 3) for start in range(1500, 3500, 500)]
    print(f"{targets} targets: windows from the one before the jump {by_window}, then {inside[3500:].mean():.3f}")
    assert by_window[1] < 0.8
    assert 0.92 <= inside[3500:].mean() <= 0.98


def test_a_fixed_noise_is_exact_after_every_refit_and_a_bounded_one_within_its_bounds():
    rows = stream(14, 4, 400, 4)
    fixed = tracker("plane", learning=LEARNING | {"fixed": ["sensors.fix.std"]})
    bounded = tracker("plane", learning=LEARNING | {"bounds": {"sensors.fix.std": [0.5, 2]}})
    for start in range(0, 1600, 8):
        for each in fixed, bounded:
            each.update_many(**part(rows, slice(start, start + 8)))
        assert fixed.model.params["sensors.fix.std"] == 1
        assert 0.5 <= bounded.model.params["sensors.fix.std"] <= 2 + 1e-12
    assert fixed.model.params["motion.noise"] > 1
    assert bounded.model.params["sensors.fix.std"] == pytest.approx(2)


def test_scattered_outliers_neither_swell_the_noise_nor_does_their_gate_shrink_it():
    rows, found = stream(15, 16, 600, 5), []
    for spoiled in False, True:
        rows["x"][37::50] += 60 * spoiled
        plane = tracker("plane", learning=LEARNING)
        plane.update_many(**rows)
        found.append(plane.model)
    assert found[0].fit["outliers"] == 0
    assert [each.params["sensors.fix.std"] for each in found] == pytest.approx([5, 5], rel=0.025)


def test_a_long_silence_does_not_steer_the_fit():
    rows = stream(16, 1, 400, 1)
    rows["x"] += 20 * rows["t"]
    rows["t"][200:] += 9 * 3600
    plane = tracker("plane", learning=LEARNING)
    plane.update_many(**rows)
    assert plane.model.params == pytest.approx({"sensors.fix.std": 1, "motion.noise": 0.05}, rel=0.3)


def test_a_refit_that_predicts_the_newest_readings_worse_is_not_adopted():
    def after_one_window(noise):
        tracking = Tracking(config("plane"), refits_inline=False)
        rows = stream(17, 4, 500, np.array(noise)[:, None, None])
        tracking.absorb(read_arrays(tracking.reader, rows.pop("ids"), rows.pop("t"), rows, None, None, None))
        return refit(tracking.configured, tracking.take_job())

    assert after_one_window([3] * 400 + [1] * 100) is None
    assert after_one_window([3] * 500).params["sensors.fix.std"] == pytest.approx(3, rel=0.05)


def test_a_bearing_across_north_does_not_swell_its_noise():
    sensors = {"radar": {"model": "range_bearing", "std": [5, 2]}}
    radar = Tracker(model(motion={"model": "random_walk", "noise": 0.1}, sensors=sensors))
    rng = np.random.default_rng(18)
    radar.update_many(0, np.arange(600), range=rng.normal(1000, 5, 600), bearing=rng.normal(0, 0.5, 600) % 360)
    assert radar.model.params["sensors.radar.std"] == pytest.approx([5, 0.5], rel=0.15)


@pytest.mark.parametrize("kind", ["ukf", "particle"])
def test_a_target_far_from_its_start_law_is_learned_from_where_it_is(kind):
    sensors = {"a": {"model": "range", "std": 3, "at": [0, 0]}, "b": {"model": "range", "std": 3, "at": [3000, -3000]}}
    sections = {
        "motion": {"model": "constant_velocity", "noise": 0.01},
        "start": {"mean": [500, 500, 3, 0], "variance": [9, 9, 0.1, 0.1]},
        "filter": {"kind": kind} | ({"particles": 300} if kind == "particle" else {}),
        "learning": {"window": 300, "fixed": ["*.bias", "motion"]},
    }
    rows, _ = draw(model(sensors=sensors, **sections), steps=900)
    rows["range"][900:] += np.random.default_rng(0).normal(0, 4, 900)
    trk = Tracker(model(sensors=sensors, **sections))
    trk.update_many(**rows)
    assert [trk.model.params[f"sensors.{name}.std"] for name in "ab"] == pytest.approx([5, 5], rel=0.2)
    assert trk.model.fit["burn_in"] > 0


def test_an_imm_learns_its_sensor_and_keeps_the_mode_that_it_never_sees():
    modes = {"quiet": {"noise": 0.05}, "lively": {"noise": 20.0}}
    trk = Tracker(
        model(motion={"model": "constant_velocity"}, modes=modes, sensors={"fix": {"model": "position", "std": 1}})
    )
    trk.update_many(**stream(19, 4, 500, 4))
    assert trk.model.params["sensors.fix.std"] == pytest.approx(4, rel=0.1)
    assert trk.model.params["modes.lively.noise"] > 5
    assert trk.posterior(0).probs["quiet"] > 0.9
    assert trk.model.fit["chain"]["dobrushin"] < 1


def test_a_stuck_sensor_does_not_shrink_the_noise():
    plane, rows = tracker("plane", learning=LEARNING), stream(20, 1, 1100, 3)
    for name in "xy":
        rows[name][500:] = rows[name][500] + np.random.default_rng(0).normal(0, 0.02, 600)
    plane.update_many(**rows)
    assert plane.model.params["sensors.fix.std"] == pytest.approx(3, rel=0.25)


def test_parked_targets_do_not_set_the_motion_noise_of_the_moving():
    plane, rows = tracker("plane", learning=LEARNING), stream(21, 20, 400, 5)
    for name in "xy":
        rows[name] = np.where(rows["ids"] < 2, rows[name], np.random.default_rng(ord(name)).normal(0, 5, 8000))
    plane.update_many(**rows)
    assert plane.model.params == pytest.approx({"sensors.fix.std": 5, "motion.noise": 0.05}, rel=0.35)


def test_the_pauses_between_bursts_are_not_gaps():
    rng, walk = np.random.default_rng(22), tracker("walk", learning=LEARNING)
    t = (np.arange(200)[:, None] + 1e-3 * np.arange(12)).ravel()
    walk.update_many(0, t, x=rng.normal(0, 5, 200).cumsum().repeat(12) + rng.normal(size=len(t)))
    assert walk.model.params["motion.noise"] == pytest.approx(25, rel=0.5)


def test_the_windows_of_targets_that_have_left_age_out():
    plane, later = tracker("plane", learning=LEARNING), stream(24, 1, 1500, 5)
    plane.update_many(**stream(23, 30, 500, 1))
    plane.update_many(**later | {"ids": 99})
    assert plane.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.15)


def test_tracks_of_four_fixes_one_after_another_are_learned_from():
    plane, rows = tracker("plane", learning=LEARNING), stream(25, 1000, 4, 4)
    plane.update_many(**part(rows, np.argsort(rows["ids"], kind="stable")))
    assert plane.model.params["sensors.fix.std"] == pytest.approx(4, rel=0.2)


def test_a_floor_that_binds_is_named():
    plane = tracker("plane", learning=LEARNING, motion={"noise": 100})
    plane.update_many(**stream(26, 4, 300, 1))
    assert (plane.model.fit["boundary"], plane.model.fit["undetermined"]) == (["motion.noise"], [])


def test_in_line_a_steady_stream_is_seldom_refitted_and_a_change_is_still_followed(monkeypatch):
    refits = []
    monkeypatch.setattr(tracking, "refit", lambda *arguments: refits.append(1) or refit(*arguments))
    rng, t, trk = np.random.default_rng(0), np.arange(100_000.0), Tracker(config("walk", learning={"enabled": True}))
    trk.update_many("a", t, x=rng.normal(size=len(t)).cumsum() + rng.normal(0, np.where(t < 90_000, 1, 5)))
    assert len(refits) < 60
    assert trk.model.params["sensors.fix.std"] == pytest.approx(5, rel=0.15)
