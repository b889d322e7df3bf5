"""The keys of a config file. `docs/config.md` explains them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError


def _squarable(noise: float) -> float:
    if noise < 1e-100:
        raise PydanticCustomError("too_small", "at least 1e-100")
    return noise


Positive = Annotated[float, Field(gt=0, le=1e15)]
Noise = Annotated[Positive, AfterValidator(_squarable)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=64)]
AnyCase = BeforeValidator(lambda choice: choice.lower() if isinstance(choice, str) else choice)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Motion(Section):
    model: Annotated[str, AnyCase]
    dimensions: int = Field(default=2, ge=1, le=3)
    noise: Noise


class Start(Section):
    position: list[float] | None = None
    position_variance: Positive | None = None
    velocity_variance: Positive = 100.0


class Sensor(Section):
    model: Annotated[str, AnyCase]
    std: Noise | list[Noise]
    at: list[float] = Field(default=[0.0, 0.0], min_length=1, max_length=3)


class Filter(Section):
    kind: Annotated[Literal["kalman", "particle"], AnyCase] = "kalman"
    particles: int = Field(default=1000, ge=2, le=10_000_000)
    seed: int = Field(default=0, ge=0, lt=2**63)


class Learning(Section):
    enabled: bool | None = None
    window: int = Field(default=500, ge=10, le=100_000)
    targets: int = Field(default=32, ge=1, le=1024)


class Targets(Section):
    capacity: int = Field(default=10_000, ge=1, le=100_000_000)


class Time(Section):
    late_seconds: float = Field(default=10.0, ge=0)
    late_observations: int = Field(default=8, ge=0, le=1000)
    future_seconds: Positive = 3600.0
    stale_seconds: Positive = 300.0


class Output(Section):
    format: Annotated[Literal["json", "msgpack"], AnyCase] = "json"
    horizons: list[Positive] = Field(default=[], max_length=32)


class Service(Section):
    broker: str | None = None
    embedded_port: int = Field(default=1883, ge=0, le=65535)
    state_dir: str | None = None


class Config(Section):
    name: Name
    motion: Motion
    sensors: dict[Name, Sensor] = Field(min_length=1)
    start: Start = Start()
    filter: Filter = Filter()
    learning: Learning = Learning()
    targets: Targets = Targets()
    time: Time = Time()
    output: Output = Output()
    service: Service = Service()

    @property
    def learns(self) -> bool:
        return self.filter.kind == "kalman" if self.learning.enabled is None else self.learning.enabled

    def without_learning(self) -> "Config":
        return self.model_copy(update={"learning": self.learning.model_copy(update={"enabled": False})})
