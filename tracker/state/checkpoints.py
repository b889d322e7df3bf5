"""A pipeline's whole state as a file, and the process that writes one while tracking goes on."""

import gc
import itertools
import os
import signal
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.bank import USED
from tracker.learning.estimates import Parameters
from tracker.pipeline import Pipeline
from tracker.scanning import Scanning
from tracker.state.deliveries import Deliveries
from tracker.state.frames import Damage, FrameWriter, UnreadableError, read_frames
from tracker.state.records import Settings, encode
from tracker.state.scenes import SceneHead, StoredScene

_FRAME_BYTES = 2**22


class _Head(msgspec.Struct):
    """The first frame. The bytes of `_arrays` follow."""

    settings: Settings
    shape: list[int]
    parameters: Parameters
    learned: Parameters | None
    ids: list[str]
    clock: float
    events: list[dict[str, Any]]
    raised: int
    ended: dict[str, int]
    merged: int
    due: list[int]
    sensor_names: dict[float, str]
    scene: SceneHead | None = None


def write_checkpoint(path: Path, pipeline: Pipeline, deliveries: Deliveries, *, sync: bool = True) -> None:
    tracking, roster, file = pipeline.tracking, pipeline.roster, FrameWriter(path)
    scene = StoredScene(tracking) if isinstance(tracking, Scanning) else None
    head = _Head(
        settings=Settings.of(pipeline.config),
        shape=_shape(pipeline),
        parameters=tracking.parameters,
        learned=tracking.learned,
        ids=roster.ids[: tracking.bank.tally[USED]],
        clock=roster.clock,
        events=list(roster.events),
        raised=roster.raised,
        ended=dict(roster.ended),
        merged=pipeline.posteriors.backlog.merged,
        due=tracking.schedule.due if tracking.schedule else [],
        sensor_names=tracking.reader.sensor_names,
        scene=scene.head if scene else None,
    )
    try:
        file.write(encode(head))
        for part in _parts(pipeline, deliveries, scene):
            # In one great sync, the journal's would have to wait for all of it.
            file.write(part, sync=sync)
    finally:
        file.close()


def read_checkpoint(path: Path, build: Callable[[Settings], Pipeline], deliveries: Deliveries) -> Pipeline:
    """Raises UnreadableError unless all of it is whole."""
    frames = read_frames(path)

    def take() -> bytes:
        if isinstance(frame := next(frames, Damage(0, 0, True)), Damage):
            raise UnreadableError("it is damaged or cut short")
        return frame

    head = msgspec.msgpack.decode(take(), type=_Head)
    pipeline = build(head.settings)
    tracking, roster = pipeline.tracking, pipeline.roster
    if head.shape != _shape(pipeline):
        raise UnreadableError("its states have another size than the model's")
    if tracking.learns:
        tracking.adopt(head.parameters)
    scene = StoredScene(tracking, head.scene) if isinstance(tracking, Scanning) else None
    for part in _parts(pipeline, deliveries, scene):
        part[:] = take()
    if scene:
        scene.restore()
    roster.ids[: len(head.ids)], roster.present = head.ids, set(filter(None, head.ids))
    roster.clock, roster.events, roster.raised = head.clock, deque(head.events), head.raised
    roster.ended, pipeline.posteriors.backlog.merged, tracking.reader.sensor_names = (
        Counter(head.ended),
        head.merged,
        head.sensor_names,
    )
    if tracking.schedule:
        tracking.schedule.due = head.due
    tracking.learned = head.learned
    return pipeline


def _shape(pipeline: Pipeline) -> list[int]:
    return [*pipeline.tracking.bank.states.shape, *pipeline.tracking.bank.readings.shape]


def _arrays(pipeline: Pipeline, deliveries: Deliveries) -> Iterator[NDArray[Any]]:
    tracking, roster = pipeline.tracking, pipeline.roster
    yield from tracking.bank.arrays()
    yield from (each[: tracking.bank.tally[USED]] for each in (roster.heard, roster.t, roster.lost))
    yield from pipeline.labeller.arrays()
    yield from (pipeline.tally, tracking.intake.stream, deliveries.table)
    if tracking.schedule:
        windows = tracking.schedule.windows
        yield from (*windows.log(), windows.seats, windows.visits[: tracking.bank.tally[USED]])


def _parts(pipeline: Pipeline, deliveries: Deliveries, scene: StoredScene | None) -> Iterator[memoryview]:
    for array in itertools.chain(_arrays(pipeline, deliveries), scene.arrays() if scene else ()):
        whole = array.reshape(-1).view(np.uint8).data
        yield from (whole[first : first + _FRAME_BYTES] for first in range(0, len(whole), _FRAME_BYTES))


def write_in_background(path: Path, pipeline: Pipeline, deliveries: Deliveries) -> int:
    """A forked process sees the state as it is now, however it then changes. It exits with 0 or an errno."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        # Python warns of forking beside threads. The child takes none of their locks: it neither logs nor imports.
        pid = os.fork()
    return pid or _write_and_exit(path, pipeline, deliveries)


def _write_and_exit(path: Path, pipeline: Pipeline, deliveries: Deliveries) -> NoReturn:
    code = 255
    try:
        # It must not keep the daemon's connections open, nor pass on signals as if they were the daemon's.
        signal.set_wakeup_fd(-1)
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
        gc.disable()
        os.closerange(0, 2**16)
        os.nice(10)
        write_checkpoint(path, pipeline, deliveries)
        code = 0
    except OSError as error:
        code = error.errno or code
    finally:
        os._exit(code)
