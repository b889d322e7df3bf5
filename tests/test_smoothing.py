import numpy as np

from tests.support import build
from tracker import Outcome


def test_an_hmm_that_restarts_has_a_path_for_each_track():
    sensor = {"model": "categorical", "values": ["y"], "symbols": [*"pq"], "probabilities": [[1, 0], [0, 1]]}
    one_way = {"states": ["new", "used"], "transition": [[0.9, 0.1], [0, 1]]}
    hmm, states = build(chain=one_way, sensors={"s": sensor}, outliers={"enabled": True}), [0] * 5 + [1] * 5 + [0] * 10
    backwards = np.arange(len(states))[::-1]
    smoothed = hmm.smooth(backwards, y=["pq"[states[t]] for t in backwards])
    assert smoothed.path[::-1].tolist() == smoothed.probs[::-1].argmax(axis=1).tolist() == states
    assert backwards[smoothed.outcomes != Outcome.APPLIED].tolist() == [10]
    assert Outcome.RESTARTED in smoothed.outcomes
