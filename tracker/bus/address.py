"""Where a broker is, and how to be let in."""

import socket
import ssl
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from tracker.config.service import Service, read_secret
from tracker.errors import TrackerError

LOOPBACK = "127.0.0.1"

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    scheme: str = "mqtt"
    path: str = ""
    tls: ssl.SSLContext | None = None
    versions: tuple[str, ...] = ("5", "3.1.1")
    """Of MQTT, in the order to offer them."""
    keeps_sessions: bool = True

    @staticmethod
    def parse(url: str, service: Service | None = None) -> "Address":
        """What the URL does not say of the login comes from the environment, and then from `service`."""
        address, service = split_url(url), service or Service()
        username = address.username or service.username
        password = address.password or read_secret("TRACKERD_PASSWORD", service.password_file)
        if password and not username:
            raise TrackerError("broker: there is a password but no user name; set service.username")
        versions = (service.mqtt,) if service.mqtt else address.versions
        return replace(address, username=username, password=password, tls=_tls(address, service), versions=versions)

    @property
    def websockets(self) -> bool:
        return self.scheme.startswith("ws")

    @property
    def bracketed(self) -> str:
        """The host, as a URL has it."""
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bracketed}:{self.port}"


def split_url(url: str, usual_port: int | None = None) -> Address:
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        plain_path = parts.scheme.startswith("ws") or parts.path in ("", "/")
        if parts.scheme in _PORTS and parts.hostname and parts.hostname.encode("idna") and plain_path:
            username, password = (part and unquote(part) for part in (parts.username, parts.password))
            path = (parts.path or "/mqtt") + (parts.query and f"?{parts.query}")
            port = parts.port or usual_port or _PORTS[parts.scheme]
            return Address(parts.hostname, port, username, password, parts.scheme, path)
    except ValueError:
        pass
    # The text itself is left out, since it may hold a password.
    raise TrackerError("broker: expected mqtt://[USER@]HOST[:PORT], or the same with mqtts, ws or wss")


def _tls(address: Address, service: Service) -> ssl.SSLContext | None:
    files = {key: getattr(service, key) for key in ("ca_file", "cert_file", "key_file") if getattr(service, key)}
    if address.scheme not in ("mqtts", "wss"):
        if files:
            raise TrackerError(f"service.{min(files)} is for TLS, and {address} is not encrypted; use mqtts or wss")
        return None
    try:
        context = ssl.create_default_context(cafile=service.ca_file)
        if service.cert_file:
            # Without this, OpenSSL would ask the terminal for an encrypted key's passphrase.
            context.load_cert_chain(service.cert_file, service.key_file, password="")
    except OSError as error:
        raise TrackerError(f"cannot load {' or '.join(files.values())}: {error.strerror}") from None
    return context


def usable_port(port: int, host: str = LOOPBACK) -> int:
    """The port for the embedded broker, if it is free; for 0, any that is."""
    try:
        with socket.create_server((host, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise TrackerError(
            f"the embedded broker cannot listen on {host}, port {port}; if a broker is there already, pass"
            f" --broker {Address(LOOPBACK, port)}, or else set service.embedded_port"
        ) from None
