"""Some libraries trace the making of an agent or a workflow. That is no part of a run, so scenarios leave it out."""

from opentelemetry import trace


def aside():
    return trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=True)))
