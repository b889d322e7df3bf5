"""norfair and Stone Soup, run in their own venv: replaces the job in the file that is named with its result."""

import pickle
import sys
from datetime import datetime, timedelta
from itertools import compress
from pathlib import Path

import norfair
import numpy as np
from scipy.sparse.csgraph import connected_components
from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
from stonesoup.dataassociator.tree import DetectionKDTreeGNN2D, KDTreeJPDA
from stonesoup.deleter.time import UpdateTimeStepsDeleter
from stonesoup.hypothesiser.distance import DistanceHypothesiser
from stonesoup.hypothesiser.probability import PDAHypothesiser
from stonesoup.initiator.simple import MultiMeasurementInitiator
from stonesoup.measures import Euclidean, Mahalanobis
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.tracker.simple import MultiTargetMixtureTracker, MultiTargetTracker
from stonesoup.types.detection import Detection
from stonesoup.types.state import GaussianState
from stonesoup.updater.kalman import KalmanUpdater

from benchmarks.support.following import follow

EPOCH = datetime(2026, 1, 1)
REACH = 8  # of a Euclidean gate, in the sensor's standard deviations


def norfair_tracker(world):
    """Its vectorised distances are all as fast as each other."""
    filters = norfair.OptimizedKalmanFilterFactory(
        R=world.std**2, Q=world.acceleration_density, pos_variance=world.std**2, vel_variance=world.velocity_variance
    )
    tracker = norfair.Tracker(
        distance_function="sqeuclidean",
        distance_threshold=(REACH * world.std) ** 2,
        hit_counter_max=4,
        initialization_delay=2,
        filter_factory=filters,
        past_detections_length=0,
    )

    def step(_, detections):
        tracks = tracker.update([norfair.Detection(point) for point in detections[:, None]])
        return [track.id for track in tracks], [track.estimate[0] for track in tracks]

    return step


def stone_soup_gnn(world):
    """Its fastest set-up: greedy neighbours, PDA, the TPR tree and Mahalanobis gates are no faster at any size."""
    kalman, reach = _kalman(world), REACH * world.std
    hypothesiser = DistanceHypothesiser(measure=Euclidean(), missed_distance=reach, **kalman)
    # The k-d tree costs more than it saves on ten targets.
    if world.side < 500:
        nearest = GNNWith2DAssignment(hypothesiser)
    else:
        nearest = DetectionKDTreeGNN2D(hypothesiser=hypothesiser, max_distance=reach, **kalman)
    return _stone_soup(MultiTargetTracker, world, nearest, nearest, confirm=3, drop_tentative=2, drop=4)


def stone_soup_jpda(world, gate, **life):
    # The tree only saves time: it reaches beyond the gates.
    kalman, reach = _kalman(world), 2 * REACH * world.std
    by_probability = PDAHypothesiser(
        clutter_spatial_density=world.clutter, prob_detect=world.detection, prob_gate=gate, **kalman
    )
    by_distance = DistanceHypothesiser(measure=Mahalanobis(), missed_distance=np.sqrt(-2 * np.log(1 - gate)), **kalman)
    jpda = _ClusteredJpda(hypothesiser=by_probability, max_distance=reach, **kalman)
    nearest = DetectionKDTreeGNN2D(hypothesiser=by_distance, max_distance=reach, **kalman)
    return _stone_soup(MultiTargetMixtureTracker, world, jpda, nearest, **life)


class _ClusteredJpda(KDTreeJPDA):
    """The same marginals, cluster by cluster: Stone Soup enumerates the joint events of all tracks at once."""

    def associate(self, tracks, detections, timestamp):
        self._hypotheses, marginals = super().generate_hypotheses(tracks, detections, timestamp), {}
        gated = [{each.measurement for each in hypotheses if each} for hypotheses in self._hypotheses.values()]
        rivals = np.reshape([bool(a & b) for a in gated for b in gated], (len(gated), len(gated)))
        count, labels = connected_components(rivals)
        for cluster in range(count):
            marginals |= super().associate([*compress(self._hypotheses, labels == cluster)], detections, timestamp)
        return marginals

    def generate_hypotheses(self, *_):
        return self._hypotheses


def _kalman(world):
    """The state is x, vx, y, vy."""
    motion = CombinedLinearGaussianTransitionModel([ConstantVelocity(world.acceleration_density)] * 2)
    sensor = LinearGaussian(ndim_state=4, mapping=(0, 2), noise_covar=world.std**2 * np.eye(2))
    return {"predictor": KalmanPredictor(motion), "updater": KalmanUpdater(sensor)}


def _stone_soup(kind, world, associator, tentative_associator, confirm, drop_tentative, drop):
    """A track is confirmed by `confirm` detections, and dropped after so many misses in a row."""
    updater, inbox = associator.hypothesiser.updater, []
    initiator = MultiMeasurementInitiator(
        prior_state=GaussianState(np.zeros(4), np.diag([0, world.velocity_variance] * 2)),
        deleter=UpdateTimeStepsDeleter(drop_tentative),
        data_associator=tentative_associator,
        updater=updater,
        measurement_model=updater.measurement_model,
        min_points=confirm,
    )
    tracker = iter(kind(initiator, UpdateTimeStepsDeleter(drop), iter(inbox.pop, None), associator, updater))

    def step(t, detections):
        stamp = EPOCH + timedelta(seconds=t)
        inbox.append((stamp, {Detection(point, stamp) for point in detections}))
        _, tracks = next(tracker)
        return [track.id for track in tracks], [track.state_vector[::2, 0] for track in tracks]

    return step


PEERS = {"norfair": norfair_tracker, "Stone Soup": stone_soup_gnn, "Stone Soup's JPDA": stone_soup_jpda}

if __name__ == "__main__":
    file = Path(sys.argv[1])
    name, world, scans, settings = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(follow(PEERS[name](world, **settings), scans)))
