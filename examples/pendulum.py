"""A model of one's own: a damped pendulum, watched by a camera that sees only how far its bob is to one side."""

from math import ceil, sin

from tracker import motion, sensor

GRAVITY = 9.81


@motion(states=("angle", "rate"), noise=(0.0, 0.01), parameters={"length": 1.0, "damping": 0.05})
def swing(x, dt, p):
    angle, rate = x[0], x[1]
    # A gap can be of any length, and tracking waits for this function. After five minutes the swing has died away.
    dt = min(dt, 300.0)
    steps = max(1, ceil(dt / 0.01))
    for _ in range(steps):
        rate -= dt / steps * (GRAVITY / p.length * sin(angle) + p.damping * rate)
        angle += dt / steps * rate
    return angle, rate


@sensor(measures="offset", std=0.05, parameters={"length": 1.0})
def camera(x, at, p):
    return p.length * sin(x[0]) - at[0]
