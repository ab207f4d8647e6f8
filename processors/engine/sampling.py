"""Keeps metrics exact under trace sampling: other libraries' agent spans are recorded even when they are not sent."""

import os
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from spanloom.core.guard import warn_once
from spanloom.processors.engine.otel import stock_sampler
from spanloom.runtime import runtime

_AGENT_PREFIXES = ("gen_ai.", "openinference.", "llm.", "traceloop.", "mcp.")
DROPPED = "spanloom.dropped_by_sampler"
"""Marks a span that is recorded only for our metrics, which the application's processors must not see."""


class RecordingAgentSpans(Sampler):
    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def should_sample(self, *args: Any, **kwargs: Any) -> SamplingResult:
        result = self.sampler.should_sample(*args, **kwargs)
        attributes = args[4] if len(args) > 4 else kwargs.get("attributes")
        if result.decision is not Decision.DROP or runtime.recorder is None:
            return result
        if any(name.startswith(_AGENT_PREFIXES) for name in attributes or ()):
            return SamplingResult(Decision.RECORD_ONLY, {**(attributes or {}), DROPPED: True}, result.trace_state)
        return result

    def get_description(self) -> str:
        return self.sampler.get_description()


def recording_agent_spans(sampler: Sampler) -> Sampler:
    return sampler if sampler in (sampling.DEFAULT_ON, sampling.ALWAYS_ON) else RecordingAgentSpans(sampler)


def unwrapped(sampler: Sampler) -> Sampler:
    return sampler.sampler if type(sampler) is RecordingAgentSpans else sampler


def plugin(group: str, variable: str) -> Any:
    """What a variable names among the entry points of a group, if anything."""
    if not (name := os.environ.get(variable, "").strip()):
        return None
    if found := entry_points(group=group, name=name):
        return found[name].load()
    warn_once(variable, "%s names %r, which is not installed; using the default", variable, name)
    return None


def configured_sampler() -> Sampler:
    """The sampler that OTEL_TRACES_SAMPLER names."""
    sampler = stock_sampler(os.environ.get("OTEL_TRACES_SAMPLER", "").strip())
    if sampler is None and (factory := plugin("opentelemetry_traces_sampler", "OTEL_TRACES_SAMPLER")):
        sampler = factory(os.environ.get("OTEL_TRACES_SAMPLER_ARG"))
    return recording_agent_spans(sampler or sampling.DEFAULT_ON)
