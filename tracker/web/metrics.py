"""The daemon's figures for Prometheus, read when they are asked for."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from engine.readings import Outcome
from tracker.daemon import Daemon

_INCIDENTS = "reconnect clash checkpoint_failed state_damaged learner_replaced dropped bad_config fault"


def registry_of(daemon: Daemon) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(daemon))
    return registry


class _Figures(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        daemon = self._daemon
        pipeline, store = daemon.pipeline, daemon.store
        roster, lost = pipeline.roster, int(pipeline.roster.lost.sum())
        gauges = {
            "online": ("Whether it is connected and subscribed.", daemon.link.online.is_set()),
            "journal_blocked": ("Whether the journal cannot be written.", bool(daemon.blocked)),
            "capacity": ("How many targets there is room for.", len(roster.ids)),
            "journal_bytes": ("What the journal holds since the last checkpoint.", store.journal_bytes),
            "checkpoint_age_seconds": (
                "How long the journal has gone uncut.",
                time.monotonic() - store.checkpointed_at,
            ),
            "clock_offset_seconds": ("How far recent stamps are behind their arrival.", pipeline.clock_offset.seconds),
            "model_version": ("Of the running parameters.", pipeline.tracking.parameters.version),
        }
        for name, (text, value) in gauges.items():
            yield self._family(GaugeMetricFamily, name, text, None, {"": value})
        yield self._family(
            GaugeMetricFamily, "targets", "Held now.", "status", {"tracking": len(roster.present) - lost, "lost": lost}
        )
        waiting = {"posteriors": len(pipeline.backlog), "events": len(roster.events)}
        yield self._family(GaugeMetricFamily, "waiting", "To be sent or confirmed.", "queue", waiting)
        outcomes = {outcome.name.lower(): int(pipeline.tally[outcome]) for outcome in Outcome}
        yield self._family(CounterMetricFamily, "observations", "Every input.", "outcome", outcomes)
        yield self._family(
            CounterMetricFamily, "posteriors_merged", "Not sent, under load.", None, {"": pipeline.backlog.merged}
        )
        ended = {reason: roster.ended[reason] for reason in ("silent", "evicted", "config", "gone")}
        yield self._family(CounterMetricFamily, "targets_ended", "Tracks that have ended.", "reason", ended)
        incidents = {kind: daemon.incidents[kind] for kind in _INCIDENTS.split()}
        yield self._family(CounterMetricFamily, "incidents", "Since the start; the log has each.", "kind", incidents)

    def _family(
        self,
        kind: type[GaugeMetricFamily | CounterMetricFamily],
        name: str,
        text: str,
        label: str | None,
        values: Mapping[str, float],
    ) -> Metric:
        family = kind(f"trackerd_{name}", text, labels=["tracker", label] if label else ["tracker"])
        for key, value in values.items():
            family.add_metric([self._daemon.pipeline.config.name, key], value)
        return family
