# Prometheus alert rules. The thresholds are starting points; alerts_test.yaml shows when each one fires.
groups:
  - name: spanloom-agents
    rules:
      # Each ratio needs some traffic first, so that one failure on a quiet night wakes nobody.
      - alert: ModelCallsFailing
        expr: |
          sum by (service_name, gen_ai_request_model) (increase(spanloom_llm_calls_total{spanloom_status="failed"}[10m]))
          / (sum by (service_name, gen_ai_request_model) (increase(spanloom_llm_calls_total[10m])) >= 20) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service_name }}'s calls to {{ $labels.gen_ai_request_model }} fail"

      - alert: ToolFailing
        expr: |
          sum by (service_name, gen_ai_tool_name) (increase(spanloom_tool_calls_total{spanloom_status="failed"}[10m]))
          / (sum by (service_name, gen_ai_tool_name) (increase(spanloom_tool_calls_total[10m])) >= 20) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service_name }}'s calls to {{ $labels.gen_ai_tool_name }} fail"

      - alert: TasksFailing
        expr: |
          sum by (service_name) (increase(spanloom_tasks_total{spanloom_status="failed"}[10m]))
          / (sum by (service_name) (increase(spanloom_tasks_total[10m])) >= 10) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service_name }}'s tasks fail"

      - alert: ModelCallsSlow
        expr: |
          histogram_quantile(0.95, sum by (le, service_name, gen_ai_request_model) (rate(gen_ai_client_operation_duration_seconds_bucket[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "P95 latency of {{ $labels.gen_ai_request_model }} in {{ $labels.service_name }} is above 30 s"

      - alert: CostSpike
        expr: |
          (sum by (service_name) (increase(spanloom_llm_cost_total[1h])) > 5)
          > 3 * sum by (service_name) (increase(spanloom_llm_cost_total[1d] offset 1h)) / 24
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_name }} spent over three times its usual cost in the last hour"

      - alert: AgentLooping
        expr: |
          sum by (service_name) (increase(spanloom_repeated_calls_total{spanloom_span_type="tool_call"}[10m]))
          / (sum by (service_name) (increase(spanloom_tool_calls_total[10m])) >= 20) > 0.3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service_name }}'s tool calls repeat an earlier one of their trace"

      # A series is born at 1, which increase() cannot see, so a new series counts too.
      - alert: SecurityEvent
        expr: |
          sum by (service_name, spanloom_security_kind) (
            increase(spanloom_security_events_total[10m]) > 0
            or (spanloom_security_events_total unless last_over_time(spanloom_security_events_total[1h] offset 10m))
          )
        labels: {severity: critical}
        annotations:
          summary: "Security event in {{ $labels.service_name }}: {{ $labels.spanloom_security_kind }}"

  - name: spanloom-collectors
    rules:
      - alert: CollectorQueueFilling
        expr: max by (instance, exporter) (otelcol_exporter_queue_size / otelcol_exporter_queue_capacity) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.exporter }} on {{ $labels.instance }} is over half full"

      - alert: CollectorLosingSpans
        expr: |
          sum by (instance, exporter) (
            increase(otelcol_exporter_send_failed_spans[10m]) > 0
            or (otelcol_exporter_send_failed_spans > 0 unless otelcol_exporter_send_failed_spans offset 10m)
            or increase(otelcol_exporter_enqueue_failed_spans[10m]) > 0
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.exporter }} on {{ $labels.instance }} could not deliver spans"
