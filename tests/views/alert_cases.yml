# Unit tests of dashboards/alerts.yml, for `promtool test rules`. Samples are a minute apart.
rule_files: [../../dashboards/alerts.yml]

tests:
  - name: stalled in a call, behind the queue, or polling a busy GPU
    interval: 1m
    input_series:
      - {series: 'apex_launches_total{process="call"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="call"}', values: 0+0x20}
      - {series: 'apex_driver_call_age_seconds{process="call", function="cuCtxSynchronize"}', values: 0+60x20}
      - {series: 'apex_launches_total{process="queue"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="queue"}', values: 0+0x20}
      - {series: 'apex_queue_age_seconds{process="queue"}', values: 0+60x20}
      - {series: 'apex_launches_total{process="poll"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="poll"}', values: 0+0x20}
      - {series: 'apex_process_gpu_info{process="poll", uuid="poll"}', values: 1+0x20}
      - {series: 'apex_gpu_utilization_ratio{uuid="poll"}', values: 1+0x20}
      - {series: 'apex_gpu_processes{uuid="poll"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, process) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="ApexJobStalled", process="call"}', value: 1}
          - {labels: '{alertname="ApexJobStalled", process="queue"}', value: 1}
          - {labels: '{alertname="ApexJobStalled", process="poll"}', value: 1}

  - name: an idle server is not stalled, even on a GPU that another process keeps busy
    interval: 1m
    input_series:
      - {series: 'apex_launches_total{process="idle"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="idle"}', values: 0+0x20}
      - {series: 'apex_queue_age_seconds{process="idle"}', values: 0+0x20}
      - {series: 'apex_process_gpu_info{process="idle", uuid="idle"}', values: 1+0x20}
      - {series: 'apex_gpu_utilization_ratio{uuid="idle"}', values: 0+0x20}
      - {series: 'apex_gpu_processes{uuid="idle"}', values: 1+0x20}
      - {series: 'apex_launches_total{process="shared"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="shared"}', values: 0+0x20}
      - {series: 'apex_process_gpu_info{process="shared", uuid="shared"}', values: 1+0x20}
      - {series: 'apex_gpu_utilization_ratio{uuid="shared"}', values: 1+0x20}
      - {series: 'apex_gpu_processes{uuid="shared"}', values: 2+0x20}
    promql_expr_test:
      - expr: count by (alertname, process) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: a server that only replays graphs is not stalled, though one thread waits
    interval: 1m
    input_series:
      - {series: 'apex_launches_total{process="graphs"}', values: 9+0x20}
      - {series: 'apex_graph_launches_total{process="graphs"}', values: 0+500x20}
      - {series: 'apex_driver_call_age_seconds{process="graphs", function="cuCtxSynchronize"}', values: 0+60x20}
      - {series: 'apex_process_gpu_info{process="graphs", uuid="graphs"}', values: 1+0x20}
      - {series: 'apex_gpu_utilization_ratio{uuid="graphs"}', values: 1+0x20}
      - {series: 'apex_gpu_processes{uuid="graphs"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, process) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: the straggler waits least, or computes longest, though step times are equal
    interval: 1m
    input_series:
      - {series: 'apex_step_duration_seconds{job_id="host", rank="0", host="node0"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="host", rank="0", host="node0"}', values: 0+30x20}
      - {series: 'apex_copy_seconds_total{job_id="host", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="host", rank="0", host="node0"}', values: 0.4+0x20}
      - {series: 'apex_step_duration_seconds{job_id="host", rank="1", host="node1"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="host", rank="1", host="node1"}', values: 0+3x20}
      - {series: 'apex_copy_seconds_total{job_id="host", rank="1", host="node1"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="host", rank="1", host="node1"}', values: 0.4+0x20}
      - {series: 'apex_step_duration_seconds{job_id="gpu", rank="0", host="node0"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="gpu", rank="0", host="node0"}', values: 0+50x20}
      - {series: 'apex_copy_seconds_total{job_id="gpu", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="gpu", rank="0", host="node0"}', values: 0.95+0x20}
      - {series: 'apex_step_duration_seconds{job_id="gpu", rank="1", host="node1"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="gpu", rank="1", host="node1"}', values: 0+50x20}
      - {series: 'apex_copy_seconds_total{job_id="gpu", rank="1", host="node1"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="gpu", rank="1", host="node1"}', values: 0.6+0x20}
    promql_expr_test:
      - expr: count by (alertname, job_id, rank) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ApexRankStraggling", job_id="host", rank="1"}', value: 1}
          - {labels: '{alertname="ApexRankStraggling", job_id="gpu", rank="0"}', value: 1}

  - name: small differences and unrelated jobs make no straggler
    interval: 1m
    input_series:
      - {series: 'apex_step_duration_seconds{job_id="even", rank="0", host="node0"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="even", rank="0", host="node0"}', values: 0+57x20}
      - {series: 'apex_copy_seconds_total{job_id="even", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="even", rank="0", host="node0"}', values: 0.9+0x20}
      - {series: 'apex_step_duration_seconds{job_id="even", rank="1", host="node1"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="even", rank="1", host="node1"}', values: 0+54x20}
      - {series: 'apex_copy_seconds_total{job_id="even", rank="1", host="node1"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="even", rank="1", host="node1"}', values: 0.95+0x20}
      - {series: 'apex_step_duration_seconds{job_id="alone", rank="0", host="node0"}', values: 9+0x20}
      - {series: 'apex_sync_seconds_total{job_id="alone", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_copy_seconds_total{job_id="alone", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="alone", rank="0", host="node0"}', values: 0.9+0x20}
      - {series: 'apex_step_duration_seconds{job_id="none", rank="0", host="node0"}', values: 1+0x20}
      - {series: 'apex_sync_seconds_total{job_id="none", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_copy_seconds_total{job_id="none", rank="0", host="node0"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="none", rank="0", host="node0"}', values: 0.5+0x20}
      - {series: 'apex_step_duration_seconds{job_id="none", rank="1", host="node1"}', values: 5+0x20}
      - {series: 'apex_sync_seconds_total{job_id="none", rank="1", host="node1"}', values: 0+0x20}
      - {series: 'apex_copy_seconds_total{job_id="none", rank="1", host="node1"}', values: 0+0x20}
      - {series: 'apex_compute_ratio{job_id="none", rank="1", host="node1"}', values: 0.5+0x20}
    promql_expr_test:
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []

  - name: heat raises an alert; the power limit and a brief slowdown do not
    interval: 1m
    input_series:
      - {series: 'apex_gpu_throttled{uuid="hot", reason="sw_thermal_slowdown"}', values: 1+0x20}
      - {series: 'apex_gpu_throttled{uuid="busy", reason="sw_power_cap"}', values: 1+0x20}
      - {series: 'apex_gpu_throttled{uuid="brief", reason="hw_slowdown"}', values: 0+0x7 1 0+0x9}
    promql_expr_test:
      - expr: count by (alertname, uuid) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ApexGpuThrottled", uuid="hot"}', value: 1}

  - name: an exporter whose figures grow old
    interval: 1m
    input_series:
      - {series: 'apex_snapshot_age_seconds{host="stuck"}', values: 0+60x20}
      - {series: 'apex_snapshot_age_seconds{host="well"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ApexExporterStuck", host="stuck"}', value: 1}
