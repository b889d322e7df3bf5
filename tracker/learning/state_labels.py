"""Guards against label switching: a live refit must leave an HMM's states what their names say."""

import numpy as np

from engine.learning.coordinates import Mask
from engine.learning.pool import Pool
from engine.numerics.ladder import ticks_at
from engine.parameter import Numbers
from tracker.config.named import NamedModel

_SURE, _FEWEST_VISITS, _LASTING = 0.9, 5, 0.7


def visited(configured: NamedModel, pool: Pool, probs: Numbers) -> Mask:
    """Left free, a state that the windows never visit would be put to use on the tails of one that they do.

    Those come one at a time. So a state that the config says lasts must have most of its weight in runs of three.
    """
    assert configured.chain
    count, rows = probs.shape
    ticks = max(int(ticks_at(pool.usual_step, configured.chain.tick)), 1)
    lasts, sure = np.diag(configured.chain.over(ticks)) > _LASTING, probs > _SURE
    threes = np.pad(sure[:, 2:] & sure[:, 1:-1] & sure[:, :-2], ((0, 0), (2, 2)))
    in_runs = (threes[:, 2:] | threes[:, 1:-1] | threes[:, :-2]).sum(axis=1)
    visits = np.where(lasts, in_runs * (2 * in_runs >= sure.sum(axis=1)), sure.sum(axis=1))
    weight = probs.sum(axis=1)
    return np.asarray(((visits >= _FEWEST_VISITS) & (visits >= weight / 3)) | (weight > 0.6 * rows / count))


def of_states(named: NamedModel, states: Mask) -> dict[str, Mask]:
    """The entries of each parameter that belong to these states."""
    by_state = {key: each.value.ndim for key, each in named.parameters.items() if not key.endswith(".bias")}
    return {key: states.reshape(-1, *[1] * (axes - 1)) for key, axes in by_state.items()}


def keeps_labels(before: Numbers, after: Numbers) -> bool:
    """Whether no two states would fit their old meanings better the other way round."""
    overlap = before @ after.T
    kept = np.diag(overlap)
    return bool((overlap + overlap.T <= kept[:, None] + kept + 1).all())
