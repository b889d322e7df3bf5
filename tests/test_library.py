from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support import example, tracker
from tracker import ObservationError, Outcome, Tracker


def test_the_contracts_calls():
    trk = Tracker.from_config(example("plane"), learning=False)
    assert trk.update("a", t=1.0, x=3.0, y=4.0).mean["x"] == pytest.approx(3)
    outcomes = trk.update_many(["a", "b", "a"], np.array([2.0, 2.0, 3.0]), x=np.arange(3), y=[4, 4, None])
    assert list(outcomes) == [Outcome.APPLIED, Outcome.STARTED, Outcome.APPLIED]
    posterior = trk.posterior("a")
    assert (posterior.id, posterior.t, posterior.n, posterior.status, posterior.model) == ("a", 3, 3, "tracking", 0)
    assert posterior.predictions[0]["r95"] == posterior.predictions[0].r95 > posterior.r95 > 0
    with pytest.raises(KeyError):
        trk.posterior("c")


def test_a_posterior_does_not_change_with_later_updates():
    walk = tracker("walk")
    first = walk.update("a", t=0, x=3)
    walk.update_many("a", np.arange(1, 30), x=100)
    assert (first.mean["x"], first.cov[0, 0], first.n) == pytest.approx((2, 2 / 3, 1))


@pytest.mark.parametrize("id", [7, -3, 0, 2**63 - 1, 2**70])
def test_an_integer_and_its_text_are_one_target(id):
    walk = tracker("walk")
    walk.update(id, t=0, x=0)
    walk.update_many(np.array([id]), 1, x=0)
    walk.update_many(np.array([str(id)]), 2, x=0)
    walk.update_many([f"0{id}", f"{id} "], 3, x=0)
    assert walk.posterior(str(id)).n == 3


def test_times_may_be_dates():
    walk = tracker("walk")
    assert walk.update("a", t="2026-01-01T01:00:00+01:00", x=0).t == 1767225600
    assert walk.update("a", t=datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC), x=0).t == 1767225601
    walk.update_many("a", np.array(["2026-01-01T00:00:02.5"], "datetime64[ms]"), x=0)
    assert walk.posterior("a").t == 1767225602.5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"id": None}, "id is missing"),
        ({"id": ""}, "id is missing"),
        ({"t": 1767225600000}, "milliseconds"),
        ({"t": np.nan}, "t must be"),
        ({"x": np.inf}, "x must be"),
        ({"x": "3"}, "x must be a number"),
        ({"x": None}, "none of the values x"),
        ({"z": 1}, "unknown value z"),
    ],
)
def test_update_names_what_is_wrong(arguments, cause):
    with pytest.raises(ObservationError, match=cause):
        tracker("walk").update(**{"id": "a", "t": 0, "x": 1} | arguments)


def test_a_bad_row_costs_only_itself():
    outcomes = tracker("walk").update_many(["a", None, "a", "a", "a"], [0, 1, -1, 2, 3], x=[0, 0, 0, np.inf, 0])
    assert [Outcome(each).name for each in outcomes] == ["STARTED", "BAD_ID", "BAD_TIME", "BAD_VALUE", "APPLIED"]


def test_a_masked_value_is_unobserved():
    outcomes = tracker("walk").update_many("a", [0, 1], x=np.ma.array([0.0, -9999], mask=[0, 1]))
    assert list(outcomes) == [Outcome.STARTED, Outcome.NO_VALUES]


def test_columns_of_unlike_lengths_are_refused():
    with pytest.raises(ObservationError, match="x must be one value or 3"):
        tracker("walk").update_many([1, 2, 3], 0, x=np.zeros(2))


def test_no_rows_are_no_trouble():
    assert len(tracker("plane", learning={"enabled": True}).update_many([], [], x=[])) == 0
