"""Where a broker is."""

import socket
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tracker.errors import TrackerError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    may_speak_5: bool = True
    """False for a broker known to have only MQTT 3.1.1."""

    @staticmethod
    def parse(url: str) -> "Address":
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            if parts.scheme == "mqtt" and parts.hostname and parts.hostname.encode("idna") and parts.path in ("", "/"):
                username, password = (part and unquote(part) for part in (parts.username, parts.password))
                return Address(parts.hostname, parts.port or 1883, username, password)
        except ValueError:
            pass
        # The text itself is left out, since it may hold a password.
        raise TrackerError("broker: expected mqtt://HOST, mqtt://HOST:PORT or mqtt://USER:PASSWORD@HOST:PORT")

    def __str__(self) -> str:
        return f"mqtt://[{self.host}]:{self.port}" if ":" in self.host else f"mqtt://{self.host}:{self.port}"


def usable_port(port: int) -> int:
    """The port for the embedded broker, if it is free; for 0, any that is."""
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise TrackerError(
            f"the embedded broker cannot listen on port {port}; if a broker is there already, pass"
            f" --broker {Address(LOOPBACK, port)}, or else set service.embedded_port"
        ) from None
