rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: healthy, with duplicates and one reconnect
    interval: 1m
    input_series:
      - {series: 'up{job="trackerd"}', values: 1x60}
      - {series: 'trackerd_online{job="trackerd",tracker="a"}', values: 1x20 0 1x38}
      - {series: 'trackerd_journal_blocked{job="trackerd",tracker="a"}', values: 0x60}
      - {series: 'trackerd_checkpoint_age_seconds{job="trackerd",tracker="a"}', values: 30x60}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="applied"}', values: 0+100x60}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="duplicate"}', values: 0+100x60}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="too_late"}', values: 0+1x60}
      - {series: 'trackerd_incidents_total{job="trackerd",tracker="a",kind="reconnect"}', values: 0x20 1x39}
    promql_expr_test:
      - eval_time: 22m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 60m
        expr: *firing
        exp_samples: []

  - name: away
    interval: 1m
    input_series:
      - {series: 'up{job="trackerd"}', values: 0x10}
      - {series: 'trackerd_online{job="trackerd",tracker="a"}', values: 0x10}
      - {series: 'trackerd_journal_blocked{job="trackerd",tracker="a"}', values: 1x10}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdJournalBlocked"}', value: 1}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdDown"}', value: 1}
          - {labels: '{alertname="TrackerdOffline"}', value: 1}
          - {labels: '{alertname="TrackerdJournalBlocked"}', value: 1}

  - name: overloaded
    interval: 1m
    input_series:
      - {series: 'trackerd_checkpoint_age_seconds{job="trackerd",tracker="a"}', values: 4000+60x20}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="applied"}', values: 0+100x20}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="at_capacity"}', values: 0+50x20}
      - {series: 'trackerd_targets{job="trackerd",tracker="a",status="tracking"}', values: 60x20}
      - {series: 'trackerd_targets{job="trackerd",tracker="a",status="lost"}', values: 35x20}
      - {series: 'trackerd_capacity{job="trackerd",tracker="a"}', values: 100x20}
      - {series: 'trackerd_posteriors_merged_total{job="trackerd",tracker="a"}', values: 0+9x20}
      - {series: 'trackerd_waiting{job="trackerd",tracker="a",queue="events"}', values: 5000x20}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdCheckpointStale"}', value: 1}
          - {labels: '{alertname="TrackerdRefusing"}', value: 1}
          - {labels: '{alertname="TrackerdNearCapacity"}', value: 1}
          - {labels: '{alertname="TrackerdFallingBehind"}', value: 1}

  - name: gone quiet
    interval: 1m
    input_series:
      - {series: 'trackerd_online{job="trackerd",tracker="a"}', values: 1x60}
      - {series: 'trackerd_checkpoint_age_seconds{job="trackerd",tracker="a"}', values: 3000+60x60}
      - {series: 'trackerd_observations_total{job="trackerd",tracker="a",outcome="applied"}', values: 0+100x10 1000x49}
    promql_expr_test:
      - eval_time: 60m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdNoObservations"}', value: 1}

  - name: unsteady
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="trackerd"}', values: 0+60x10}
      - {series: 'trackerd_incidents_total{job="trackerd",tracker="a",kind="reconnect"}', values: 0+1x10}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdRestarting"}', value: 1}
          - {labels: '{alertname="TrackerdReconnecting"}', value: 1}

  - name: an incident before the first scrape, and one later
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="trackerd"}', values: 0x40}
      - {series: 'trackerd_incidents_total{job="trackerd",tracker="a",kind="state_damaged"}', values: 1x40}
      - {series: 'trackerd_incidents_total{job="trackerd",tracker="a",kind="clash"}', values: 0x30 1x9}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdIncident"}', value: 1}
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdIncident"}', value: 1}

  - name: a cluster that falls behind
    interval: 1m
    input_series:
      - {series: 'trackerd_cluster_fullness{job="trackerd",tracker="a"}', values: 0+0.1x10}
      - {series: 'trackerd_cluster_unowned{job="trackerd",tracker="a"}', values: 0 1 0x8}
      - {series: 'trackerd_cluster_lag{job="trackerd",tracker="a",partition="3"}', values: 0+4000x10}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples: []
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TrackerdClusterNearlyFull"}', value: 1}
          - {labels: '{alertname="TrackerdClusterBehind"}', value: 1}
