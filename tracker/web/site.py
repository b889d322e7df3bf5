"""Where the daemon serves HTTP, and with what token. It loads no engine, so that a mistake is reported at once."""

import ipaddress
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tracker.bus.address import LOOPBACK
from tracker.config.service import Service, read_secret
from tracker.errors import TrackerError

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Site:
    listener: socket.socket
    host: str
    port: int
    service: Service
    token: str | None = field(repr=False)

    @staticmethod
    def open(where: str, service: Service) -> "Site":
        token = read_secret("TRACKERD_TOKEN", service.token_file)
        if token and len(token) < _SHORTEST_TOKEN:
            raise TrackerError(
                f"the token has fewer than {_SHORTEST_TOKEN} characters; `openssl rand -hex 24` makes one"
            )
        if service.plan and not Path(service.plan).is_file():
            raise TrackerError(f"service.plan: {service.plan}: no such file")
        listener = _listen(where)
        host, port = listener.getsockname()[:2]
        return Site(listener, host, port, service, token)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    @property
    def url(self) -> str:
        host = "localhost" if ipaddress.ip_address(self.host).is_unspecified else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _listen(where: str) -> socket.socket:
    try:
        parts = urlsplit(f"//{':' * where.isdigit()}{where}")
        host, port = parts.hostname or LOOPBACK, parts.port
        if port is None or parts.path:
            raise ValueError
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except ValueError:
        raise TrackerError(f"http: expected HOST:PORT, or PORT for loopback, got {where!r}") from None
    except OSError as error:
        raise TrackerError(
            f"cannot serve HTTP at {where}: {os.strerror(error.errno) if error.errno else error}"
        ) from None
