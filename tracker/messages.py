"""The messages that a tracker takes and sends, as models. `trackerd schema` prints their JSON Schemas."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from tracker.ingest.ids import LONGEST_ID

Probability = Annotated[float, Field(ge=0)]
Label = Annotated[str, Field(min_length=1, max_length=LONGEST_ID)] | int
Stamp = Annotated[float, Field(ge=0)] | str
Place = Annotated[list[float], Field(min_length=1, max_length=3)]
Value = float | str | bool | None


def _one_of(*words: str) -> Any:
    """The schema lists this version's words, and the model takes those of a later one too."""
    return Field(json_schema_extra={"enum": list(words)})


class _Message(BaseModel):
    # Each is built when first used, since `watch` needs only two.
    model_config = ConfigDict(extra="allow", strict=True, defer_build=True, ser_json_bytes="base64")


class Estimate(_Message):
    """What is known of a target at one time. A field that does not apply is empty, or None."""

    mean: dict[str, float] = Field(default_factory=dict, description="By component, in SI units and degrees.")
    cov: list[list[float]] = Field(
        default_factory=list, description="In the order of mean; on the Earth, in metres east, north and up."
    )
    r95: float | None = Field(default=None, description="Metres round the mean position that hold 95%.")
    probs: dict[str, Probability] = Field(default_factory=dict, description="Of an HMM's states, or of motion modes.")
    zones: dict[str, Probability] = Field(default_factory=dict, description="Of being inside each zone.")
    ess: float | None = Field(default=None, description="The effective number of particles.")


class Prediction(Estimate):
    """A forecast."""

    dt: float = Field(description="Seconds after the posterior's t.")
    observation: dict[str, dict[str, float]] = Field(
        default_factory=dict, description="Of an HMM: each value's mean and variance, or its symbols' probabilities."
    )


class Smoothed(Estimate):
    """An earlier state, given what has been observed since."""

    t: float


class Posterior(Estimate):
    """A target's newest state, on posterior/<id>."""

    id: str
    t: float = Field(description="The time of the state, in epoch seconds.")
    n: int = Field(description="Observations absorbed into the track.")
    status: str = _one_of("tracking", "coasting", "lost")
    model: int = Field(description="The version of the parameters that were used.")
    loglik: float | None = Field(default=None, description="The log predictive density of the newest observation.")
    existence: Probability | None = Field(default=None, description="From scans: that the track is a target.")
    stale: bool = Field(default=False, description="Whether t is old by the daemon's clock.")
    inside: list[str] = Field(default_factory=list, description="The zones that it has entered and not left.")
    zone: str | None = Field(default=None, description="The smallest of those.")
    state: str | None = Field(default=None, description="The steady HMM state or motion mode.")
    mc_error: dict[str, float] = Field(default_factory=dict, description="Of particles: the mean's standard error.")
    predictions: list[Prediction] = Field(default_factory=list)
    smoothed: Smoothed | None = None


class Event(_Message):
    """A change in a target's life, zone or state, on event/<id>."""

    event: str = _one_of("started", "lost", "reacquired", "ended", "enter", "exit")
    id: str
    t: float = Field(description="The time of the state, in epoch seconds.")
    seq: int = Field(description="Counts the tracker's events; in a cluster, those of one partition.")
    zone: str | None = Field(default=None, description="That was entered or left.")
    state: str | None = Field(default=None, description="The HMM state or motion mode that was entered or left.")
    probability: Probability | None = Field(default=None, description="Of being in that zone or state.")
    inferred: bool = Field(default=False, description="Whether the zone was crossed between two observations.")
    restarted: bool = Field(default=False, description="With reacquired: whether the track began anew.")
    reason: str | None = Field(default=None, description="With ended: silent, gone, evicted or config.")


class Model(_Message):
    """The current parameters, on model."""

    version: int = Field(description="0 is the config itself.")
    params: dict[str, Any] = Field(description="By config key: a number, or lists of them.")
    stderr: dict[str, Any] = Field(description="Likewise; null on a boundary, or where undetermined.")
    fit: dict[str, Any] = Field(description="Diagnostics of the refit.")
    calibration: list[dict[str, Any]] = Field(description="For each horizon: dt, factor, forecasts and coverage.")


class Rejected(_Message):
    """Why an input was refused, on rejected."""

    outcome: str
    reason: str
    topic: str
    id: str | None = None
    counts: dict[str, int] = Field(description="Of all inputs so far, by outcome.")


class Observation(_Message):
    """One reading, on obs or obs/<id>. Its values are further fields, named as the config's sensors name them."""

    id: Label | None = Field(default=None, description="Without it, the topic's.")
    t: Stamp | None = Field(default=None, description="Epoch seconds or ISO 8601; without it, the time of arrival.")
    sensor: Label | None = None
    at: Place | None = Field(default=None, description="The sensor's position for this reading.")
    std: float | dict[str, float | None] | None = Field(default=None, description="This reading's noise.")


class Columns(_Message):
    """Observations as lists of equal length, where id or t is one. A scalar holds for every row."""

    id: list[Label | None] | Label | None = None
    t: list[Stamp | None] | Stamp | None = None
    sensor: list[Label | None] | Label | None = None
    at: list[Place | None] | Place | None = None
    std: list[float | dict[str, float | None] | None] | dict[str, list[float | None] | float | None] | float | None = (
        None
    )


class Detection(_Message):
    """One point of a scan. Its values are further fields."""

    std: float | dict[str, float | None] | None = None


class Scan(_Message):
    """Detections without identity, on obs or obs/<sensor>."""

    detections: list[Detection] | dict[str, list[Value] | Value | dict[str, Any]] = Field(
        description="A map for each, or one map of lists. Send empty scans too."
    )
    t: Stamp | None = None
    sensor: Label | None = None
    at: Place | None = None
    heading: float | None = Field(default=None, description="Degrees clockwise from north.")
    std: float | dict[str, float | None] | None = Field(default=None, description="For detections that have none.")


_KINDS: dict[str, Any] = {
    "observation": Observation | list[Observation] | Columns,
    "scan": Scan | list[Scan],
    "posterior": Posterior,
    "event": Event,
    "model": Model,
    "rejected": Rejected,
}


def json_schemas() -> dict[str, dict[str, Any]]:
    """By the kind of message, each complete in itself."""
    head = {"$schema": GenerateJsonSchema.schema_dialect}
    return {name: head | TypeAdapter(kind).json_schema() for name, kind in _KINDS.items()}
