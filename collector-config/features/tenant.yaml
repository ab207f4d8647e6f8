# Send one tenant's traces to its own backend, and keep its traces and logs from the shared ones.
# Filtering span by span would split a trace, since HTTP and database spans carry no tenant id.
# So two tail samplers do the routing: each decides for a whole trace.

processors:
  tail_sampling/tenant:
    sampling_strategy: span-ingest
    decision_wait: ${env:SPANLOOM_LONGEST_RUN:-10m}
    num_traces: ${env:SPANLOOM_WAITING_TRACES:-50000}
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - &tenant
        name: tenant
        type: string_attribute
        string_attribute:
          key: spanloom.tenant.id
          values: ["${env:SPANLOOM_TENANT}"]

  tail_sampling/shared:
    decision_wait: ${env:SPANLOOM_TENANT_WAIT:-30s}
    num_traces: ${env:SPANLOOM_WAITING_TRACES:-50000}
    block_on_overflow: true
    decision_cache:
      sampled_cache_size: 500000
      non_sampled_cache_size: 500000
    policies:
      - name: not-the-tenant
        type: drop
        drop:
          drop_sub_policy: [*tenant]
      - name: everyone-else
        type: always_sample

  # Catches a trace that names the tenant only after the wait is over.
  filter/shared:
    error_mode: propagate
    trace_conditions:
      - resource.attributes["spanloom.tenant.id"] == "${env:SPANLOOM_TENANT}"
      - String(span.attributes["spanloom.tenant.id"]) == "${env:SPANLOOM_TENANT}"
    log_conditions:
      - resource.attributes["spanloom.tenant.id"] == "${env:SPANLOOM_TENANT}"
      - String(log.attributes["spanloom.tenant.id"]) == "${env:SPANLOOM_TENANT}"

service:
  pipelines:
    traces/route:
      processors: [tail_sampling/shared, filter/shared]
    logs/route:
      processors: [filter/shared]
    traces/tenant:
      receivers: [forward/sampled]
      processors: [tail_sampling/tenant]
      exporters: [otlp_http/tenant]
