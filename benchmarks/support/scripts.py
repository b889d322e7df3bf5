"""What users write today: `python -m benchmarks.support.scripts filterpy|relay PORT`. Neither stores anything."""

import asyncio
import json
import socket
import sys

import aiomqtt
import numpy as np
from filterpy.kalman import KalmanFilter

IN_FLIGHT = 100


class Filters:
    """`plane`, with a FilterPy filter for each target."""

    def __init__(self):
        self.tracks = {}

    def __call__(self, payload):
        message = json.loads(payload)
        for fix in message if isinstance(message, list) else [message]:
            yield fix["id"], json.dumps(self.update(fix))

    def update(self, fix):
        filter, before, n = self.tracks.get(fix["id"]) or (KalmanFilter(4, 2), None, 0)
        if n:
            dt = fix["t"] - before
            velocity = 0.05 * dt
            cross, F, Q = velocity * dt / 2, filter.F, filter.Q
            F[0, 2] = F[1, 3] = dt
            Q[0, 0] = Q[1, 1] = cross * dt * (2 / 3)
            Q[0, 2] = Q[2, 0] = Q[1, 3] = Q[3, 1] = cross
            Q[2, 2] = Q[3, 3] = velocity
            filter.predict()
            filter.update([fix["x"], fix["y"]])
        else:
            filter.x[:2, 0], filter.P, filter.H = (fix["x"], fix["y"]), np.diag([1.0, 1, 9, 9]), np.eye(2, 4)
        self.tracks[fix["id"]] = filter, fix["t"], n + 1
        mean = dict(zip(("x", "y", "vx", "vy"), filter.x[:, 0].tolist(), strict=True))
        return {"id": fix["id"], "t": fix["t"], "n": n + 1, "mean": mean, "cov": filter.P.tolist()}


def relay(payload):
    yield json.loads(payload)["id"], payload


async def serve(answer, port):
    """Pipelined: it does not wait for one publication before it begins the next."""
    options, sending = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)], set()
    async with aiomqtt.Client("127.0.0.1", port, socket_options=options) as client:
        client.pending_calls_threshold = 2 * IN_FLIGHT
        await client.subscribe("tracker/plane/obs", 1)
        print("online at", port, file=sys.stderr, flush=True)
        async for message in client.messages:
            for id, payload in answer(message.payload):
                if len(sending) >= IN_FLIGHT:
                    await asyncio.wait(sending)
                task = asyncio.create_task(client.publish(f"tracker/plane/posterior/{id}", payload, retain=True))
                sending.add(task)
                task.add_done_callback(sending.discard)


if __name__ == "__main__":
    asyncio.run(serve(Filters() if sys.argv[1] == "filterpy" else relay, int(sys.argv[2])))
