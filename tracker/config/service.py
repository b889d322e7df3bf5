"""`[service]`: where the daemon connects and listens. None of it bears on the state."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from tracker.config.section import AnyCase, Section

Beside = Annotated[
    str, AfterValidator(lambda path, info: str(Path(info.context or "", Path(path).expanduser()).absolute()))
]
"""A path from the config's folder."""


class Service(Section):
    broker: str | None = None
    mqtt: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] | None = None
    keepalive_seconds: int = Field(default=30, ge=1, le=65535)
    username: str | None = None
    password_file: Beside | None = None
    ca_file: Beside | None = None
    cert_file: Beside | None = None
    key_file: Beside | None = None
    embedded_host: str = "127.0.0.1"
    embedded_port: int = Field(default=1883, ge=0, le=65535)
    state_dir: Beside | None = None
    http: str | None = None
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
