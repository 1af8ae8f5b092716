# For `promtool test rules`. A sample a minute: all is well for 20 minutes, and then everything goes wrong.
rule_files: [../../deploy/k8s/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'moorage_ready{component="watcher"}', values: 1x45}
      - {series: 'moorage_ready{component="planner"}', values: 1x45}
      - {series: 'moorage_ready{component="binder"}', values: 1x20 0x25}
      - {series: 'moorage_ready{component="registrar"}', values: 1x20 stale}
      - {series: 'up{job="moorage/moorage-metrics"}', values: 1x20 0x25}
      - {series: 'up{job="another"}', values: 0x45}
      - {series: 'moorage_leader{component="watcher", instance="a"}', values: 1x20 0x25}
      - {series: 'moorage_leader{component="watcher", instance="b"}', values: 0x45}
      - {series: 'moorage_leader{component="planner", instance="a"}', values: 1x45}
      - {series: 'moorage_leader{component="planner", instance="b"}', values: 0x20 1x25}
      - {series: 'moorage_leader{component="planner-gpu"}', values: 1x20 stale}
      - {series: 'moorage_deciding{component="planner"}', values: 1x16 0 0 1 1 0x25}
      - {series: 'moorage_terms_total{component="watcher"}', values: 1x15 2x4 3+1x25}
      - {series: 'moorage_failures_total{component="binder", cause="nats"}', values: 0x15 3x4 4+1x25}
      - {series: 'moorage_consumer_lag_messages{component="planner"}', values: 0x18 50000 0 50000x25}
      - {series: 'moorage_outcomes_total{kind="PodBound"}', values: 0+100x45}
      - {series: 'moorage_outcomes_total{kind="BindFailed"}', values: 0x15 1x4 2+1x25}
      - {series: 'moorage_evictions_total{reason="Preempted"}', values: 0+1x20 30+10x25}
      - {series: 'moorage_pinning_state{state="Enforced"}', values: 1x20 0x25}
      - {series: 'moorage_pinning_state{state="NotEnforced"}', values: 0x20 1x25}
      - {series: 'moorage_network_state{state="Off"}', values: 1x20 0x25}
      - {series: 'moorage_network_state{state="PartlyEnforced"}', values: 0x20 1x25}
      - {series: 'moorage_longest_wait_seconds{component="planner"}', values: 60x20 30000x25}
      - {series: 'moorage_gpus{component="planner", state="free"}', values: 1x20 8x25}
      - {series: 'moorage_gpus{component="planner", state="held"}', values: 15x20 8x25}
      - {series: 'moorage_gpus{component="planner", state="wanted"}', values: 4x45}
      - {series: 'moorage_queue_waiting_jobs{component="planner", queue="a"}', values: 2x45}
      - {series: 'moorage_queue_resources{component="planner", queue="a", resource="cpu", kind="deserved"}', values: 8x45}
      - {series: 'moorage_queue_resources{component="planner", queue="a", resource="cpu", kind="used"}', values: 8x20 stale}
      - {series: 'moorage_log_bytes{kind="limit"}', values: 100x45}
      - {series: 'moorage_log_bytes{kind="used"}', values: 110x20 200x25}
    promql_expr_test:
      - {expr: 'last_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}
      - expr: count by (alertname, component) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="MoorageServiceMissing", component="registrar"}', value: 1}
          - {labels: '{alertname="MoorageServiceMissing", component="planner-gpu"}', value: 1}
          - {labels: '{alertname="MoorageNoLeader", component="watcher"}', value: 1}
          - {labels: '{alertname="MoorageNoBinder"}', value: 1}
          - {labels: '{alertname="MoorageDown"}', value: 1}
          - {labels: '{alertname="MoorageNotDeciding", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageTwoLeaders", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageLeaderUnsteady", component="watcher"}', value: 1}
          - {labels: '{alertname="MoorageNotReady", component="binder"}', value: 1}
          - {labels: '{alertname="MoorageKeepsFailing", component="binder"}', value: 1}
          - {labels: '{alertname="MoorageFallingBehind", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageBindingsFailing"}', value: 1}
          - {labels: '{alertname="MoorageManyEvictions"}', value: 1}
          - {labels: '{alertname="MooragePinningNotEnforced"}', value: 1}
          - {labels: '{alertname="MoorageNetworkNotEnforced"}', value: 1}
          - {labels: '{alertname="MooragePodsWaitLong", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageGpusUnusable", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageQueueStarved", component="planner"}', value: 1}
          - {labels: '{alertname="MoorageLogTooLarge"}', value: 1}
