"""`trackerd init`."""

import asyncio
import logging
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
from pydantic import ValidationError

from tracker.bus.address import LOOPBACK, Address
from tracker.config.feed import Feed
from tracker.config.presets import preset_names
from tracker.config.wording import describe
from tracker.errors import TrackerError
from tracker.guessing.feeds import propose
from tracker.guessing.proposal import Proposal
from tracker.guessing.sample import MOST_MESSAGES, Sample
from tracker.guessing.vocabulary import is_known
from tracker.ingest.captures import Capture
from tracker.ingest.files import Letter, Recording, letter_of

log = logging.getLogger(__name__)

_MOST_BYTES = 2**26


def run_init(
    file: Path | None,
    topic: str | None,
    broker: str | None,
    seconds: float,
    output: Path | None,
    name: str | None,
    fields: tuple[str, ...],
    **settings: Any,
) -> None:
    proposal, url = _as_told(topic, **settings), None
    if name and _as_name(name) != name:
        raise click.BadParameter("expected only letters, digits, - and _", param_hint="--name")
    if file:
        recording = Recording(file, is_known)
        source, stem = recording.name, recording.id
    else:
        address, source = Address.parse(broker or LOOPBACK), topic or ""
        stem = next((level for level in source.split("/") if level not in ("", "+", "#")), "")
        user = f"://{quote(address.username, safe='')}@" if address.username else "://"
        url = str(address).replace("://", user) + address.path * address.websockets
        log.info("listening to %s at %s for %g s", topic, address, seconds)
    try:
        sample = Sample(recording if file else asyncio.run(_listen(address, source, seconds)))
        # A column's own name may hold commas.
        told = {
            role: [given] if given in sample.names else [each.strip() for each in given.split(",") if each.strip()]
            for role, given in _pairs(fields, "--field").items()
        }
        found = propose(sample, proposal, told, topic)
    except TrackerError as error:
        raise TrackerError(f"{source}: {error}") from None
    text = proposal.text(name or _as_name(output.stem if output else stem), Path(source).name if file else source, url)
    for line in proposal.guesses():
        log.info("%s", line)
    log.info("%s", found)
    if output and str(output) != "-":
        output.write_text(text, encoding="utf-8")
        command = shlex.join(["replay", str(output), source] if file else ["run", str(output)])
        log.info(
            "wrote %s; next: %strackerd %s", output, "fill in [feed.places], then " * bool(proposal.unplaced), command
        )
    else:
        sys.stdout.buffer.write(text.encode())


def _as_told(
    topic: str | None, model: str | None, units: tuple[str, ...], date_order: str | None, time_zone: str | None
) -> Proposal:
    proposal = Proposal((model or "").lower(), reasons={"model": ""})
    if model and proposal.model not in (known := preset_names("models")):
        raise click.BadParameter(f"expected one of {', '.join(known)}", param_hint="--model")
    for key, value in ("date_order", date_order), ("time_zone", time_zone):
        if value:
            proposal.set(key, value)
    for role, unit in _pairs(units, "--unit").items():
        proposal.set(f"units.{role}", unit)
        with suppress(ValueError):
            proposal.set(f"units.{role}", float(unit))
    try:
        feed = Feed.model_validate(proposal.table() | ({"topics": topic} if topic else {}))
    except ValidationError as error:
        raise TrackerError(describe(error, Feed)) from None
    proposal.feed |= {f"units.{role}": unit for role, unit in feed.units.items()}
    return proposal


def _pairs(settings: tuple[str, ...], option: str) -> dict[str, str]:
    for setting in settings:
        if not re.match(r"\w+=", setting):
            raise click.BadParameter(f"expected NAME=VALUE, got {setting!r}", param_hint=option)
    pairs = (setting.partition("=") for setting in settings)
    return {{"time": "t"}.get(name.lower(), name.lower()): value for name, _, value in pairs}


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")[:64] or "tracker"


async def _listen(address: Address, topic: str, seconds: float) -> list[Letter]:
    from tracker.bus.clients import connect

    letters, size = list[Letter](), 0
    async with connect(address) as client:
        if any(getattr(answer, "is_failure", False) for answer in await client.subscribe(topic)):
            raise TrackerError(f"{address} refused the subscription")
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for message in client.messages:
                    capture = Capture(message.topic.value, message.payload, time.time(), bool(message.retain))
                    letters.append(letter_of(capture, capture.topic))
                    if len(letters) >= MOST_MESSAGES or (size := size + len(capture.payload)) > _MOST_BYTES:
                        break
    return letters
