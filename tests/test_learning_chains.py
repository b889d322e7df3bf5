"""Live refits of an HMM."""

import numpy as np
import pytest

from tests.support import config, draw, model, tracker
from tracker import Outcome, Tracker
from tracker.ingest.arrays import read_arrays
from tracker.learning.refit import refit
from tracker.tracking import Tracking

LEARNING = {"enabled": True}


def levels(means, std=1.0, **learning):
    chain = {"states": ["low", "middle", "high"], "transition": (0.05 + 0.85 * np.eye(3)).tolist()}
    return model(
        chain=chain, sensors={"s": {"model": "gaussian", "values": ["y"], "mean": means, "std": std}}, learning=learning
    )


def test_counts_learns_everything():
    counter = {"counter": {"model": "poisson", "values": ["count"], "rate": [15, 26]}}
    truth = config("counts", chain={"transition": [[0.97, 0.03], [0.2, 0.8]], "start": [0.1, 0.9]}, sensors=counter)
    counts = Tracker(config("counts"))
    counts.update_many(**draw(truth, targets=300, steps=300)[0])
    params, fit = counts.model.params, counts.model.fit
    assert params["sensors.counter.rate"] == pytest.approx([15, 26], rel=0.04)
    assert params["chain.transition"] == pytest.approx(np.array([[0.97, 0.03], [0.2, 0.8]]), abs=0.04)
    assert params["chain.start"] == pytest.approx([0.1, 0.9], abs=0.1)
    assert counts.model.stderr.keys() == params.keys()
    assert fit["burn_in"] > 0
    assert fit["chain"]["dobrushin"] == pytest.approx(0.77, abs=0.05)
    assert counts.posterior(0).predictions[0].observation["count"]["mean"] > 15


def test_the_first_sightings_of_one_off_ids_give_the_next_its_start():
    counts, rng = Tracker(config("counts")), np.random.default_rng(0)
    before = counts.update("first", 0, count=18).probs["active"]
    counts.update_many(np.arange(2000), 0, count=rng.poisson(np.where(rng.random(2000) < 0.9, 30, 10)))
    assert counts.model.params["chain.start"] == pytest.approx([0.1, 0.9], abs=0.04)
    assert counts.model.params["sensors.counter.rate"] == [10, 30]
    assert counts.update("next", 0, count=18).probs["active"] > before + 0.3


@pytest.mark.parametrize("apart", [2, 6])
def test_states_that_a_window_never_visits_keep_their_parameters_and_are_recognised(apart):
    trk, rng = Tracker(levels([0, apart, 2 * apart])), np.random.default_rng(1)
    trk.update_many(0, np.arange(3000), y=rng.normal(-0.3, 0.9, 3000))
    params = trk.model.params
    assert params["sensors.s.mean"] == [pytest.approx(-0.3, abs=0.15), apart, 2 * apart]
    assert params["sensors.s.std"][1:] == [1, 1]
    assert params["chain.transition"][2] == pytest.approx([0.05, 0.05, 0.9])
    assert "sensors.s.mean[2]" in trk.model.fit["undetermined"]
    for start, state in (3000, 1), (3015, 2):
        trk.update_many(0, start + np.arange(15), y=rng.normal(state * apart, 0.5, 15))
        assert trk.posterior(0).probs[["low", "middle", "high"][state]] > 0.9


def test_names_keep_their_meaning_over_100_overlapping_windows():
    tracking = Tracking(levels([0.5, 2, 3.5], window=100), refits_inline=False)
    rows, _ = draw(levels([0, 2, 4]), targets=2, steps=5200)
    for part in np.split(np.arange(10_400), 104):
        ids, t, y = (rows[name][part] for name in ("ids", "t", "y"))
        tracking.absorb(read_arrays(tracking.reader, ids, t, {"y": y}, None, None, None))
        if parameters := (job := tracking.take_job()) and refit(tracking.configured, job):
            tracking.adopt(parameters)
        assert np.all(np.diff(tracking.parameters.params["sensors.s.mean"]) > 0.5)
    assert tracking.parameters.version > 20
    assert tracking.parameters.params["sensors.s.mean"] == pytest.approx([0, 2, 4], abs=0.6)


def test_two_targets_that_each_keep_to_a_state_teach_no_switching():
    trk, rng = Tracker(config("counts")), np.random.default_rng(2)
    trk.update_many(np.tile([0, 1], 1000), np.arange(1000).repeat(2), count=rng.poisson(np.tile([5, 60], 1000)))
    assert np.diag(trk.model.params["chain.transition"]) == pytest.approx(1, abs=2e-3)


def test_a_stuck_sensor_does_not_collapse_its_state():
    trk, (rows, truths) = Tracker(levels([0, 4, 8])), draw(levels([0, 4, 8]), steps=1500)
    trk.update_many(0, np.arange(500), y=0.25)
    assert min(trk.model.params["sensors.s.std"]) > 0.5
    rows["t"] += 500
    right = [
        trk.update(0, t, y=y).probs[each["state"]] > 0.5
        for t, y, each in zip(rows["t"], rows["y"], truths, strict=True)
    ]
    assert np.mean(right) > 0.93
    assert trk.model.params["sensors.s.std"] == pytest.approx([1, 1, 1], rel=0.25)


def test_spikes_do_not_steer_a_state():
    trk, (rows, _) = Tracker(levels([0, 4, 8])), draw(levels([1, 4, 7]), steps=2000)
    rows["y"][[50, 700, 1700, 1701, 1800]] = 1e9, -40, 1e6, 1e6, 50
    trk.update_many(**rows)
    assert trk.model.params["sensors.s.mean"] == pytest.approx([1, 4, 7], abs=0.4)
    assert trk.model.params["sensors.s.std"] == pytest.approx([1, 1, 1], rel=0.25)


def test_zeros_survive_refits_and_an_impossible_symbol():
    def cycle(stay):
        transition = (stay * np.eye(3) + (1 - stay) * np.roll(np.eye(3), 1, axis=1)).tolist()
        symbols = {"symbols": [0, 1, 2, 3], "probabilities": [[0.9, 0.1, 0, 0], [0, 0.9, 0.1, 0], [0.1, 0, 0.9, 0]]}
        sensors = {"s": {"model": "categorical", "values": ["y"]} | symbols}
        return model(chain={"states": list("abc"), "transition": transition}, sensors=sensors)

    trk, (rows, _) = Tracker(cycle(0.5)), draw(cycle(0.9), targets=3, steps=1000)
    rows["y"][1500] = 3
    assert trk.update_many(**rows)[1500] == Outcome.IMPOSSIBLE
    transition, chances = (np.array(trk.model.params[key]) for key in ("chain.transition", "sensors.s.probabilities"))
    assert np.diag(transition) == pytest.approx(0.9, abs=0.05)
    assert (transition == 0).sum() == 3
    assert (chances == 0).sum() == 6


def test_the_reference_regimes_do_not_learn_unless_told_to():
    rows, _ = draw(config("regimes"))
    rows["y"] += 0.5
    plain, told = Tracker(config("regimes")), tracker("regimes", learning=LEARNING)
    for each in plain, told:
        each.update_many(**rows)
    assert plain.model.version == 0 < told.model.version


def test_the_tail_of_one_state_does_not_take_over_an_absent_one():
    trk = Tracker(levels([0, 4, 8]))
    trk.update_many(0, np.arange(3000), y=np.random.default_rng(3).exponential(size=3000) - 1)
    assert trk.model.version
    assert trk.model.params["sensors.s.mean"][1:] == [4, 8]


def test_a_state_that_an_episode_has_spoiled_is_found_again():
    trk, (rows, _) = Tracker(levels([0, 3, 6])), draw(levels([0, 3, 6]), steps=2000)
    trk.update_many(0, np.arange(1000), y=np.random.default_rng(4).normal(1, 0.1, 1000))
    assert trk.model.params["sensors.s.std"][0] < 0.2
    trk.update_many(**rows | {"t": rows["t"] + 1000})
    assert trk.model.params["sensors.s.mean"] == pytest.approx([0, 3, 6], abs=0.4)
