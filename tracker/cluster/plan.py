"""What a tracker's subjects, streams and buckets are called on NATS, and the server config that it needs."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

from paho.mqtt.client import topic_matches_sub

from tracker.config.schema import Config
from tracker.errors import ConfigError
from tracker.topics import Topics

MQTT_STREAM, MQTT_PREFIX = "$MQTT_msgs", "$MQTT.msgs."
"""Where the server replicates a message at QoS 1 before it acknowledges it, until all its consumers have."""
_REMEMBERED = 2**20


class Plan:
    """An inlet is a subject filter on which observations arrive. Each partition has one, and the rest are shared."""

    def __init__(self, config: Config) -> None:
        if config.home_assistant:
            raise ConfigError("home_assistant: its entities need one daemon that sees all targets; leave out NATS")
        self.name, self.prefix = config.name, f"trackerd-{config.name}"
        self.partitions = 1 if config.scans else config.service.partitions
        self.log_bytes = config.service.log_bytes
        self.log_stream, self.by_id = f"{self.prefix}-log", f"tracker.{self.name}.obs.*"
        inputs = Topics(config.name, config.feed.topics if config.feed else ()).inputs
        self.shared_inlets = {subject: inputs[:at] for at, topic in enumerate(inputs) for subject in _subjects(topic)}
        """Each with the topic filters that come before it."""
        self._mapped = f"tracker.{self.name}.in."

    def inlet(self, partition: int) -> str:
        return f"{self._mapped}{partition}.*"

    def log(self, partition: int) -> str:
        return f"trackerd.{self.name}.log.{partition}"

    def topic_for(self, inlet: str, subject: str) -> str | None:
        """None if it is another inlet's to take: filters may overlap."""
        topic, earlier = self.topic_of(subject), self.shared_inlets.get(inlet)
        if earlier is None:
            return topic
        taken = subject.startswith(self._mapped) or any(topic_matches_sub(each, topic) for each in earlier)
        return None if taken else topic

    def topic_of(self, subject: str) -> str:
        """The MQTT topic that it was published on. NATS writes an empty level as /, and from 2.10 a dot as //."""
        if subject.startswith(self._mapped):
            subject = self.by_id[:-1] + subject.rpartition(".")[2]
        return "/".join("" if token == "/" else token.replace("//", ".") for token in subject.split("."))

    @property
    def mapping(self) -> str:
        return f'"{self.by_id}": "{self._mapped}{{{{partition({self.partitions},1)}}}}.{{{{wildcard(1)}}}}"'

    def server_config(self) -> str:
        return (
            f"# What the tracker {self.name} needs of every server. With accounts, the mapping goes in the tracker's.\n"
            "server_name: nats-1  # each its own\n"
            'jetstream { store_dir: "/var/lib/nats" }\n'
            "mqtt { port: 1883 }\n"
            'write_deadline: "2s"  # for which a frozen worker can hold up devices\n'
            f"mappings {{\n  {self.mapping}\n}}\n"
        )


@cache
def partitioner(partitions: int) -> Callable[[str], int]:
    return lru_cache(_REMEMBERED)(partial(partition_of, partitions=partitions))


def partition_of(id: str, partitions: int) -> int:
    """By 32-bit FNV-1a, as NATS's own mapping has it, so that what arrives on `obs/<id>` stays with its worker."""
    digest = 0x811C9DC5
    for byte in id.encode(errors="surrogatepass"):
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest % partitions


def _subjects(topic_filter: str) -> list[str]:
    """MQTT's # also matches its parent, and NATS's > does not."""
    levels = topic_filter.split("/")
    if levels[0] in ("+", "#") or any(character in topic_filter for character in ". *>"):
        raise ConfigError(
            f"feed.topics: on NATS {topic_filter} may not begin with a wildcard, or hold . * > or a space"
        )
    subject = ".".join({"": "/", "+": "*", "#": ">"}.get(level, level) for level in levels)
    return [subject.removesuffix(".>"), subject] if levels[-1] == "#" else [subject]
