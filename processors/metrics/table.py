"""Every metric that Spanloom emits. The stage, the reference page and the dashboards' tests all read this table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, Literal

from spanloom.semconv import attributes as A

TOKEN_TYPE: Final = "gen_ai.token.type"
THING: Final = "spanloom.thing"
REASON: Final = "spanloom.reason"
PLACE: Final = "spanloom.place"
OVERFLOW: Final = "otel.metric.overflow"

# Values that are not span attributes.
ONE: Final = "1"
SECONDS: Final = "seconds"
# Subjects that are not span types.
FAILURE: Final = "failure"
REPEAT: Final = "repeat"
UNPRICED: Final = "unpriced"
GUARD: Final = "guard"


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    unit: str
    meaning: str
    subject: str
    """The type of span that feeds it, or one of the other subjects."""
    labels: tuple[str, ...]
    value: str | Mapping[str, str] = ONE
    """The attribute to record; or one for each token type. A span without it records nothing."""
    buckets: tuple[float, ...] = ()
    when: Mapping[str, object] = field(default_factory=dict)
    """Attribute values that the span must have. False also matches an absent attribute."""

    @property
    def kind(self) -> Literal["counter", "histogram"]:
        return "histogram" if self.buckets else "counter"

    @property
    def all_labels(self) -> tuple[str, ...]:
        return self.labels if isinstance(self.value, str) else (*self.labels, TOKEN_TYPE)


_CALL_SECONDS = tuple(0.01 * 2**step for step in range(14))
_AGENT_SECONDS = tuple(0.1 * 2**step for step in range(13))
_WORKFLOW_SECONDS = (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200)
_WAIT_SECONDS = (1, 10, 60, 300, 900, 3600, 14400, 86400, 604800)
_TOKENS = tuple(4**step for step in range(14))
_SPEEDS = (1, 5, 10, 20, 35, 50, 75, 100, 150, 250, 500, 1000)
_COUNTS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 100)
_SCORES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 2, 3, 4, 5, 10, 100)

COMMON: Final = (A.WORKFLOW_ID, A.TENANT_ID, A.PROMPT_VERSION)
MODEL: Final = (A.OPERATION, A.PROVIDER, A.REQUEST_MODEL, A.RESPONSE_MODEL, A.SERVER_ADDRESS, A.SERVER_PORT)
_MODEL = (*COMMON, *MODEL)
_TOOL = (*COMMON, A.TOOL_NAME, A.INFERRED)
_TASK = (*COMMON, A.AGENT_NAME, A.AGENT_VERSION, A.INFERRED, A.STATUS)
_SOURCE = (*COMMON, A.DATA_SOURCE)
_EVALUATION = (*COMMON, A.EVALUATION_NAME, A.EVALUATION_SOURCE)
_IS_TASK = {A.TASK: True}

# fmt: off
METRICS: Final = (
    Metric("gen_ai.client.operation.duration", "s", "Duration of a model call",
           "llm_call", (*_MODEL, A.ERROR_TYPE), SECONDS, _CALL_SECONDS),
    Metric("gen_ai.client.token.usage", "{token}", "Input and output tokens of a model call",
           "llm_call", _MODEL, {"input": A.INPUT_TOKENS, "output": A.OUTPUT_TOKENS}, _TOKENS),
    Metric("gen_ai.client.operation.time_to_first_chunk", "s", "Time to the first chunk of a stream",
           "llm_call", _MODEL, A.TIME_TO_FIRST_CHUNK, _CALL_SECONDS),
    Metric("spanloom.llm.time_to_first_token", "s", "Time to the first chunk that holds output",
           "llm_call", _MODEL, A.TIME_TO_FIRST_TOKEN, _CALL_SECONDS),
    Metric("spanloom.llm.output_speed", "{token}/s", "Output tokens over generation time",
           "llm_call", _MODEL, A.TOKENS_PER_SECOND, _SPEEDS),
    Metric("spanloom.llm.calls", "{call}", "Model calls",
           "llm_call", (*_MODEL, A.STATUS)),
    Metric("spanloom.llm.cost", "{USD}", "Cost of model calls in US dollars, where usage and price are known",
           "llm_call", _MODEL, A.COST),
    Metric("spanloom.llm.calls_without_usage", "{call}", "Model calls that did not fail and reported no usage",
           "llm_call", _MODEL, when={A.USAGE_MISSING: True}),
    Metric("spanloom.llm.calls_without_price", "{call}", "Model calls that reported usage and have no known price",
           UNPRICED, _MODEL, when={A.USAGE_MISSING: False}),
    Metric("spanloom.llm.calls_with_partial_cost", "{call}", "Model calls whose cost covers only part of the bill",
           "llm_call", _MODEL, when={A.COST_PARTIAL: True}),
    Metric("spanloom.llm.cache_read_tokens", "{token}", "The part of the input tokens that was read from the cache",
           "llm_call", _MODEL, A.CACHE_READ_TOKENS),
    Metric("spanloom.llm.cache_write_tokens", "{token}", "The part of the input tokens that was written to the cache",
           "llm_call", _MODEL, A.CACHE_WRITE_TOKENS),
    Metric("spanloom.llm.reasoning_tokens", "{token}", "The part of the output tokens that was spent on reasoning",
           "llm_call", _MODEL, A.REASONING_TOKENS),

    Metric("spanloom.tool.calls", "{call}", "Tool calls",
           "tool_call", (*_TOOL, A.STATUS)),
    Metric("gen_ai.execute_tool.duration", "s", "Duration of a tool call, unless parallel tools share one window",
           "tool_call", (*_TOOL, A.ERROR_TYPE), SECONDS, _CALL_SECONDS, {A.TOOL_SHARED_WINDOW: False}),
    Metric("spanloom.repeated_calls", "{call}", "Tool calls and queries that equal an earlier one of their trace",
           REPEAT, (*COMMON, A.SPAN_TYPE, A.TOOL_NAME, A.DATA_SOURCE)),

    Metric("spanloom.tasks", "{task}", "Tasks that ended",
           "agent_step", (*_TASK, A.TASK_OUTCOME), when=_IS_TASK),
    Metric("spanloom.task.duration", "s", "Duration of a task",
           "agent_step", _TASK, SECONDS, _AGENT_SECONDS, _IS_TASK),
    Metric("spanloom.task.steps", "{call}", "Model calls in a task",
           "agent_step", _TASK, A.TASK_STEPS, _COUNTS, _IS_TASK),
    Metric("gen_ai.invoke_agent.duration", "s", "Duration of an agent's run, nested ones included",
           "agent_step", (*COMMON, A.AGENT_NAME, A.INFERRED, A.ERROR_TYPE), SECONDS, _AGENT_SECONDS,
           {A.OPERATION: "invoke_agent"}),
    Metric("gen_ai.invoke_workflow.duration", "s", "Duration of a graph's or chain's run, nested ones included",
           "agent_step", (*COMMON, A.WORKFLOW_NAME, A.ERROR_TYPE), SECONDS, _WORKFLOW_SECONDS,
           {A.OPERATION: "invoke_workflow"}),
    Metric("spanloom.handoffs", "{handoff}", "Handoffs between agents or stages",
           "stage_transition", (*COMMON, A.STAGE_FROM, A.STAGE_TO)),
    Metric("spanloom.approvals", "{approval}", "Pauses for a human (status `pending`) and their decisions",
           "approval", (*COMMON, A.STATUS, A.APPROVAL_DECISION)),
    Metric("spanloom.approval.wait", "s", "Time from a pause to its decision",
           "approval", (*COMMON, A.APPROVAL_DECISION), A.APPROVAL_WAIT, _WAIT_SECONDS),

    Metric("spanloom.retrieval.duration", "s", "Duration of a retrieval",
           "rag_query", (*_SOURCE, A.STATUS), SECONDS, _CALL_SECONDS),
    Metric("spanloom.retrieval.documents", "{document}", "Documents that a retrieval found; bucket 0 counts empty ones",
           "rag_query", _SOURCE, A.RESULT_ITEMS, _COUNTS),
    Metric("spanloom.retrieval.documents_in_prompt", "{document}", "Retrieved documents that reached a later prompt",
           "rag_query", _SOURCE, A.DOCUMENTS_IN_PROMPT),
    Metric("spanloom.retrieval.documents_cited", "{document}", "Retrieved documents that the answer names or quotes",
           "rag_query", _SOURCE, A.DOCUMENTS_CITED),

    Metric("spanloom.evaluations", "{evaluation}", "Evaluations",
           "evaluation", (*_EVALUATION, A.EVALUATION_LABEL)),
    Metric("spanloom.evaluation.score", "{score}", "Score of an evaluation",
           "evaluation", _EVALUATION, A.EVALUATION_SCORE, _SCORES),
    Metric("spanloom.security.events", "{event}", "Security events",
           "security_event", (*COMMON, A.SECURITY_KIND, A.SECURITY_RULE, A.SECURITY_SOURCE, A.INFERRED)),
    Metric("spanloom.failures", "{failure}", "Failures by mode, counted on the span where they began",
           FAILURE, (*COMMON, A.FAILURE_MODE, A.SPAN_TYPE, A.TOOL_NAME, A.REQUEST_MODEL)),

    DROPPED := Metric("spanloom.dropped", "{item}", "What Spanloom dropped or cut",
                      GUARD, (THING, REASON)),
    FAULTS := Metric("spanloom.faults", "{fault}", "Spanloom's own exceptions, which were kept from the application",
                     GUARD, (PLACE,)),
)
# fmt: on


def reference() -> str:
    """The list in docs/reference/metrics.md."""
    rows = []
    for metric in METRICS:
        labels = " ".join(f"`{label}`" for label in metric.all_labels)
        for word, group in (("*common*", COMMON), ("*model*", MODEL)):
            labels = labels.replace(" ".join(f"`{label}`" for label in group), word)
        rows.append(f"- `{metric.name}` ({metric.kind}, `{metric.unit}`): {metric.meaning}. {labels}")
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference())
