global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # Leave honor_labels off: `instance` must name the Collector, since each one counts its own share.
  - job_name: spanloom
    static_configs:
      - targets: ["collector:8889", "collector:8888"]
