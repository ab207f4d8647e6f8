# A gateway of a fleet: read what the first tier (features/kafka-out.yaml) has already redacted and measured.

receivers:
  kafka:
    brokers: ${env:SPANLOOM_KAFKA_BROKERS:-[127.0.0.1:9092]}
    group_id: spanloom-gateways
    initial_offset: earliest
    traces:
      topics: [spanloom-spans]
    metrics:
      topics: [spanloom-metrics]
    logs:
      topics: [spanloom-logs]
    # A message is done only once the pipeline took it; a full queue or memory limit leaves it in Kafka.
    message_marking:
      after: true
      on_permanent_error: true
    error_backoff:
      enabled: true
      initial_interval: 1s
      max_interval: 10s
      multiplier: 2
      max_elapsed_time: 0

service:
  pipelines:
    traces/from_kafka:
      receivers: [kafka]
      processors: [memory_limiter]
      exporters: [forward/private]
    metrics/from_kafka:
      receivers: [kafka]
      processors: [memory_limiter]
      exporters: [prometheus]
    logs/from_kafka:
      receivers: [kafka]
      processors: [memory_limiter]
      exporters: [forward/sampled]
