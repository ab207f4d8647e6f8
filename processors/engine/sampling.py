"""Keeps metrics exact under trace sampling: other libraries' agent spans are recorded even when they are not sent."""

import os
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from spanloom.core.guard import warn_once
from spanloom.processors.engine.otel import stock_sampler

_AGENT_PREFIXES = ("gen_ai.", "openinference.", "llm.", "traceloop.", "mcp.")


class RecordingAgentSpans(Sampler):
    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def should_sample(self, *args: Any, **kwargs: Any) -> SamplingResult:
        result = self.sampler.should_sample(*args, **kwargs)
        attributes = args[4] if len(args) > 4 else kwargs.get("attributes")
        if result.decision is Decision.DROP and any(name.startswith(_AGENT_PREFIXES) for name in attributes or ()):
            return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        return self.sampler.get_description()


def configured_sampler() -> Sampler:
    """The sampler that OTEL_TRACES_SAMPLER names."""
    name = os.environ.get("OTEL_TRACES_SAMPLER", "").strip()
    if not name:
        return sampling.DEFAULT_ON
    if sampler := stock_sampler(name):
        return RecordingAgentSpans(sampler)
    if found := entry_points(group="opentelemetry_traces_sampler", name=name):
        return RecordingAgentSpans(found[name].load()(os.environ.get("OTEL_TRACES_SAMPLER_ARG")))
    warn_once("sampler", "OTEL_TRACES_SAMPLER names %r, which is not installed; keeping every trace", name)
    return sampling.DEFAULT_ON
