groups:
  - name: apex
    rules:
      # An idle server launches nothing either, but it waits outside the driver and leaves its GPU
      # idle. The last case finds a process that polls, as PyTorch does for a hung collective.
      - alert: ApexJobStalled
        expr: |
          increase(apex_launches_total[5m]) + increase(apex_graph_launches_total[5m]) == 0
          and on (process) (
            apex_driver_call_age_seconds > 300
            or apex_queue_age_seconds > 300
            or (
              apex_process_gpu_info and on (uuid) (
                min_over_time(apex_gpu_utilization_ratio[5m]) > 0.9 and apex_gpu_processes == 1
              )
            )
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Job {{ $labels.job_id }} is stalled: pid {{ $labels.pid }} on {{ $labels.host }}"
          description: It waits for the GPU and launches nothing. Run `apex status` on that host.

      # Ranks that synchronise share a step time, so compare the part that is each one's own work.
      # `none` is torchrun's id for every job that was given no other.
      - record: apex:step_work_seconds
        labels:
          part: whole
        expr: apex_step_duration_seconds{rank!="", job_id!~"|none"}
      - record: apex:step_work_seconds
        labels:
          part: host
        expr: |
          apex:step_work_seconds{part="whole"} * ignoring (part)
          (1 - clamp_max(rate(apex_sync_seconds_total[2m]) + rate(apex_copy_seconds_total[2m]), 1))
      - record: apex:step_work_seconds
        labels:
          part: gpu
        expr: apex:step_work_seconds{part="whole"} * ignoring (part) apex_compute_ratio
      # The lower quartile, since with two ranks the straggler would drag the median up.
      - record: apex:usual_step_work_seconds
        expr: quantile by (job_id, part) (0.25, apex:step_work_seconds)

      - alert: ApexRankStraggling
        expr: |
          max without (part) (
            apex:step_work_seconds - on (job_id, part) group_left apex:usual_step_work_seconds
            and
            apex:step_work_seconds > on (job_id, part) group_left 1.2 * apex:usual_step_work_seconds
          ) > 0.1 * apex_step_duration_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.host }} holds job {{ $labels.job_id }} back"
          description: "It works {{ $value | humanizeDuration }} a step longer than the others."

      # Reaching the power limit is normal under load, so sw_power_cap raises no alert.
      - alert: ApexGpuThrottled
        expr: |
          max by (host, gpu, uuid, reason) (
            avg_over_time(apex_gpu_throttled{reason=~".*slowdown", uuid!~"MIG-.*"}[5m])
          ) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.host }} is throttled: {{ $labels.reason }}"
          description: Check its cooling and power supply.

      - alert: ApexExporterStuck
        expr: apex_snapshot_age_seconds > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "APEX on {{ $labels.host }} has stopped reading"
          description: A hung driver blocks NVML. `apex status` works without it.
