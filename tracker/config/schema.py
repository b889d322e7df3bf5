"""The keys of a config file. `docs/config.md` explains them."""

from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from tracker.config.feed import Feed
from tracker.config.home_assistant import HomeAssistant
from tracker.config.presets import overlay, with_preset
from tracker.config.rooms import Rooms, with_rooms
from tracker.config.section import AnyCase, Keys, Name, Positive, Section
from tracker.config.service import Service
from tracker.config.zones import Events, Zones, with_zone_file


def _squarable(noise: float) -> float:
    if noise < 1e-100:
        raise PydanticCustomError("too_small", "at least 1e-100")
    return noise


def _model_name(name: str, info: ValidationInfo) -> str:
    """A name from the catalogue in any case, or FILE:FUNCTION with the file taken from the config's folder."""
    file, colon, function = name.rpartition(":")
    return f"{Path(info.context or '', file).resolve()}:{function}" if colon else name.lower()


def _by_whole_key(table: object, above: str = "") -> object:
    """TOML reads a dotted key without quotes as tables within tables."""
    if not isinstance(table, dict):
        return {above[:-1]: table} if above else table
    parts = (cast(dict[str, object], _by_whole_key(value, f"{above}{key}.")) for key, value in table.items())
    return {key: value for part in parts for key, value in part.items()}


def _rising(bounds: list[float]) -> list[float]:
    if not bounds[0] <= bounds[1]:
        raise PydanticCustomError("not_rising", "the lowest and then the highest")
    return bounds


MOST_DEVICES = 256
_OPEN = ConfigDict(extra="allow")
"""For a table whose further keys `catalogue.py` checks as the model is built. Reading a config loads no engine."""
_WITH_SCANS = {"targets": {"lost_seconds": 30.0, "end_seconds": 30.0}, "time": {"late_observations": 32}}
"""Scans come more often than most targets report."""

Noise = Annotated[Positive, AfterValidator(_squarable)]
Density = Annotated[float, Field(ge=0, le=1e15)]
ModelName = Annotated[str, AfterValidator(_model_name)]
Names = Annotated[list[Annotated[str, Field(min_length=1, max_length=64)]], Field(min_length=1, max_length=256)]
Place = Annotated[list[float], Field(min_length=1, max_length=3)]
Rows = list[list[float]]
Bounds = Annotated[
    list[Annotated[float, Field(allow_inf_nan=True)]], Field(min_length=2, max_length=2), AfterValidator(_rising)
]


class Mode(Section):
    """Which keys apply depends on the model, and one from the catalogue may have keys of its own."""

    model_config = _OPEN

    model: ModelName | None = None
    noise: Noise | list[Density] | None = None
    climb_noise: Noise | None = None
    noise_speed: Positive | None = None
    std_factors: dict[str, Positive] | None = None
    enter_below: Positive | None = None
    states: Names | None = None
    transition: Rows | None = None
    covariance: Rows | None = None
    step: Positive | None = None
    drift: Rows | None = None
    diffusion: Rows | None = None
    parameters: dict[str, float] | None = None


class Motion(Mode):
    model: ModelName
    dimensions: int | None = Field(default=None, ge=1, le=3)
    floor: list[Annotated[list[float], Field(min_length=2, max_length=2)]] | None = Field(None, min_length=1)


class Chain(Section):
    states: Names | None = None
    start: list[Density] | None = None
    transition: Rows | None = None
    step: Positive | None = None
    rates: Rows | None = None
    dwell: Positive | list[Positive] | None = None
    between: dict[str, Names] | None = None


class Start(Section):
    """The motion adds keys for the variances of its other components."""

    model_config = _OPEN

    position: list[float] | None = None
    position_variance: Positive | None = None
    mean: list[float] | None = None
    variance: list[Annotated[float, Field(ge=0, allow_inf_nan=True)]] | None = None
    covariance: Rows | None = None


class Device(Section):
    std: Noise | list[Noise] | None = None
    bias: float | list[float] | None = None


class View(Section):
    x: Bounds | None = None
    y: Bounds | None = None
    z: Bounds | None = None
    range: Bounds | None = None
    bearing: Annotated[list[Annotated[float, Field(ge=-360, le=360)]], Field(min_length=2, max_length=2)] | None = None


class Sensor(Section):
    """Which keys apply depends on the model, and one from the catalogue may have keys of its own."""

    model_config = _OPEN

    model: ModelName
    std: Noise | list[Noise] | list[list[Noise]] | None = None
    covariance: Rows | list[Rows] | None = None
    dof: float | None = Field(default=None, ge=1, le=1000)
    noise_speed: Positive | None = None
    skew: float | None = Field(default=None, ge=-0.9, le=0.9)
    bias: float | list[float] | None = None
    bias_std: Density | list[Density] | None = None
    target_bias_std: Density | list[Density] | None = None
    drift: Density | list[Density] | None = None
    drift_seconds: Positive | None = None
    devices: dict[str, Device] | None = Field(default=None, max_length=MOST_DEVICES)
    at: Place | None = None
    values: Names | None = None
    matrix: Rows | None = None
    mean: float | list[float] | Rows | None = None
    rate: Density | list[Density] | list[list[Density]] | None = None
    symbols: list[str | int] | None = Field(default=None, min_length=1)
    probabilities: Rows | None = None
    parameters: dict[str, float | list[float]] | None = None
    detection: float | None = Field(default=None, gt=0, le=1)
    clutter: Noise | None = None
    view: View | None = None
    relative: bool | None = None


class Scans(Section):
    association: Annotated[Literal["jpda", "gnn"], AnyCase] = "jpda"
    most_detections: int | None = Field(default=None, ge=1, le=200_000)
    confirm: float = Field(default=0.95, ge=0.5, lt=1)
    lifetime_seconds: Positive = 300.0
    hidden_seconds: Density = 0.0
    top_speed: Positive | None = None
    min_speed: Density = 0.0
    still_seconds: Positive = 120.0
    size: Density = 0.0


class Filter(Section):
    kind: Annotated[str, AnyCase] | None = None
    particles: int = Field(default=1000, ge=2, le=10_000_000)
    seed: int = Field(default=0, ge=0, lt=2**63)
    proposal: Annotated[Literal["guided", "bootstrap"], AnyCase] = "guided"
    resampling: Annotated[Literal["systematic", "stratified", "multinomial", "residual"], AnyCase] = "systematic"
    resample_below: float = Field(default=0.5, ge=0, le=1)
    regularise: bool = True
    devices: int = Field(default=16, ge=1, le=MOST_DEVICES)


class Outliers(Section):
    enabled: bool = True
    probability: float | None = Field(default=None, ge=0.5, lt=1)
    restart_after: int | None = Field(default=None, ge=1, le=1_000_000)


class Learning(Section):
    enabled: bool = True
    calibrate: bool = True
    window: int = Field(default=500, ge=32, le=100_000)
    targets: int = Field(default=32, ge=1, le=1024)
    devices: int = Field(default=32, ge=0, le=MOST_DEVICES)
    fixed: Keys = []
    free: Keys = []
    bounds: Annotated[dict[str, Bounds], BeforeValidator(_by_whole_key)] = {}


class Targets(Section):
    capacity: int | None = Field(default=None, ge=1, le=100_000_000)
    lost_seconds: Positive = 300.0
    end_seconds: Positive = 86_400.0


class Time(Section):
    late_seconds: float = Field(default=10.0, ge=0)
    late_observations: int = Field(default=8, ge=0, le=1000)
    future_seconds: Positive = 3600.0
    stale_seconds: Positive = 300.0


class Output(Section):
    format: Annotated[Literal["json", "msgpack"], AnyCase] = "json"
    horizons: list[Positive] = Field(default=[], max_length=32)
    lag: int = Field(default=0, ge=0, le=1000)
    min_interval_seconds: Density = 0.0
    dead_band: Density = 0.0
    heartbeat_seconds: Positive | None = None
    coast_seconds: Positive | None = None


class Config(Section):
    name: Name
    # Left out of what is stored, which then does not change with the package.
    preset: str | None = Field(default=None, exclude=True)
    feed: Feed | None = None
    rooms: Rooms | None = Field(default=None, exclude=True)
    motion: Motion | None = None
    modes: dict[Name, Mode] = Field(default={}, max_length=16)
    chain: Chain = Chain()
    sensors: dict[Name, Sensor] = Field(min_length=1, max_length=256)
    scans: Scans | None = None
    start: Start = Start()
    filter: Filter = Filter()
    outliers: Outliers = Outliers()
    learning: Learning = Learning()
    targets: Targets = Targets()
    time: Time = Time()
    output: Output = Output()
    zones: Zones = {}
    zones_file: str | None = Field(default=None, exclude=True)
    events: Events = Events()
    home_assistant: HomeAssistant | None = None
    service: Service = Service()

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, document: object, info: ValidationInfo) -> object:
        document = with_zone_file(with_rooms(with_preset("models", document)), Path(info.context or ""))
        return overlay(_WITH_SCANS, document) if isinstance(document, dict) and "scans" in document else document

    def serving(self, **settings: str | None) -> "Config":
        """With those keys of `[service]` replaced that are given."""
        given = {key: value for key, value in settings.items() if value is not None}
        return self.model_copy(update={"service": self.service.model_copy(update=given)})

    def has_model_of(self, other: "Config") -> bool:
        return all(getattr(self, table) == getattr(other, table) for table in ("motion", "modes", "chain", "sensors"))

    def without_learning(self) -> "Config":
        return self.model_copy(update={"learning": self.learning.model_copy(update={"enabled": False})})
