# Prometheus rules for a scrape job named trackerd. To test them: promtool test rules deploy/alerts.test.yaml
groups:
  - name: trackerd
    rules:
      - alert: TrackerdDown
        expr: up{job="trackerd"} == 0
        # Longer than a first start's compilation.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TrackerdRestarting
        expr: changes(process_start_time_seconds{job="trackerd"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      - alert: TrackerdOffline
        expr: trackerd_online == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tracker }} is not connected to its broker."

      - alert: TrackerdJournalBlocked
        expr: trackerd_journal_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tracker }} cannot write to its disk, and acknowledges nothing."

      - alert: TrackerdCheckpointStale
        # An idle tracker has nothing to save.
        expr: >
          trackerd_checkpoint_age_seconds > 3600
          and sum without (outcome) (rate(trackerd_observations_total{outcome=~"started|applied|replayed"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} has saved no checkpoint for an hour, so a restart will be slow."

      - alert: TrackerdNoObservations
        # One that had none for a day is taken to be idle on purpose.
        expr: >
          sum without (outcome) (increase(trackerd_observations_total[15m])) == 0
          and sum without (outcome) (increase(trackerd_observations_total[1d])) > 0
          and trackerd_online == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} is connected, but its observations have stopped."

      - alert: TrackerdRefusing
        # Duplicates are normal at QoS 1.
        expr: >
          sum without (outcome) (rate(trackerd_observations_total{outcome!~"started|applied|replayed|duplicate"}[10m]))
          / sum without (outcome) (rate(trackerd_observations_total{outcome!="duplicate"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} refuses over 10% of its observations; its rejected topic says why."

      - alert: TrackerdNearCapacity
        expr: sum without (status) (trackerd_targets) / trackerd_capacity > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} uses over 90% of targets.capacity."

      - alert: TrackerdFallingBehind
        expr: rate(trackerd_posteriors_merged_total[5m]) > 0 or ignoring (queue) trackerd_waiting{queue="events"} > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} produces messages faster than its broker takes them."

      - alert: TrackerdClusterNearlyFull
        expr: trackerd_cluster_fullness > 0.8
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tracker }} uses over 80% of its log or its account's storage on NATS."

      - alert: TrackerdClusterBehind
        expr: trackerd_cluster_unowned > 0 or sum without (partition) (trackerd_cluster_lag) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} has partitions that nobody holds, or that fall behind."

      - alert: TrackerdReconnecting
        expr: increase(trackerd_incidents_total{kind="reconnect"}[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} keeps losing its broker."

      - alert: TrackerdIncident
        # increase() misses what is counted before the first scrape, as damaged state is: hence the second half.
        expr: >
          increase(trackerd_incidents_total{kind!="reconnect"}[15m]) > 0
          or (trackerd_incidents_total{kind!="reconnect"} > 0
          and on (job, instance) time() - process_start_time_seconds < 900)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tracker }} had an incident, {{ $labels.kind }}; see its log."
