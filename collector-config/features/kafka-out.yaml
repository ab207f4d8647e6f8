# The first tier of a fleet, in place of a backend: redact and measure, then write to Kafka.
# The trace id is the message key, so that all of a trace reaches one gateway (features/kafka-in.yaml).

exporters:
  kafka:
    brokers: ${env:SPANLOOM_KAFKA_BROKERS:-[127.0.0.1:9092]}
    traces:
      topic: spanloom-spans
    metrics:
      topic: spanloom-metrics
    logs:
      topic: spanloom-logs
    partition_traces_by_id: true
    # A process's running totals must be served by one gateway only, or Prometheus would add them twice.
    partition_metrics_by_resource_attributes: true
    producer:
      required_acks: all
      compression: lz4
      max_message_bytes: 25000000 # above the largest request that the receiver accepts
    retry_on_failure:
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:SPANLOOM_QUEUE_BYTES:-1000000000}

service:
  pipelines:
    traces/kafka:
      receivers: [forward/kept]
      exporters: [kafka]
    metrics/sent:
      exporters: [kafka]
    logs/kafka:
      receivers: [forward/kept]
      exporters: [kafka]
