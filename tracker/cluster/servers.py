"""Where the NATS servers and their MQTT listeners are."""

from dataclasses import dataclass, replace

from tracker.bus.address import Address, split_url
from tracker.config.service import Service
from tracker.errors import TrackerError

_NATS_PORT = 4222


@dataclass(frozen=True)
class Servers:
    """All have the first one's login and TLS."""

    addresses: list[Address]
    listeners: list[Address]

    @staticmethod
    def is_meant(url: str | None) -> bool:
        return (url or "").lower().startswith(("nats://", "tls://"))

    @staticmethod
    def parse(url: str, service: Service) -> "Servers":
        """Such as nats://user@one,two:4223."""
        scheme = "mqtts" if url.lower().startswith("tls://") or service.ca_file or service.cert_file else "mqtt"

        places = [f"{scheme}://{each.strip().rpartition('://')[2]}" for each in url.split(",")]
        try:
            addresses = [split_url(each, _NATS_PORT) for each in places]
            listed = service.listeners or [each.bracketed for each in addresses]
            listeners = [split_url(f"{scheme}://{each.rpartition('://')[2]}") for each in listed]
        except TrackerError:
            raise TrackerError(
                "broker: expected nats://[USER@]HOST[:PORT][,HOST[:PORT]...], and HOST[:PORT] in service.listeners"
            ) from None
        first = replace(Address.parse(places[0], service), versions=("3.1.1",))
        return Servers(*([replace(first, host=a.host, port=a.port) for a in each] for each in (addresses, listeners)))

    @property
    def urls(self) -> list[str]:
        return [f"nats://{each.bracketed}:{each.port}" for each in self.addresses]

    def __str__(self) -> str:
        return ", ".join(self.urls)
