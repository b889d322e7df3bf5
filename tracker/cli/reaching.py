"""How `watch` and `record` find a tracker and its broker."""

from pathlib import Path
from typing import NamedTuple

from tracker.bus.address import LOOPBACK, Address
from tracker.errors import TrackerError


class Located(NamedTuple):
    name: str
    feed: list[str]
    address: Address


def locate(tracker: str, broker: str | None) -> Located:
    """`tracker` is a name, or a config, which also tells the feed, the broker and the login."""
    # No name has a dot or a slash.
    if not {".", "/"} & {*tracker}:
        return Located(tracker, [], Address.parse(broker or LOOPBACK))
    from tracker.config.load import load_config

    config = load_config(Path(tracker))
    service, feed = config.service, config.feed.topics if config.feed else []
    if not (url := broker or service.broker):
        if not service.embedded_port:
            raise TrackerError(f"{tracker}: its embedded broker takes any free port; pass the --broker that it logs")
        url = str(
            Address(LOOPBACK if service.embedded_host == "0.0.0.0" else service.embedded_host, service.embedded_port)
        )
    return Located(config.name, feed, Address.parse(url, service))
