# promtool test rules alerts_test.yaml
# In each test the service `sick` must fire, and the others must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: failures
    interval: 1m
    input_series:
      - {series: 'spanloom_llm_calls_total{service_name="sick",gen_ai_request_model="m",spanloom_status="failed"}', values: 0+2x30}
      - {series: 'spanloom_llm_calls_total{service_name="sick",gen_ai_request_model="m",spanloom_status="success"}', values: 0+8x30}
      - {series: 'spanloom_llm_calls_total{service_name="well",gen_ai_request_model="m",spanloom_status="failed"}', values: 0+1x30}
      - {series: 'spanloom_llm_calls_total{service_name="well",gen_ai_request_model="m",spanloom_status="success"}', values: 0+99x30}
      - {series: 'spanloom_llm_calls_total{service_name="quiet",gen_ai_request_model="m",spanloom_status="failed"}', values: 0+1x30}
      - {series: 'spanloom_tool_calls_total{service_name="sick",gen_ai_tool_name="refund",spanloom_status="failed"}', values: 0+5x30}
      - {series: 'spanloom_tool_calls_total{service_name="sick",gen_ai_tool_name="refund",spanloom_status="success"}', values: 0+5x30}
      - {series: 'spanloom_tool_calls_total{service_name="well",gen_ai_tool_name="refund",spanloom_status="blocked"}', values: 0+9x30}
      - {series: 'spanloom_tasks_total{service_name="sick",spanloom_status="failed"}', values: 0+1x30}
      - {series: 'spanloom_tasks_total{service_name="sick",spanloom_status="success"}', values: 0+3x30}
      - {series: 'spanloom_tasks_total{service_name="well",spanloom_status="pending"}', values: 0+4x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ModelCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, service_name: sick, gen_ai_request_model: m}
            exp_annotations: {summary: "20% of sick's calls to m fail"}
      - eval_time: 20m
        alertname: ToolFailing
        exp_alerts:
          - exp_labels: {severity: warning, service_name: sick, gen_ai_tool_name: refund}
            exp_annotations: {summary: "50% of sick's calls to refund fail"}
      - eval_time: 20m
        alertname: TasksFailing
        exp_alerts:
          - exp_labels: {severity: critical, service_name: sick}
            exp_annotations: {summary: "25% of sick's tasks fail"}

  - name: latency
    interval: 1m
    input_series:
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="sick",gen_ai_request_model="m",le="20.48"}', values: 0+5x30}
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="sick",gen_ai_request_model="m",le="40.96"}', values: 0+10x30}
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="sick",gen_ai_request_model="m",le="+Inf"}', values: 0+10x30}
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="well",gen_ai_request_model="m",le="20.48"}', values: 0+99x30}
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="well",gen_ai_request_model="m",le="40.96"}', values: 0+100x30}
      - {series: 'gen_ai_client_operation_duration_seconds_bucket{service_name="well",gen_ai_request_model="m",le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: ModelCallsSlow
        exp_alerts:
          - exp_labels: {severity: warning, service_name: sick, gen_ai_request_model: m}
            exp_annotations: {summary: P95 latency of m in sick is above 30 s}

  - name: cost
    interval: 1m
    input_series:
      - {series: 'spanloom_llm_cost_total{service_name="sick"}', values: 0+0.1x1500 151+1x60}
      - {series: 'spanloom_llm_cost_total{service_name="steady"}', values: 0+1x1561}
      - {series: 'spanloom_llm_cost_total{service_name="cheap"}', values: 0+0.001x1500 1.51+0.01x60}
    alert_rule_test:
      - eval_time: 26h
        alertname: CostSpike
        exp_alerts:
          - exp_labels: {severity: warning, service_name: sick}
            exp_annotations: {summary: sick spent over three times its usual cost in the last hour}

  - name: loops
    interval: 1m
    input_series:
      - {series: 'spanloom_repeated_calls_total{service_name="sick",spanloom_span_type="tool_call"}', values: 0+5x30}
      - {series: 'spanloom_tool_calls_total{service_name="sick"}', values: 0+10x30}
      - {series: 'spanloom_repeated_calls_total{service_name="well",spanloom_span_type="tool_call"}', values: 0+1x30}
      - {series: 'spanloom_tool_calls_total{service_name="well"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: AgentLooping
        exp_alerts:
          - exp_labels: {severity: warning, service_name: sick}
            exp_annotations: {summary: "50% of sick's tool calls repeat an earlier one of their trace"}

  - name: security, the very first event included
    interval: 1m
    input_series:
      - {series: 'spanloom_security_events_total{service_name="sick",spanloom_security_kind="secret"}', values: _x19 1+0x30}
      - {series: 'spanloom_security_events_total{service_name="sick",spanloom_security_kind="guardrail"}', values: 4+0x18 5+0x30}
      - {series: 'spanloom_security_events_total{service_name="well",spanloom_security_kind="secret"}', values: 3+0x50}
    alert_rule_test:
      - eval_time: 21m
        alertname: SecurityEvent
        exp_alerts:
          - exp_labels: {severity: critical, service_name: sick, spanloom_security_kind: secret}
            exp_annotations: {summary: "Security event in sick: secret"}
          - exp_labels: {severity: critical, service_name: sick, spanloom_security_kind: guardrail}
            exp_annotations: {summary: "Security event in sick: guardrail"}
      - {eval_time: 40m, alertname: SecurityEvent, exp_alerts: []}

  - name: collectors
    interval: 1m
    input_series:
      - {series: 'otelcol_exporter_queue_size{instance="sick",exporter="e"}', values: 0+4x20}
      - {series: 'otelcol_exporter_queue_capacity{instance="sick",exporter="e"}', values: 100+0x20}
      - {series: 'otelcol_exporter_queue_size{instance="well",exporter="e"}', values: 5+0x20}
      - {series: 'otelcol_exporter_queue_capacity{instance="well",exporter="e"}', values: 100+0x20}
      - {series: 'otelcol_exporter_send_failed_spans{instance="sick",exporter="e"}', values: _x18 7+0x2}
      - {series: 'otelcol_exporter_send_failed_spans{instance="well",exporter="e"}', values: 7+0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: CollectorQueueFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: sick, exporter: e}
            exp_annotations: {summary: The queue of e on sick is over half full}
      - eval_time: 20m
        alertname: CollectorLosingSpans
        exp_alerts:
          - exp_labels: {severity: critical, instance: sick, exporter: e}
            exp_annotations: {summary: e on sick could not deliver spans}

  - name: short processes, each with one export
    interval: 1m
    input_series:
      - {series: 'spanloom_llm_calls_total{service_name="sick",exported_instance="0",gen_ai_request_model="m",spanloom_status="success"}', values: _x69 500+0x60}
      - {series: 'spanloom_llm_calls_total{service_name="sick",exported_instance="1",gen_ai_request_model="m",spanloom_status="failed"}', values: _x99 10+0x60}
      - {series: 'spanloom_llm_calls_total{service_name="sick",exported_instance="2",gen_ai_request_model="m",spanloom_status="success"}', values: _x99 30+0x60}
      - {series: 'spanloom_llm_cost_total{service_name="sick",exported_instance="1"}', values: _x89 4+0x60}
      - {series: 'spanloom_llm_cost_total{service_name="sick",exported_instance="2"}', values: _x89 4+0x60}
      # A long-lived process whose totals another Collector has taken over.
      - {series: 'spanloom_llm_calls_total{service_name="moved",instance="a",exported_instance="3",gen_ai_request_model="m",spanloom_status="failed"}', values: 900+0x98 stale}
      - {series: 'spanloom_llm_calls_total{service_name="moved",instance="b",exported_instance="3",gen_ai_request_model="m",spanloom_status="failed"}', values: _x99 900+0x60}
      # Prometheus could not scrape for half an hour.
      - {series: 'spanloom_llm_calls_total{service_name="unseen",gen_ai_request_model="m",spanloom_status="failed"}', values: 900+0x68 _x30 900+0x60}
    alert_rule_test:
      - eval_time: 106m
        alertname: ModelCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, service_name: sick, gen_ai_request_model: m}
            exp_annotations: {summary: "25% of sick's calls to m fail"}
      - {eval_time: 112m, alertname: ModelCallsFailing, exp_alerts: []}
      - eval_time: 106m
        alertname: CostSpike
        exp_alerts:
          - exp_labels: {severity: warning, service_name: sick}
            exp_annotations: {summary: sick spent over three times its usual cost in the last hour}

  - name: totals that the Collector forgot while they stood still, and began again
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1+0x120}
      - {series: 'spanloom_security_events_total{service_name="sick",instance="a",spanloom_security_kind="secret"}', values: 1+0x60 stale _x28 1+0x30}
      # This Collector was out of reach instead.
      - {series: 'up{instance="b"}', values: 1+0x60 0+0x28 1+0x30}
      - {series: 'spanloom_security_events_total{service_name="unseen",instance="b",spanloom_security_kind="secret"}', values: 1+0x60 stale _x28 1+0x30}
    alert_rule_test:
      - eval_time: 92m
        alertname: SecurityEvent
        exp_alerts:
          - exp_labels: {severity: critical, service_name: sick, spanloom_security_kind: secret}
            exp_annotations: {summary: "Security event in sick: secret"}
