# These cover every operator that uses Tenure, told apart by namespace and job. Install them once.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: alerts
  namespace: system
spec:
  groups:
  - name: tenure-peering
    rules:
    - alert: TenureNoActivePeer
      expr: |
        max by (namespace, job, election) (tenure_peering_active) == 0
        unless max by (namespace, job, election) (tenure_peering_state{state="Frozen"}) > 0
      for: 2m
      labels: {severity: critical}
      annotations:
        summary: No replica of {{ $labels.job }} is active.
        description: Run `kubectl tenure peers {{ $labels.election }} -n {{ $labels.namespace }}` to see why each one waits.
    # With every replica down there is no series left to be 0.
    - alert: TenurePeersMissing
      expr: |
        group by (namespace, job, election) (last_over_time(tenure_peering_active[6h]))
        unless group by (namespace, job, election) (tenure_peering_active)
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No replica of {{ $labels.job }} can be scraped.
        description: Look at its Pods in {{ $labels.namespace }}. If it was removed on purpose, silence this for six hours.
    - alert: TenureFrozenTooLong
      expr: max by (namespace, job, election) (tenure_peering_state{state="Frozen"}) > 0
      for: 2h
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.job }} has been frozen for two hours.'
        description: Run `kubectl tenure resume {{ $labels.election }} -n {{ $labels.namespace }}` to end the freeze.
    - alert: TenureShardUnowned
      expr: min by (namespace, job, election) (tenure_peering_shards_unowned) > 0
      for: 2m
      labels: {severity: critical}
      annotations:
        summary: No replica of {{ $labels.job }} works on some of its shards.
        description: Run `kubectl tenure shards {{ $labels.election }} -n {{ $labels.namespace }}` to see which, and `kubectl tenure peers` to see why.
    - alert: TenureShardMoveStuck
      expr: max by (namespace, job, election, pod) (tenure_peering_shard_move_age_seconds) > 60
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: A shard of {{ $labels.job }} has been moving for minutes, and no new work starts in it.
        description: In {{ $labels.pod }}, work does not return or the cache does not catch up. Read its log, and run `kubectl tenure shards {{ $labels.election }} -n {{ $labels.namespace }}`.

  - name: tenure-timers
    rules:
    - alert: TenureTimerLate
      expr: histogram_quantile(0.9, sum by (namespace, job, name, le) (rate(tenure_timers_lateness_seconds_bucket[5m]))) > 10
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: A tenth of the runs of timer {{ $labels.name }} start over 10 seconds late.
        description: Its workers are all busy, or {{ $labels.job }} lacks CPU. Add workers, or shorten the runs.
    - alert: TenureTimerFailing
      expr: sum by (namespace, job, name) (tenure_timers_failing_tasks) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Timer {{ $labels.name }} fails for {{ $value }} of its objects.
        description: Their Warning Events and the log of {{ $labels.job }} have the errors. `kubectl tenure explain TYPE/NAME` shows one with its next retry.
    - alert: TenureTimerStuck
      expr: sum by (namespace, job, name) (tenure_timers_stuck_runs) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A run of timer {{ $labels.name }} does not return.
        description: The log of {{ $labels.job }} names the object, which gets no other run until then.

  - name: tenure-tokensource
    rules:
    # A share, since lives range from minutes to days. A token is replaced with a fifth of its life left,
    # unless its source has a cache: an OAuth2 source keeps its token until ten seconds before the end.
    - alert: TenureTokenNearExpiry
      expr: |
        min by (namespace, job, pod, name) (tenure_tokensource_life_remaining_ratio) < 0.1
        unless min by (namespace, job, pod, name) (tenure_tokensource_source_caching) == 1
      for: 1m
      labels: {severity: critical}
      annotations:
        summary: Token {{ $labels.name }} of {{ $labels.pod }} has under a tenth of its life left.
        description: Its source fails, its file is not replaced, or it has expired and the source still returns it. The Pod's log says which.

  - name: tenure-nsselector
    rules:
    - alert: TenureNamespaceDegraded
      # Each replica counts every namespace, unless it follows its shards.
      expr: |
        max by (namespace, job) (
          tenure_nsselector_namespaces{state="Degraded"}
          or sum by (namespace, job) (tenure_nsselector_namespaces{state="Degraded"} and on (namespace, job, pod) tenure_nsselector_follows_shards == 1)
        ) > 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.job }} cannot serve {{ $value }} of its namespaces.'
        description: Its log names each one and the cause, most often a missing RoleBinding.
    - alert: TenureNamespaceDrainingTooLong
      expr: max by (namespace, job) (tenure_nsselector_longest_drain_seconds) > 3600
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A namespace has been leaving {{ $labels.job }} for over an hour.
        description: Its log names the namespace and what holds it. For one that is Terminating, run `kubectl tenure namespaces NAME`.
