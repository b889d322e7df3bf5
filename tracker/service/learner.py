"""The process in which the daemon's refits run."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from tracker.config.schema import Config
from tracker.errors import ConfigError

if TYPE_CHECKING:
    from tracker.learning.estimates import Parameters
    from tracker.learning.scenes import SceneJob
    from tracker.learning.schedule import Job

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 600


class Learner:
    """Starts at once, and imports no engine, so that the two processes load or compile side by side."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.replaced = 0
        self.patience: float = _PATIENCE_SECONDS
        self._start()

    async def ready(self) -> None:
        """Wait until the process can refit without delay."""
        await self.refit(None)

    async def refit(self, job: "Job | SceneJob | None") -> "Parameters | None":
        """None if there is nothing to adopt. A process that dies or hangs is replaced."""
        try:
            async with asyncio.timeout(self.patience):
                result: Parameters | None = await asyncio.to_thread(_exchange, self._pipe, job)
                return result
        except (EOFError, OSError):
            log.warning("the learner process died or hung; starting another while tracking goes on")
            self.replaced += 1
            self.close()
            self._start()
            return None

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._config, theirs), daemon=True)
        self._process.start()
        theirs.close()


def _exchange(pipe: Connection, request: Any) -> Any:
    pipe.send(request)
    return pipe.recv()


def _serve(config: Config, pipe: Connection) -> None:
    """Ends when the daemon does, however that happens, since the pipe then closes."""
    # Ctrl-C reaches the whole process group, and the daemon has already reported what there is to report.
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    # Collecting while modules load would only delay the start.
    gc.set_threshold(100_000)

    from engine.cpu.threads import LIMIT
    from tracker.config.build import build_model
    from tracker.learning.refit import prepare, refit
    from tracker.learning.scenes import SceneJob, prepare_scene, refit_scene

    # The other cores are the daemon's.
    os.environ[LIMIT] = "1"
    with suppress(EOFError, ConnectionError, ConfigError):
        named = build_model(config)
        (prepare_scene if config.scans else prepare)(named)
        # On a core that they share, a message then seldom waits for a refit.
        os.nice(15)
        while True:
            job = pipe.recv()
            pipe.send(refit_scene(named, job) if isinstance(job, SceneJob) else job and refit(named, job))
