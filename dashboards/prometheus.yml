# Scrapes `apex serve`, or `apex run --metrics-port 9739`, on this machine:
#   prometheus --config.file dashboards/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: apex
    static_configs:
      # On a cluster, list every node and start APEX there with --host or --metrics-host.
      - targets: ["127.0.0.1:9739"]
