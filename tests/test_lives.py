"""Targets start, are lost, come back and end, in bounded room."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engine.bank import NO_SLOT
from engine.reporting import SNAPSHOT_STATE, take_snapshot
from tests.pipelines import receive
from tests.support import config, tracker
from tracker import Outcome
from tracker.pipeline import Pipeline
from tracker.publish.outbox import Outbox


class Scene:
    """A pipeline, and what a broker that takes everything at once would hold."""

    def __init__(self, name="walk", **targets):
        self.pipeline = Pipeline(config(name, targets=targets).without_learning(), refits_inline=False)
        self.outbox, self.retained, self.events = Outbox(self.pipeline), {}, []

    def send(self, id, t, **values):
        receive(self.pipeline, json.dumps({"id": id, "t": t} | (values or {"x": 0})).encode())
        while self.pipeline.unabsorbed:
            self.pipeline.advance(1e6)
        return self.publish()

    def wait(self, seconds):
        self.pipeline.roster.clock += seconds
        self.pipeline.expire()
        return self.publish()

    def publish(self):
        first = len(self.events)
        while len(self.outbox):
            messages = self.outbox.take(256, 256, 0)
            self.outbox.confirm(sum(message.qos for message in messages))
            for topic, payload, *_ in messages:
                if "/event/" in topic:
                    self.events.append(json.loads(payload))
                elif payload:
                    self.retained[topic.split("/")[-1]] = json.loads(payload)
                else:
                    self.retained.pop(topic.split("/")[-1], None)
        return [(event["event"], event["id"]) for event in self.events[first:]]


def test_a_silent_target_is_lost_where_it_was_comes_back_and_in_the_end_is_cleared():
    scene = Scene("plane", lost_seconds=10, end_seconds=100)
    assert scene.send("a", [0, 1, 2], x=[0, 20, 40], y=0) == [("started", "a")]
    before = scene.retained["a"]
    assert (scene.wait(9), scene.wait(2), scene.wait(50)) == ([], [("lost", "a")], [])
    assert scene.retained["a"] == before | {"status": "lost"}
    assert scene.send("a", 2, x=40, y=0) == []
    assert scene.send("a", 9 * 3600, x=90, y=0) == [("reacquired", "a")]
    assert (scene.retained["a"]["status"], round(scene.retained["a"]["mean"]["x"])) == ("tracking", 90)
    assert (scene.wait(11), scene.wait(100), scene.retained) == ([("lost", "a")], [("ended", "a")], {})
    assert (scene.send("a", 1, x=0, y=0), scene.retained["a"]["n"]) == ([("started", "a")], 1)
    assert [event["seq"] for event in scene.events] == [1, 2, 3, 4, 5, 6]


def test_five_regulars_survive_100000_one_off_ids_whose_topics_are_cleared():
    scene = Scene(capacity=1000)
    for t in range(2):
        scene.send([*"abcde"], t)
    for k in range(20):
        scene.send([*range(5000 * k, 5000 * k + 5000), *"abcde"], 2 + k)
    assert [scene.retained[id]["n"] for id in "abcde"] == [22] * 5
    assert scene.retained.keys() == scene.pipeline.roster.present
    assert len(scene.retained) == 1000
    assert scene.pipeline.counts() == {"started": 100_005, "applied": 105}
    assert sum(event["event"] == "ended" for event in scene.events) == 100_005 - 1000


def test_one_target_too_many_does_not_keep_all_the_others_new():
    walk = tracker("walk", targets={"capacity": 100})
    for t in range(10):
        outcomes = walk.update_many(np.arange(101), t, x=0)
    assert (outcomes == Outcome.APPLIED).sum() >= 99


def test_in_a_full_bank_the_longest_lost_makes_room_and_no_live_track_does():
    scene = Scene(capacity=3, lost_seconds=10)
    for id in "abc":
        scene.send(id, [0, 1])
        scene.wait(4)
    assert scene.wait(3) == [("lost", "b"), ("ended", "a")]
    assert scene.send("d", [0, 1]) == [("started", "d")]
    scene.send("b", 2)
    assert (scene.wait(0), scene.send("e", 0), scene.retained.keys()) == ([], [], {"b", "c", "d"})


@given(st.lists(st.one_of(st.lists(st.integers(0, 40), min_size=1, max_size=30), st.floats(0, 8)), max_size=30))
def test_the_index_the_roster_and_the_broker_always_agree(script):
    scene, t = Scene(capacity=16, lost_seconds=5, end_seconds=5), 0
    for step in script:
        if isinstance(step, list):
            scene.send(step, [*range(t, t := t + len(step))])
        else:
            scene.wait(step)
    bank, roster = scene.pipeline.tracking.bank, scene.pipeline.roster
    snapshot = np.empty(SNAPSHOT_STATE + bank.states.shape[1])
    slots = {str(key): slot for key in range(41) if (slot := take_snapshot(bank, key, snapshot)) != NO_SLOT}
    assert slots == {id: slot for slot, id in enumerate(roster.ids) if id}
    assert slots.keys() == scene.retained.keys() == roster.present
    assert len(slots) == 16 - bank.room
