# The shared base. Add rules.yaml and at least one backend; later files are merged over earlier ones:
#
#   spanloom-collector --config base.yaml --config rules.yaml --config backends/jaeger.yaml
#
# Spans go  intake -> sample -> route -> every backend,  and  intake -> derived metrics -> Prometheus.
# Each arrow is a connector, so that another file can add a branch or change one stage.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:SPANLOOM_LISTEN_HOST:-127.0.0.1}:${env:SPANLOOM_GRPC_PORT:-4317}
        max_recv_msg_size_mib: 20 # as for HTTP
      http:
        endpoint: ${env:SPANLOOM_LISTEN_HOST:-127.0.0.1}:${env:SPANLOOM_HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:SPANLOOM_MEMORY_MIB:-1500}

  # Concurrent requests yield deltas out of order, which delta_to_cumulative would discard.
  # So `batch` puts them on one goroutine, and they are stamped there.
  batch/deltas:
    timeout: 200ms
  transform/stamp_deltas:
    metric_statements:
      - set(datapoint.time, Now())
  delta_to_cumulative:
    max_stale: 1h
    max_streams: 50000

connectors:
  forward/private:
  forward/sampled:
  forward/kept:

exporters:
  nop:
  prometheus:
    endpoint: ${env:SPANLOOM_METRICS_HOST:-127.0.0.1}:${env:SPANLOOM_METRICS_PORT:-8889}
    enable_open_metrics: true # carries exemplars
    without_scope_info: true
    metric_expiration: 1h
    resource_constant_labels:
      included: [service.name]

extensions:
  health_check:
    endpoint: ${env:SPANLOOM_METRICS_HOST:-127.0.0.1}:${env:SPANLOOM_HEALTH_PORT:-13133}
  file_storage:
    directory: ${env:SPANLOOM_QUEUE_DIR:-./spanloom-queue}
    create_directory: true
    directory_permissions: "0700"
    compaction:
      directory: ${env:SPANLOOM_QUEUE_DIR:-./spanloom-queue}
      on_rebound: true # give the disk back after an outage
      cleanup_on_start: true

service:
  extensions: [health_check, file_storage]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:SPANLOOM_METRICS_HOST:-127.0.0.1}
                port: ${env:SPANLOOM_TELEMETRY_PORT:-8888}
                without_type_suffix: true
                without_units: true
  pipelines:
    # Redaction comes before any queue, so nothing private reaches the disk or Kafka.
    traces/intake:
      receivers: [otlp]
      processors: [memory_limiter, transform/classify, transform/redact]
      exporters: [forward/private, signal_to_metrics]
    traces/sample:
      receivers: [forward/private]
      exporters: [forward/sampled]
    traces/route:
      receivers: [forward/sampled]
      exporters: [forward/kept]

    metrics/sent:
      receivers: [otlp]
      processors: [memory_limiter, filter/derived, transform/classify, transform/redact]
      exporters: [prometheus]
    metrics/derived:
      receivers: [signal_to_metrics]
      processors: [batch/deltas, transform/stamp_deltas, delta_to_cumulative]
      exporters: [prometheus]

    logs/intake:
      receivers: [otlp]
      processors: [memory_limiter, transform/classify, transform/redact]
      exporters: [forward/sampled]
    logs/route:
      receivers: [forward/sampled]
      exporters: [forward/kept]
    # Logs are accepted even where no backend takes them, so that applications do not retry.
    logs/unclaimed:
      receivers: [forward/kept]
      exporters: [nop]
