# Keep the traces that someone will look for, and a share of the rest. Metrics still count everything.

processors:
  tail_sampling:
    # A trace leaves as soon as one of its spans earns it a place, with all that came before and comes after.
    # Only undecided traces wait. The root span usually ends last, but a background task may outlive it.
    sampling_strategy: span-ingest
    decision_wait: ${env:SPANLOOM_LONGEST_RUN:-10m}
    decision_wait_after_root_received: ${env:SPANLOOM_WAIT_AFTER_ROOT:-1m}
    num_traces: ${env:SPANLOOM_WAITING_TRACES:-50000}
    # Drops are not cached, so a run that fails after its wait is over is still kept from that span on.
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - name: failed
        type: status_code
        status_code:
          status_codes: [ERROR]
      - name: security-or-approval
        type: string_attribute
        string_attribute:
          key: spanloom.span.type
          values: [security_event, approval]
      - name: high-risk
        type: boolean_attribute
        boolean_attribute:
          key: spanloom.high_risk
          value: true
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SPANLOOM_KEEP_PERCENT:-10}

service:
  pipelines:
    traces/sample:
      processors: [tail_sampling]
