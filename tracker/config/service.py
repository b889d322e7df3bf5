"""`[service]`: where the daemon connects and listens. None of it bears on the state."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tracker.config.section import AnyCase, Section, complain
from tracker.errors import TrackerError

TILE_SERVER = re.compile(r"https?://(\{s\}\.)?[A-Za-z0-9.-]+(:\d+)?(?=/)")
_PLAN_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp", ".svg"

Beside = Annotated[
    str, AfterValidator(lambda path, info: str(Path(info.context or "", Path(path).expanduser()).absolute()))
]
"""A path from the config's folder."""


def _check_tiles(url: str) -> str:
    fields = set(re.findall(r"\{(.*?)\}", url.replace("{-y}", "{y}")))
    if not (TILE_SERVER.match(url) and fields - {"s", "r"} == {"x", "y", "z"}):
        raise complain("expected a URL such as https://tile.openstreetmap.org/{z}/{x}/{y}.png")
    return url


def _check_plan(path: str) -> str:
    if Path(path).suffix.lower() not in _PLAN_SUFFIXES:
        raise complain(f"expected an image whose name ends in {' or '.join(_PLAN_SUFFIXES)}")
    return path


def _check_bounds(bounds: list[list[float]]) -> list[list[float]]:
    if len(bounds) != 2 or not all(len(axis) == 2 and axis[0] < axis[1] for axis in bounds):
        raise complain("expected the lowest and highest x and y, as in [[0, 21], [0, 18]]")
    return bounds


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
    listeners: list[str] = []
    partitions: int = Field(default=12, ge=1, le=240)
    log_bytes: int = Field(default=2**30, ge=2**22)
    state_dir: Beside | None = None
    http: str | None = None
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    token_file: Beside | None = None
    tiles: Annotated[str, AfterValidator(_check_tiles)] | None = None
    tiles_credit: str | None = None
    plan: Annotated[Beside, AfterValidator(_check_plan)] | None = None
    plan_bounds: Annotated[list[list[float]], AfterValidator(_check_bounds)] | None = None

    @model_validator(mode="after")
    def _plan_has_a_place(self) -> Self:
        if (self.plan is None) != (self.plan_bounds is None):
            raise complain("expected both plan and plan_bounds, which says where the image's edges are")
        return self


def read_secret(variable: str, configured_file: str | None) -> str | None:
    """From the environment variable, the file that `<variable>_FILE` names, or the config's file, in this order."""
    if secret := os.environ.get(variable):
        return secret
    for file in filter(None, (os.environ.get(f"{variable}_FILE"), configured_file)):
        try:
            if secret := Path(file).read_text(encoding="utf-8-sig").rstrip("\r\n"):
                return secret
        except UnicodeDecodeError:
            raise TrackerError(f"{file}: not UTF-8 text") from None
    return None
