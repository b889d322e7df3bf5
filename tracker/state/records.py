"""What the journal holds. Applied in order to a checkpoint, these give the same state again."""

from typing import Any

import msgspec

from tracker.config.schema import Config
from tracker.learning.estimates import Parameters
from tracker.state.deliveries import Delivery


class Settings(msgspec.Struct, tag=True):
    """The config from here on. Each journal begins with one."""

    config: dict[str, Any]

    @staticmethod
    def of(config: Config) -> "Settings":
        # `[service]` has no bearing on the state, and may hold a password.
        return Settings(config.model_dump(exclude={"service"}, exclude_unset=True))


class Reload(msgspec.Struct, tag=True):
    """The state was moved to a new pipeline, which gives targets other slots even if the config is the same."""

    settings: Settings


class Turn(msgspec.Struct, tag=True):
    """Messages that were absorbed together; or with none, a look at the timers."""

    now: float
    clock: float
    confirmed: int
    deliveries: list[Delivery]


class Adoption(msgspec.Struct, tag=True):
    parameters: Parameters


Record = Settings | Reload | Turn | Adoption

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Record).decode
