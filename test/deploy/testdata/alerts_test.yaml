# For promtool; `make verify-alerts` runs it. Each test lists every alert that fires at some moments.
rule_files: [../../../bin/alerts.yaml]
evaluation_interval: 1m

tests:
- name: a hand-over is quiet, and an election that stays vacant is not
  interval: 1m
  input_series:
  - {series: 'tenure_peering_active{job="op", pod="a", election="e"}', values: 1 1 0+0x20}
  - {series: 'tenure_peering_active{job="op", pod="b", election="e"}', values: 0 0 0 1+0x6 0+0x12}
  - {series: 'tenure_peering_state{job="op", pod="a", election="e", state="Frozen"}', values: 0+0x22}
  - {series: 'tenure_peering_active{job="other", pod="c", election="e"}', values: 1+0x22}
  promql_expr_test:
  - {expr: &firing 'count by (alertname, job) (ALERTS{alertstate="firing"})', eval_time: 3m, exp_samples: []}
  - {expr: *firing, eval_time: 11m, exp_samples: []}
  - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="TenureNoActivePeer", job="op"}', value: 1}]}

- name: a freeze is quiet for two hours
  interval: 1m
  input_series:
  - {series: 'tenure_peering_active{job="op", pod="a", election="e"}', values: 0+0x130}
  - {series: 'tenure_peering_state{job="op", pod="a", election="e", state="Frozen"}', values: 1+0x130}
  promql_expr_test:
  - {expr: *firing, eval_time: 110m, exp_samples: []}
  - {expr: *firing, eval_time: 125m, exp_samples: [{labels: '{alertname="TenureFrozenTooLong", job="op"}', value: 1}]}

- name: a shard that stays unowned fires, but a crash and one replica's poor view do not
  interval: 1m
  input_series:
  - {series: 'tenure_peering_shards_unowned{job="unowned", pod="a", election="e"}', values: 3+0x10}
  - {series: 'tenure_peering_shards_unowned{job="crash", pod="a", election="e"}', values: 0 0 0 0 16 0+0x5}
  - {series: 'tenure_peering_shards_unowned{job="view", pod="a", election="e"}', values: 48+0x10}
  - {series: 'tenure_peering_shards_unowned{job="view", pod="b", election="e"}', values: 0+0x10}
  promql_expr_test:
  - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="TenureShardUnowned", job="unowned"}', value: 1}]}

- name: a move that is stuck, beside many that are not
  interval: 1m
  input_series:
  - {series: 'tenure_peering_shard_move_age_seconds{job="stuck", pod="a", election="e"}', values: 0+60x10}
  - {series: 'tenure_peering_shard_move_age_seconds{job="busy", pod="a", election="e"}', values: 20+0x10}
  promql_expr_test:
  - {expr: *firing, eval_time: 2m, exp_samples: []}
  - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="TenureShardMoveStuck", job="stuck"}', value: 1}]}

- name: a replaced Pod is quiet, and the loss of all is not
  interval: 1m
  input_series:
  - {series: 'tenure_peering_active{job="op", pod="a", election="e"}', values: 1 1 stale}
  - {series: 'tenure_peering_active{job="op", pod="b", election="e"}', values: _ _ _ 1+0x10 stale}
  promql_expr_test:
  - {expr: *firing, eval_time: 12m, exp_samples: []}
  - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="TenurePeersMissing", job="op"}', value: 1}]}

- name: timers that are late, keep failing or are stuck
  interval: 1m
  input_series:
  - {series: 'tenure_timers_lateness_seconds_bucket{job="late", name="t", le="10"}', values: 0+80x30}
  - {series: 'tenure_timers_lateness_seconds_bucket{job="late", name="t", le="30"}', values: 0+100x30}
  - {series: 'tenure_timers_lateness_seconds_bucket{job="late", name="t", le="+Inf"}', values: 0+100x30}
  - {series: 'tenure_timers_lateness_seconds_bucket{job="fine", name="t", le="10"}', values: 0+95x30}
  - {series: 'tenure_timers_lateness_seconds_bucket{job="fine", name="t", le="30"}', values: 0+100x30}
  - {series: 'tenure_timers_lateness_seconds_bucket{job="fine", name="t", le="+Inf"}', values: 0+100x30}
  - {series: 'tenure_timers_failing_tasks{job="failing", name="t"}', values: 2+0x30}
  - {series: 'tenure_timers_failing_tasks{job="fine", name="t"}', values: 1+0x10 0 1+0x10}
  - {series: 'tenure_timers_stuck_runs{job="stuck", name="t"}', values: 1+0x30}
  - {series: 'tenure_timers_stuck_runs{job="fine", name="t"}', values: 0+0x30}
  promql_expr_test:
  - {expr: *firing, eval_time: 4m, exp_samples: []}
  - expr: *firing
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="TenureTimerLate", job="late"}', value: 1}
    - {labels: '{alertname="TenureTimerFailing", job="failing"}', value: 1}
    - {labels: '{alertname="TenureTimerStuck", job="stuck"}', value: 1}

- name: a token that is replaced in time is quiet, and one that runs out is not
  interval: 1m
  input_series:
  - {series: 'tenure_tokensource_life_remaining_ratio{job="fine", pod="a", name="t"}', values: 0.25 0.2 0.17 0.15 1 0.98}
  - {series: 'tenure_tokensource_life_remaining_ratio{job="op", pod="b", name="t"}', values: 0.25 0.2 0.09 0.05 0 0}
  promql_expr_test:
  - {expr: *firing, eval_time: 1m, exp_samples: []}
  - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="TenureTokenNearExpiry", job="op"}', value: 1}]}

- name: a source that keeps its token until the last seconds is quiet, until it fails
  interval: 1m
  input_series:
  - {series: 'tenure_tokensource_life_remaining_ratio{job="fine", pod="a", name="t"}', values: 0.1-0.016x6 1}
  - {series: 'tenure_tokensource_source_caching{job="fine", pod="a", name="t"}', values: 1+0x6 0}
  - {series: 'tenure_tokensource_life_remaining_ratio{job="op", pod="b", name="t"}', values: 0.1-0.016x6 0}
  - {series: 'tenure_tokensource_source_caching{job="op", pod="b", name="t"}', values: 1+0x3 0+0x3}
  promql_expr_test:
  - {expr: *firing, eval_time: 3m, exp_samples: []}
  - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="TenureTokenNearExpiry", job="op"}', value: 1}]}

- name: namespaces that stay degraded or go on draining
  interval: 1m
  input_series:
  - {series: 'tenure_nsselector_namespaces{job="degraded", state="Degraded"}', values: 1+0x80}
  - {series: 'tenure_nsselector_namespaces{job="fine", state="Degraded"}', values: 1+0x5 0+0x75}
  - {series: 'tenure_nsselector_namespaces{job="fine", state="Active"}', values: 9+0x80}
  - {series: 'tenure_nsselector_longest_drain_seconds{job="draining"}', values: 0+60x80}
  - {series: 'tenure_nsselector_longest_drain_seconds{job="fine"}', values: 0+60x50 0+0x30}
  promql_expr_test:
  - {expr: *firing, eval_time: 9m, exp_samples: []}
  - {expr: *firing, eval_time: 55m, exp_samples: [{labels: '{alertname="TenureNamespaceDegraded", job="degraded"}', value: 1}]}
  - expr: *firing
    eval_time: 70m
    exp_samples:
    - {labels: '{alertname="TenureNamespaceDegraded", job="degraded"}', value: 1}
    - {labels: '{alertname="TenureNamespaceDrainingTooLong", job="draining"}', value: 1}

- name: degraded namespaces add up only if the replicas follow their shards
  interval: 1m
  input_series:
  - {series: 'tenure_nsselector_namespaces{job="shares", pod="a", state="Degraded"}', values: 2+0x20}
  - {series: 'tenure_nsselector_namespaces{job="shares", pod="b", state="Degraded"}', values: 3+0x20}
  - {series: 'tenure_nsselector_follows_shards{job="shares", pod="a"}', values: 1+0x20}
  - {series: 'tenure_nsselector_follows_shards{job="shares", pod="b"}', values: 1+0x20}
  - {series: 'tenure_nsselector_namespaces{job="whole", pod="a", state="Degraded"}', values: 3+0x20}
  - {series: 'tenure_nsselector_namespaces{job="whole", pod="b", state="Degraded"}', values: 3+0x20}
  - {series: 'tenure_nsselector_follows_shards{job="whole", pod="a"}', values: 0+0x20}
  - {series: 'tenure_nsselector_follows_shards{job="whole", pod="b"}', values: 0+0x20}
  alert_rule_test:
  - alertname: TenureNamespaceDegraded
    eval_time: 15m
    exp_alerts:
    - exp_labels: {job: shares, severity: warning}
      exp_annotations:
        summary: shares cannot serve 5 of its namespaces.
        description: &cause Its log names each one and the cause, most often a missing RoleBinding.
    - exp_labels: {job: whole, severity: warning}
      exp_annotations: {summary: whole cannot serve 3 of its namespaces., description: *cause}
