# Scrapes a stream that runs with --metrics 9464:  prometheus --config.file=configs/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - prometheus-rules.yml

scrape_configs:
  - job_name: ewabeam
    static_configs:
      - targets: ["127.0.0.1:9464"]
