"""What any lasting client asks of a broker, and the refusals that waiting cannot mend."""

import ssl
from collections.abc import Sequence

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tracker.bus.address import Address
from tracker.errors import TrackerError

REPLY_SECONDS = 15.0
SESSION_SECONDS = 7 * 86400
FIRST_RETRY, LONGEST_RETRY = 0.25, 5.0

_VERSION_5_SECONDS = 2.0
_REFUSED_LOGINS = ("Bad user name or password", "Not authorized", "Banned", "Bad authentication method")


def patience(*, may_fall_back: bool) -> float:
    """Seconds to wait to be let in. A broker without MQTT 5 may never answer it."""
    return _VERSION_5_SECONDS if may_fall_back else REPLY_SECONDS


def lasting_session(seconds: int = SESSION_SECONDS) -> Properties:
    properties = Properties(PacketTypes.CONNECT)
    # A broker drops what overflows its queue for a client, but not what it may have in flight.
    properties.ReceiveMaximum, properties.SessionExpiryInterval = 65535, seconds
    return properties


def untrusted(address: Address, error: ssl.SSLCertVerificationError) -> TrackerError:
    return TrackerError(f"{address} has a certificate that is not trusted: {error.verify_message}")


def check_login(address: Address, answer: ReasonCode) -> None:
    if answer.getName() in _REFUSED_LOGINS:
        raise TrackerError(f"{address} refused the login: {answer}") from None


def check_subscriptions(address: Address, topics: Sequence[str], answers: Sequence[ReasonCode]) -> None:
    for topic, answer in zip(topics, answers, strict=True):
        if answer.is_failure:
            raise TrackerError(f"{address} refused the subscription to {topic}: {answer}")
