"""The daemon's figures for Prometheus, read when they are asked for."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from engine.readings import Outcome
from tracker.service.shared import Served

_INCIDENTS = (
    "reconnect clash checkpoint_failed state_damaged learner_replaced dropped bad_config fault"
    " partition_failed nearly_full"
)


def registry_of(daemon: Served) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(daemon))
    return registry


class _Figures(Collector):
    def __init__(self, daemon: Served) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        daemon = self._daemon
        pipeline = daemon.pipeline
        roster, lost = pipeline.roster, int(pipeline.roster.lost.sum())
        gauges = daemon.gauges() | {
            "capacity": ("How many targets there is room for.", len(roster.ids)),
            "clock_offset_seconds": ("How far recent stamps are behind their arrival.", pipeline.clock_offset.seconds),
            "model_version": ("Of the running parameters.", pipeline.tracking.parameters.version),
        }
        for name, (text, value) in gauges.items():
            label, values = ("partition", value) if isinstance(value, Mapping) else (None, {"": value})
            yield self._family(GaugeMetricFamily, name, text, label, values)
        yield self._family(
            GaugeMetricFamily, "targets", "Held now.", "status", {"tracking": len(roster.present) - lost, "lost": lost}
        )
        waiting = {"posteriors": len(pipeline.posteriors.backlog), "events": len(roster.events)}
        yield self._family(GaugeMetricFamily, "waiting", "To be sent or confirmed.", "queue", waiting)
        outcomes = {outcome.name.lower(): int(pipeline.tally[outcome]) for outcome in Outcome}
        yield self._family(CounterMetricFamily, "observations", "Every input.", "outcome", outcomes)
        yield self._family(
            CounterMetricFamily,
            "posteriors_merged",
            "Not sent, under load.",
            None,
            {"": pipeline.posteriors.backlog.merged},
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
