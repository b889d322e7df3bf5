"""Learning from scans: the noise, the chance of detection and the clutter, by the likelihood of the whole scene."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.association.history import MOST_LEARNED, Scan
from engine.association.scan import NOTES
from engine.association.scene import Scene
from engine.association.views import LOOK_SIZE, SECTION, Views
from engine.cpu.threads import one_thread
from engine.filter import Filter
from engine.learning.objectives import Gated, Objective
from engine.learning.pool import Pool
from engine.learning.scene_pass import Scans, crop, exposures, narrowed, scene_logliks
from engine.learning.search import Effort
from engine.learning.space import Space
from engine.parameter import Numbers, Values
from engine.readings import reading_size
from engine.structs import Matrix, Vector
from tracker.config.build import revise
from tracker.config.filters import choose_kind
from tracker.config.named import NamedModel
from tracker.config.scanners import build_scanner
from tracker.config.schema import Filter as FilterSection
from tracker.learning.devices import admit_devices
from tracker.learning.estimates import Parameters, with_nulls
from tracker.learning.likelihoods import Likelihood
from tracker.learning.problem import Problem
from tracker.learning.refit import RANGES, entries_to_hold, next_version
from tracker.learning.unknowns import Ranges, find_unknowns

_PRIOR_WEIGHT = 4.0
_YOUNG_EFFORT, _EFFORT = Effort(tolerance=1.0, iterations=8), Effort(tolerance=1.0, iterations=2)
_SCALES = 1 / 4, 2.5, 6.0
_USUAL_LINKS, _MOST_CUT = 4.0, 8.0
_CALMER = 30.0
_MARGIN = 4.0
"""Standard deviations round a sensor's detections that it is taken to see too."""


@dataclass(frozen=True)
class SceneJob:
    running: Parameters
    scans: Scans
    limits: Matrix
    """Of the part of the scene that the scans are cut down to."""
    sensor_names: dict[float, str]
    young: bool

    @staticmethod
    def of(
        running: Parameters,
        scans: Sequence[Scan],
        centre: Vector | None,
        names: Mapping[float, str],
        crowding: float,
        *,
        young: bool,
    ) -> "SceneJob":
        """`crowding` is the links for each detection, by which the cost of a pass grows."""
        kept, limits = crop(scans, int(MOST_LEARNED / min(max(crowding / _USUAL_LINKS, 1), _MOST_CUT)), centre)
        return SceneJob(running, Scans.of(kept), limits, dict(names), young)


class SceneLikelihood(Likelihood):
    """It is that of a Gaussian filter even where particles track, since theirs is too rough to climb."""

    def __init__(self, named: NamedModel, scans: Scans, limits: Matrix, *, far_off: bool = False) -> None:
        if choose_kind(named) == "particle":
            named = replace(named, config=named.config.model_copy(update={"filter": FilterSection()}))
        super().__init__(named)
        self._scans, self._limits, self._far_off = scans, limits, far_off

    def problem(self, configured: NamedModel, ranges: Ranges, prior_weight: float) -> Problem:
        unknowns = find_unknowns(self.named, configured, ranges)
        # No track is followed from its start for long enough to say much of the start law.
        unknowns.pop("chain.start", None)
        return Problem(self, configured, unknowns, Pool.of([self._scans.readings.T]), 0, prior_weight)

    def revised(self, values: Values) -> Likelihood:
        return SceneLikelihood(revise(self.named, values), self._scans, self._limits)

    def objective(self, space: Space, pool: Pool, burn_in: int, prior_weight: float) -> Objective:
        named, scans, model = self.named, self._scans, self.named.model
        assert named.views
        views = Views(narrowed(named.views, self._limits), named.views.detection.copy(), named.views.clutter.copy())
        places = {
            f"sensors.{name}.{key}": (getattr(views, key), index)
            for index, name in enumerate(named.config.sensors)
            for key in ("detection", "clutter")
        }
        std = min(
            math.sqrt(model.noise[model.noise_of_value[each.first]]) for each in model.sensors if each.fixes_position
        )
        exposure = exposures(scans, len(model.sensors), model.axes, _MARGIN * std)
        filter_for = self._reused_filter(space, pool)
        scene = Scene.create(filter_for({}), model.size, 2, 8 * scans.widest + 64, scans.widest)
        scanner = build_scanner(named, filter_for({}), scene, views, hard=False)

        def logliks(values: Values) -> Numbers:
            for key in values.keys() & places.keys():
                places[key][0][places[key][1]] = values[key]
            filter = filter_for({key: value for key, value in values.items() if key not in places})
            return scene_logliks(
                scanner if filter is scanner.filter else replace(scanner, filter=filter), scans, exposure
            )

        return Gated(space, prior_weight, logliks, exact=False)

    def start(self, objective: Objective) -> Numbers:
        """Under far too little noise all is clutter, and no slope leads away. So other scales are tried first."""
        space, direction = objective.space, np.zeros(len(objective.space.start))
        if not self._far_off:
            return space.start
        for key, (_, place) in space.parts.items():
            direction[place] = space.noise[place] * key.startswith("sensors.")
        tried = [space.project(space.start + 2 * math.log(scale) * direction) for scale in _SCALES]
        # So too under far too much noise in the motion, if scans are far apart.
        tried.append(space.project(space.start - math.log(_CALMER) * (space.noise - direction)))
        return max([space.start, *tried], key=lambda x: objective.at(x).objective)

    def _filter_of(self, named: NamedModel) -> Filter:
        return Filter.of(self._own(named), smoothing=False, blending=True)


def refit_scene(configured: NamedModel, job: SceneJob) -> Parameters | None:
    """The next version, or None if the scans say nothing."""
    running = revise(configured, job.running.arrays())
    named = admit_devices(running, job.scans.readings.T, job.sensor_names)
    if not len(job.scans.readings):
        return None
    likelihood = SceneLikelihood(named, job.scans, job.limits, far_off=job.young)
    problem = likelihood.problem(configured, RANGES, _PRIOR_WEIGHT)
    if not problem.space.freedom:
        return None
    with one_thread(), np.errstate(all="ignore"):
        solution = problem.solve(_YOUNG_EFFORT if job.young else _EFFORT)
        if not np.isfinite(solution.climb.end.loglik):
            return None
        # A rate that nothing was counted towards is low, however large its error.
        held = {
            key: marked
            for key, marked in entries_to_hold(solution).items()
            if not key.endswith(("detection", "clutter"))
        }
    values = {
        key: np.where(held.get(key, False), named.parameters[key].value, each) for key, each in solution.values.items()
    }
    facts = solution.facts | {"scans": len(job.scans.looks), "observations": len(job.scans.readings)}
    return next_version(job.running, revise(named, values), configured, with_nulls(solution.errors or {}), facts)


def prepare_scene(named: NamedModel) -> None:
    """Load or compile what `refit_scene` needs."""
    readings = np.zeros((1, reading_size(len(named.values))))
    look = np.zeros(LOOK_SIZE)
    look[SECTION] = [each.fixes_position for each in named.sensors].index(True)
    job = SceneJob.of(Parameters(0, {}), [Scan(0.0, look, readings, np.zeros((1, NOTES)))], None, {}, 0.0, young=True)
    refit_scene(named, job)
