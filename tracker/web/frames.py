"""The messages for the page, read from the running pipeline in short steps."""

import time
from typing import Any

import msgspec
import numpy as np
import orjson

from engine.inspection import in_parts, recent_rows
from engine.structs import Integers
from tracker.config.service import Service
from tracker.pipeline import Pipeline
from tracker.scanning import Scanning
from tracker.web.budget import CpuBudget
from tracker.web.details import describe_history, describe_target
from tracker.web.fixes import describe_scans, locate_sensors
from tracker.web.overview import MOST_SHOWN, Arrays, PositionIndex, summarise_targets
from tracker.web.setup import describe_setup, describe_zones, has_map

_AT_ONCE, _ZONES_AT_ONCE = 2500, 50
_CHARTED, _ASKED_FOR_SENSORS = 4, 16


class View(msgspec.Struct, frozen=True):
    """All that a page can say. Each also means that it is ready for another frame."""

    selected: str | None = None
    bounds: tuple[float, float, float, float] | None = None
    """West, south, east and north."""


class Frames:
    """Of one pipeline, for all its viewers."""

    def __init__(self, pipeline: Pipeline, service: Service, budget: CpuBudget) -> None:
        self.pipeline, self._service, self._step = pipeline, service, budget.step
        self._has_map, self._bank = has_map(pipeline.tracking.named), pipeline.tracking.bank
        self._setup = b""
        self._positions: PositionIndex | None = None

    async def setup(self) -> bytes:
        if not self._setup:
            shapes, zones = self.pipeline.tracking.shapes, list[orjson.Fragment]()
            for first in range(0, len(shapes), _ZONES_AT_ONCE):
                zones += await self._step(describe_zones, shapes[first : first + _ZONES_AT_ONCE])
            self._setup = encode({"setup": describe_setup(self.pipeline, self._service) | {"zones": zones}})
        return self._setup

    def figures(self) -> dict[str, Any]:
        roster = self.pipeline.roster
        return {
            "now": time.time(),
            "counts": self.pipeline.counts(),
            "events": roster.raised,
            "total": len(roster.present),
            "lost": np.count_nonzero(roster.lost),
        }

    async def scene(self, view: View) -> dict[str, Any]:
        slots = await self._step(self.pipeline.roster.tracked)
        slots, in_view = await self._choose(slots, view) if len(slots) > MOST_SHOWN else (slots, len(slots))
        parts = [
            await self._step(summarise_targets, self.pipeline, part) for part in in_parts(self._bank, slots, _AT_ONCE)
        ]
        return {"inView": in_view} | await self._step(self._finish, parts, slots, view.selected)

    async def _choose(self, slots: Integers, view: View) -> tuple[Integers, int]:
        if not self._has_map:
            return slots[:MOST_SHOWN], len(slots)
        positions = self._positions = self._positions or PositionIndex(self.pipeline)
        for part in in_parts(self._bank, await self._step(positions.due, slots), _AT_ONCE):
            await self._step(positions.survey, part)
        return await self._step(positions.choose, slots, view.bounds)

    def _finish(self, parts: list[Arrays], shown: Integers, selected: str | None) -> dict[str, Any]:
        pipeline, scene = self.pipeline, dict[str, Any]()
        followed = [] if self._has_map else pipeline.roster.begun(shown[:_CHARTED]).tolist()
        if (slot := self._find(selected)) is not None:
            scene["selected"], followed = describe_target(pipeline, slot), list(dict.fromkeys([*followed, slot]))
            if slot not in shown:
                parts.append(summarise_targets(pipeline, np.array([slot])))
        parts = parts or [{"id": np.zeros(0, object)}]
        targets = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        scene |= {"targets": targets, "histories": [describe_history(pipeline, slot) for slot in followed]}
        return scene | self._sensing(shown) if self._has_map else scene

    def _find(self, id: str | None) -> int | None:
        roster = self.pipeline.roster
        if id is None or id not in roster.present:
            return None
        slot = roster.ids.index(id)
        return None if np.isnan(roster.t[slot]) else slot

    def _sensing(self, shown: Integers) -> dict[str, Any]:
        tracking, bank = self.pipeline.tracking, self._bank
        if isinstance(tracking, Scanning):
            return describe_scans(tracking.named, tracking.history.scans)
        if not (len(shown) and any(kind.uses_at for kind in tracking.named.sensors)):
            return {}
        held = np.concatenate([recent_rows(bank, slot, _ASKED_FOR_SENSORS) for slot in shown[:_ASKED_FOR_SENSORS]])
        return {"sensors": locate_sensors(tracking.named, bank.held(held))}


def encode(message: dict[str, Any]) -> bytes:
    """JSON, with null for what is not finite."""
    return orjson.dumps(message, _plain, orjson.OPT_SERIALIZE_NUMPY)


def _plain(array: Any) -> Any:
    """orjson takes only contiguous arrays of numbers."""
    return array.tolist() if array.dtype == object or array.flags.c_contiguous else np.ascontiguousarray(array)
