"""Tracks from scans, through the library: their lives, real sensors, lateness and bad input."""

import numpy as np
import pytest

from tests.scans import errors, lanes, scan_config, scanner, see
from tests.support import config, tracker
from tracker import ConfigError, ObservationError, Outcome, Tracker

MODES = {"modes": {"steady": {}, "turning": {"noise": 2.0}}, "chain": {"dwell": [60, 10]}}


def followed(trk, steps=10, **more):
    for t in range(steps):
        tracks = see(trk, t, [2 * t, 50], **more)
    return tracks


@pytest.mark.parametrize("association", ["jpda", "gnn"])
@pytest.mark.parametrize(
    "sections",
    [
        {},
        MODES,
        {"filter": {"kind": "particle", "particles": 500}},
        {"motion": {"model": "coordinated_turn", "noise": 0.05, "turn_noise": 0.01}},
        {"sensor": {"dof": 4}},
    ],
    ids=["kalman", "imm", "particles", "ukf", "heavy tails"],
)
def test_each_filter_keeps_one_honest_track_on_each_target(sections, association):
    trk, ids, inside = scanner(scans={"association": association}, **sections), set(), []
    for t, points, truth in lanes(80, seed=1):
        tracks = see(trk, t, points)
        if t >= 10:
            ids |= {*tracks.ids}
            inside += (np.linalg.norm(tracks.mean[:, None, :2] - truth, axis=2).min(axis=1) < tracks.r95).tolist()
    assert len(ids) == 4
    assert len(inside) > 0.98 * 4 * 70
    assert np.mean(inside) > 0.9
    assert tracks.r95.max() < 5


def test_the_arrays_and_the_posteriors_agree_and_outlast_later_scans():
    trk = scanner(output={"horizons": [5]})
    tracks = followed(trk)
    same = trk.posterior(tracks.ids[0])
    see(trk, 10, [22, 51])
    [posterior] = tracks
    assert (posterior.id, posterior.t, posterior.n, posterior.status) == (tracks.ids[0], 9, 10, "tracking")
    assert [*posterior.mean.values()] == [*same.mean.values()] == tracks.mean[0].tolist()
    assert (posterior.r95, posterior.existence) == (tracks.r95[0], tracks.existence[0]) == (same.r95, same.existence)
    assert np.array_equal(posterior.cov, tracks.cov[0])
    assert posterior.predictions[0].mean["x"] == pytest.approx(28, abs=0.1)
    for other in "1", "7-1", "x":
        with pytest.raises(KeyError):
            trk.posterior(other)


def test_only_empty_scans_of_a_sensor_that_can_see_the_target_are_misses():
    sensors = {"other": {"model": "position", "std": 1.0, "view": {"x": [500, 900]}}}
    found = {}
    for case, sensor in ("empty", "radar"), ("not sent", None), ("blind", "other"):
        trk = scanner(sensors=sensors)
        [before] = followed(trk, sensor="radar")
        after = [trk.scan(t, sensor=sensor) for t in range(10, 20) if sensor]
        found[case] = [len(each) for each in after], see(trk, 20, [40, 50], sensor="radar")
    assert found["empty"][0] == [1, 1] + [0] * 8
    assert not found["empty"][1]
    assert found["blind"][0] == [1] * 10
    for case in "not sent", "blind":
        assert [(each.id, each.n) for each in found[case][1]] == [(before.id, 11)]
    assert found["blind"][1].existence == pytest.approx(found["not sent"][1].existence)
    np.testing.assert_allclose(found["blind"][1].cov, found["not sent"][1].cov, atol=1e-9)


def test_a_track_coasts_is_lost_and_comes_back_under_its_id_or_ends_for_good():
    trk = scanner(scans={"hidden_seconds": 5})
    [id] = followed(trk).ids
    assert [each.status for each in trk.scan(10)] == ["coasting"]
    assert [len(trk.scan(t)) for t in range(11, 20)][-1] == 0
    assert trk.posterior(id).status == "lost"
    assert [(each.id, each.status) for each in see(trk, 20, [40, 50])] == [(id, "tracking")]
    for t in range(21, 80):
        trk.scan(t)
    with pytest.raises(KeyError):
        trk.posterior(id)
    [again] = [see(trk, t, [2 * t, 50]) for t in range(80, 90)][-1].ids
    assert (id.split("-")[1], again.split("-")[1]) == ("1", "2")


def test_a_target_that_leaves_the_view_is_lost_on_the_timer():
    trk = scanner({"view": {"x": [0, 19]}}, targets={"lost_seconds": 15})
    followed(trk)
    assert [len(trk.scan(t)) for t in range(10, 30)] == [1] * 15 + [0] * 5


@pytest.mark.parametrize("trk", [lambda: scanner(scans={"top_speed": 40}), lambda: Tracker(config("harbour"))])
def test_five_detections_30_m_apart_are_one_track(trk):
    trk = trk()
    found = [see(trk, t, [30 * t, 0]) for t in range(5)]
    assert len({id for tracks in found for id in tracks.ids}) == 1
    assert (found[-1][0].n, found[-1][0].mean["vx"]) == (5, pytest.approx(30, abs=2))


def test_nothing_is_followed_beyond_the_top_speed():
    trk = scanner(scans={"top_speed": 20}, start={"velocity_variance": 1000})
    assert not any(see(trk, t, [40 * t, 0]) for t in range(8))


def test_the_echoes_of_one_large_target_give_one_track_and_two_that_cross_give_two():
    rng, large, crossing = np.random.default_rng(0), scanner(scans={"size": 15}), scanner(scans={"size": 15})
    ids, counts = set(), []
    for t in range(60):
        ids |= {*see(large, t, rng.normal([[3 * t, 0], [3 * t + 8, 1]])).ids}
        counts.append(len(tracks := see(crossing, t, rng.normal([[t - 30, t - 30], [t - 30, 30 - t]]))))
    assert len(ids) == 1
    assert counts[5:] == [2] * 55
    assert {id.split("-")[1] for id in tracks.ids} == {"1", "2"}


def test_when_one_of_two_merging_targets_ends_its_track_does_not_double_the_other():
    trk = scanner()
    for t in range(60):
        tracks = see(trk, t, [[2 * t, 0], [2 * t, 30 - t]][: 2 if t < 30 else 1])
    assert len(tracks) == 1


@pytest.mark.parametrize("association", ["jpda", "gnn"])
@pytest.mark.parametrize("count", [30, 300])
def test_a_crowd_in_one_gate_costs_a_bounded_number_of_links(count, association):
    trk, rng = scanner(scans={"association": association}), np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    for t in range(21):
        ring = count * (20 - t) / 10 * np.column_stack([np.sin(angles), np.cos(angles)]) * (t < 20)
        tracks = see(trk, t * count / 30, ring + rng.normal(0, 1, (count, 2)))
    scene, history = trk._tracking.scene, trk._tracking.history
    candidates = scene.counts[history.table(history.count - 1)]
    assert 10 * count < scene.links.first[candidates] <= 16 * candidates
    assert len(tracks) > count / 2
    assert np.isfinite(tracks.cov).all()


def test_a_turning_platform_that_reports_in_its_own_frame_gives_tracks_in_the_world():
    polar = {"model": "range_bearing", "std": [1.0, 0.2], "relative": True, "view": {"bearing": [-100, 100]}}
    trackers, target = (
        [scanner(polar), scanner({"relative": True, "view": {"bearing": [260, 100]}})],
        np.array([30, 200]),
    )
    for t in range(40):
        at, heading = np.array([3.0 * t, -t]), 15.0 * t
        east, north = target - at
        distance, bearing = np.hypot(east, north), (np.degrees(np.arctan2(east, north)) - heading + 180) % 360 - 180
        seen = slice(int(abs(bearing) < 100))
        right, ahead = distance * np.sin(np.radians(bearing)), distance * np.cos(np.radians(bearing))
        found = [
            trackers[0].scan(t, at=at, heading=heading, range=[distance][seen], bearing=[bearing][seen]),
            trackers[1].scan(t, at=at, heading=heading, x=[right][seen], y=[ahead][seen]),
        ]
        assert t < 4 or all(errors(tracks, target) < 1 and tracks.ids[0].endswith("-1") for tracks in found)


def test_a_target_due_south_is_followed_across_the_cut_in_bearings():
    trk, rng = scanner({"model": "range_bearing", "std": [1.0, 0.5]}), np.random.default_rng(0)
    for t in range(40):
        bearing = np.degrees(np.arctan2(0.2 * (t - 20), -200)) + rng.normal(0, 0.5)
        tracks = trk.scan(t, range=[200.0], bearing=[(bearing + 180) % 360 - 180])
    assert [each.n for each in tracks] == [40]


def test_two_kinds_of_sensor_feed_one_track_and_a_scan_says_whose_it_is():
    trk = scanner(sensors={"polar": {"model": "range_bearing", "std": [1.0, 0.5], "at": [0, -50]}})
    for t in range(10):
        see(trk, t, [0, 2 * t])
        tracks = trk.scan(t + 0.5, range=[51 + 2 * t], bearing=[0])
    assert [each.n for each in tracks] == [20]
    with pytest.raises(ObservationError, match="sensor must be one of radar, polar"):
        trk.scan(10)


def test_a_velocity_that_comes_with_each_detection_tells_two_targets_apart():
    trk = scanner(sensors={"doppler": {"model": "velocity", "std": 0.1}})
    for t in range(8):
        tracks = see(trk, t, [[0.5 * t, 0], [-0.5 * t, 0]], vx=[0.5, -0.5], vy=[0, 0])
    np.testing.assert_allclose(sorted(tracks.mean[:, 2]), [-0.5, 0.5], atol=0.01)


@pytest.mark.parametrize("axes", [1, 3])
def test_a_line_and_a_space(axes):
    trk = scanner(motion={"dimensions": axes}, learning={"enabled": True})
    for t, points, _ in lanes(40, clutter=0):
        tracks = trk.scan(t, **dict(zip("xyz"[:axes], [*points.T, points[:, 0] * 0 + 5], strict=False)))
    assert tracks.mean.shape == (4, 2 * axes)
    assert trk.model.version


@pytest.mark.parametrize("model", ["box", "box_corners", "box_centre"])
def test_boxes_keep_their_ids_when_one_passes_behind_another(model):
    view = {"x": [0, 1920], "y": [0, 1080]}
    sensors = {"camera": {"model": model, "std": 4.0, "clutter": 2e-7, "view": view}}
    trk, rng, sizes = tracker("camera", sensors=sensors), np.random.default_rng(0), np.array([[60, 160], [30, 80]])
    first = None
    for frame in range(100):
        centres = np.array([[300 + 4 * frame, 500], [700 - 4 * frame, 500]])
        names, *pair = {
            "box": ("left top width height", centres - sizes / 2, sizes),
            "box_corners": ("x1 y1 x2 y2", centres - sizes / 2, centres + sizes / 2),
            "box_centre": ("x y w h", centres, sizes),
        }[model]
        values = (np.hstack(pair) + rng.normal(0, 3, (2, 4)))[: 1 if 42 < frame < 58 else 2]
        tracks = trk.scan(frame / 25, **dict(zip(names.split(), values.T, strict=True)))
        first = tracks.ids if frame == 10 else first
    assert tracks.ids == first
    np.testing.assert_allclose(tracks.mean[:, [0, 1, 4, 5]], np.hstack([centres, sizes]), atol=6)


@pytest.mark.parametrize("sections", [{}, MODES, {"filter": {"kind": "particle", "particles": 200}}])
def test_late_scans_give_the_state_of_the_sorted_run_and_ids_stay_as_they_were_told(sections):
    scans = list(lanes(60, seed=2))
    order = np.argsort(np.arange(60) + np.random.default_rng(0).uniform(0, 6, 60))
    steady, shuffled, ids, outcomes = scanner(**sections), scanner(**sections), set(), set()
    for number, (t, points, _) in zip(order, scans, strict=True):
        expected, found = see(steady, t, points), see(shuffled, *scans[number][:2])
        ids, outcomes = ids | {*found.ids}, outcomes | {found.outcome}
    assert outcomes == {Outcome.APPLIED, Outcome.REPLAYED}
    assert found.t == expected.t
    assert np.array_equal(found.mean, expected.mean)
    assert np.array_equal(found.existence, expected.existence)
    assert len(ids) == 4


def test_a_sensor_that_is_always_two_seconds_behind_counts_fully():
    trk = scanner()
    for k in range(100):
        see(trk, k / 10 + 2, [k / 5 + 4, 0], sensor="prompt")
        tracks = see(trk, k / 10 + 0.05, [k / 5 + 0.1, 0], sensor="slow")
    assert [(each.id.split("-")[1], each.n, each.t) for each in tracks] == [("1", 200, 11.9)]


def test_a_scan_delivered_again_counts_once_in_any_order_and_from_another_sensor_twice():
    trk, scans = scanner(), [(t, [[2 * t, 50], [300, t]]) for t in range(30)]
    for t, points in scans:
        expected = see(trk, t, points)
    for t, points in scans:
        again = see(trk, t, points[::-1])
        assert (again.outcome, again.t, again.mean.tolist()) == (Outcome.DUPLICATE, 29, expected.mean.tolist())
    assert [each.n for each in see(trk, *scans[-1], sensor="second")] == [31, 31]


def test_a_clock_that_starts_again_restarts_the_scene_and_a_backlog_does_not():
    trk = scanner()
    [before] = [see(trk, 1000 + t, [2 * t, 0]) for t in range(20)][-1].ids
    found = [see(trk, t, [40 + 2 * t, 0]) for t in range(15)]
    assert [each.outcome for each in found[:9]] == [Outcome.TOO_LATE] * 7 + [Outcome.RESTARTED, Outcome.APPLIED]
    assert len(found[-1]) == 1
    assert found[-1].ids != [before]
    for t in 100, 101:
        see(trk, t, [2 * t, 0])
    assert {see(trk, t, [2 * t, 0]).outcome for t in range(15, 80)} == {Outcome.TOO_LATE}


def test_one_wrong_stamp_ahead_is_undone():
    trk = scanner()
    before = followed(trk)
    with pytest.raises(ObservationError, match="far in the future"):
        see(trk, 4e7, [20, 50])
    assert see(trk, 10, [20, 50])[0].n == 11
    see(trk, 3000, [22, 50])
    after = [see(trk, t, [2 * t, 50]) for t in (12, 13)][-1]
    assert (len(after), after[0].n, after[0].t) == (len(before), 12, 13)


def test_a_sensor_whose_clock_lags_does_not_restart_the_scene():
    trk = scanner()
    before = [see(trk, 500 + t, [2 * t, 50], sensor="good") for t in range(10)][-1]
    for t in range(30):
        assert see(trk, t, [0, 0], sensor="slow").outcome == Outcome.TOO_LATE
    assert [see(trk, 510, [20, 50], sensor="good")[0].id] == [*before.ids]


def test_a_crowd_that_stands_still_is_not_learned_as_clutter():
    trk, rng, crowd = (
        scanner(scans={"top_speed": 3}),
        np.random.default_rng(0),
        10 * np.indices((6, 6)).reshape(2, -1).T,
    )
    tracks = [see(trk, t, rng.normal(crowd, 1)[rng.uniform(size=36) < 0.9]) for t in range(40)][-1]
    assert len(tracks) == 36
    assert errors(tracks, crowd).max() < 4


def test_a_slow_boat_is_reported_and_stays_so():
    trk, rng = tracker("harbour"), np.random.default_rng(0)
    ids = [see(trk, t, rng.normal([0.75 * t, 0], 3)).ids for t in np.arange(0, 500, 2.5)]
    assert len(ids[-1]) == 1
    assert ids[60:] == ids[-1:] * 140


def test_a_bad_detection_costs_only_itself():
    clean, dirty = scanner(), scanner()
    for t in range(8):
        expected = see(clean, t, [2 * t, 50])
        found = dirty.scan(t, x=[np.inf, 2 * t, None, "a", 1e300, 2 * t, None], y=[1, 50, 4, 1, 1, 50, None])
    assert [Outcome(code).name.lower() for code in found.outcomes] == [
        *("bad_value", "applied", "no_fix", "bad_value", "bad_value", "duplicate", "no_values")
    ]
    assert (found.ids, found.mean.tolist()) == (expected.ids, expected.mean.tolist())


def test_a_detection_at_the_sensor_itself_or_very_far_or_vague_harms_no_track():
    trk = scanner({"model": "range_bearing", "std": [1.0, 0.5]}, learning={"enabled": True})
    for t in range(30):
        tracks = trk.scan(t, range=[0, 1e15, -5, 100 + t, 300], bearing=[0, 10, 20, 45, 90], std=[1, 1, 1, 1, 1e14])
    assert errors(tracks, np.full(2, 129 / np.sqrt(2))) < 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda trk: see(trk, 10, np.arange(4002)), "2,001 detections, and scans.most_detections is 2,000"),
        (lambda trk: see(trk, 1767225600000, [1, 2]), "milliseconds"),
        (lambda trk: see(trk, None, [1, 2]), "t is missing"),
        (lambda trk: see(trk, 10, [1, 2], at=[1e20, 0]), "no larger than"),
        (lambda trk: see(trk, 10, [1, 2], heading="north"), "heading must be a number"),
        (lambda trk: trk.scan(10, x=[1, 2], y=[1]), "y must be one value or 2"),
        (lambda trk: trk.scan(10, lat=[1]), "unknown value lat"),
        (lambda trk: trk.update("a", 10, x=1, y=2), "takes only `scan`"),
        (lambda trk: tracker("plane").scan(1), r"no \[scans\]"),
    ],
)
def test_a_bad_scan_is_refused_with_its_cause_and_is_no_miss(call, cause):
    trk = scanner()
    [before] = followed(trk)
    with pytest.raises(ObservationError, match=cause):
        call(trk)
    assert trk.posterior(before.id).existence == before.existence


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"sensor": {"model": "range", "clutter": None}, "filter": {"kind": "particle"}}, "a sensor that fixes a"),
        ({"sensor": {"model": "lat_lon"}}, "flat frame"),
        ({"start": {"position": [0, 0], "position_variance": 1}}, "no prior for the position"),
        ({"output": {"lag": 2}}, "output.lag"),
        ({"sensor": {"drift": 1, "drift_seconds": 5}}, "drift"),
        ({"sensor": {"view": {"z": [0, 1]}}}, "view.z: needs more than 2"),
        ({"sensor": {"model": "box"}}, 'needs motion.model = "box"'),
        ({"scans": None}, "clutter: does not apply"),
    ],
)
def test_a_model_that_cannot_serve_scans_is_refused_at_the_start(sections, cause):
    with pytest.raises(ConfigError, match=cause):
        Tracker(scan_config(**sections))
