# Prometheus alert rules. They take all that Prometheus scrapes for one installation; docs/telemetry.md lists them.
groups:
  - name: moorage
    rules:
      - alert: MoorageServiceMissing
        expr: >-
          absent(moorage_ready{component="watcher"}) or absent(moorage_ready{component="planner"})
          or absent(moorage_ready{component="binder"}) or absent(moorage_ready{component="registrar"})
          or (group by (component) (max_over_time(moorage_leader[6h])) unless group by (component) (moorage_leader))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} is running, or none is scraped
          description: Look at its pods. If you removed a pool or the allocator, this ends after six hours.
      - alert: MoorageDown
        expr: up{job=~".*moorage.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Moorage does not answer at {{ $labels.instance }}
          description: Its pod may never have started. Look at the pod's Events and its log.
      - alert: MoorageNoLeader
        expr: max by (component) (moorage_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} leads
          description: Its log says whether NATS or the API server is in the way. Running pods are not affected.
      - alert: MoorageNoBinder
        expr: max(moorage_ready{component="binder"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No binder takes decisions, so no pod is bound
          description: A binder's /readyz says why.
      - alert: MoorageNotDeciding
        expr: max by (component) (moorage_deciding) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.component }} leads, but decides nothing
          description: It may be paused, lack a whole view, or wait for a fence. Its log has a line "not deciding".
      - alert: MoorageTwoLeaders
        expr: sum by (component) (moorage_leader) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than one {{ $labels.component }} leads
          description: Two installations may keep their Leases in different namespaces.
      - alert: MoorageLeaderUnsteady
        expr: sum by (component) (increase(moorage_terms_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} keeps starting new terms
          description: Each failure of NATS or of the Lease ends a term. Its log names them.
      - alert: MoorageNotReady
        expr: moorage_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} at {{ $labels.instance }} is not ready
          description: Its /readyz says why.
      - alert: MoorageKeepsFailing
        expr: sum by (component, cause) (rate(moorage_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} keeps failing ({{ $labels.cause }})
          description: It says the cause in its log once a minute.
      - alert: MoorageFallingBehind
        expr: max by (component) (moorage_consumer_lag_messages) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} is far behind the log
          description: Give it more CPU, or split the planner by node pool.
      - alert: MoorageBindingsFailing
        expr: sum(rate(moorage_outcomes_total{kind="BindFailed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing Bindings, or not answering them
          description: The pods have the reason SchedulerError, with the answer. Suspect a webhook or RBAC.
      - alert: MoorageManyEvictions
        expr: sum(increase(moorage_evictions_total[15m])) > 100
        labels: {severity: warning}
        annotations:
          summary: More than 100 pods were evicted in 15 minutes
          description: To stop that, label the namespace kube-system with scheduling.moorage.io/paused=evictions.
      - alert: MooragePinningNotEnforced
        expr: moorage_pinning_state{state=~"PartlyEnforced|NotEnforced"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pinning is {{ $labels.state }} at {{ $labels.instance }}
          description: The node's Events say which pod or cgroup is not as it should be.
      - alert: MoorageNetworkNotEnforced
        expr: moorage_network_state{state=~"PartlyEnforced|NotEnforced"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Network QoS is {{ $labels.state }} at {{ $labels.instance }}
          description: The node's Events say what is not enforced, and why.
      - alert: MooragePodsWaitLong
        expr: moorage_longest_wait_seconds > 6 * 3600
        labels: {severity: info}
        annotations:
          summary: A pod of {{ $labels.component }} has waited more than 6 hours for room
          description: "`moorage explain` says when it will start, and what would make it fit."
      - alert: MoorageGpusUnusable
        expr: |
          moorage_gpus{state="free"} > ignoring (state) 0.25 * sum without (state) (moorage_gpus{state=~"free|held"})
            and ignoring (state) moorage_gpus{state="wanted"} > 0
        for: 20m
        labels: {severity: info}
        annotations:
          summary: A quarter of the GPUs of {{ $labels.component }} are free while pods wait for some
          description: A queue's limit, a gang's size or a lack of CPUs keeps them unused. Ask `moorage explain`.
      - alert: MoorageQueueStarved
        expr: |
          max by (component, queue) (moorage_queue_waiting_jobs) > 0
            and on (component, queue) moorage_queue_resources{kind="deserved"} > 0
            unless on (component, queue)
              moorage_queue_resources{kind="used"} >= ignoring (kind) 0.5 * moorage_queue_resources{kind="deserved"}
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} has waiting jobs, and less than half of each thing that it deserves
          description: "`moorage explain --queue` lists them. Reclaim may be off, or its jobs may fit no node."
      - alert: MoorageLogTooLarge
        expr: moorage_log_bytes{kind="used"} > ignoring (kind) 1.5 * moorage_log_bytes{kind="limit"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The log is half as large again as its retention allows
          description: It is trimmed only below a checkpoint that every planner has passed. Mend that before the disk fills.
