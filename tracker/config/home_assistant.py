"""`[home_assistant]`. `docs/config.md` explains it."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tracker.config.section import Section, complain
from tracker.ingest.ids import id_text


def _ids(given: object) -> list[str]:
    try:
        return list(dict.fromkeys(map(id_text, given if isinstance(given, list) else [given])))
    except ValueError as error:
        raise complain(f"expected a list of ids, but an {error}") from None


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", text):
        raise complain(f"expected a topic with no wildcard, such as homeassistant, got {text!r:.60}")
    return text


class HomeAssistant(Section):
    targets: Annotated[list[str], BeforeValidator(_ids), Field(max_length=10_000)]
    discovery_prefix: Annotated[str, Field(max_length=256), AfterValidator(_prefix)] = "homeassistant"
    away: str = Field(default="not_home", min_length=1, max_length=255)

    @property
    def status_topic(self) -> str:
        """Where Home Assistant says that it has started."""
        return f"{self.discovery_prefix}/status"
