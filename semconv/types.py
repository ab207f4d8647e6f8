"""The closed vocabularies of the span contract. They are plain strings, which every exporter accepts."""

from typing import Final, Literal, get_args

SpanType = Literal[
    "llm_call",
    "tool_call",
    "tool_result",
    "agent_step",
    "rag_query",
    "approval",
    "security_event",
    "stage_transition",
    "checkpoint",
    "evaluation",
    "error",
    "custom",
]
Status = Literal["success", "failed", "blocked", "pending", "cancelled", "unknown"]
StepKind = Literal["task", "agent", "workflow", "node", "step", "plan", "answer"]
FailureMode = Literal["retrieval", "tool", "argument", "hallucination", "permission", "format", "safety", "provider"]
LinkKind = Literal["previous_task", "pause", "write", "evidence"]

SPAN_TYPES: Final[tuple[SpanType, ...]] = get_args(SpanType)
STATUSES: Final[tuple[Status, ...]] = get_args(Status)
FAILURE_MODES: Final[tuple[FailureMode, ...]] = get_args(FailureMode)
PREFIX_BREAKS: Final = ("tools", "system", "history", "pause")

MEMORY_WRITES: Final = ("create_memory", "update_memory", "upsert_memory", "delete_memory")
MEMORY_READ: Final = "search_memory"

CONVERSATIONS: Final = ("chat", "generate_content", "text_completion")
"""The model calls that can be a step of a task. Layers name one and the same call by any of these."""
FETCH: Final = "fetch_response"
AIDS: Final = ("embeddings", "image_generation", "speech", "transcription")
"""The model calls that serve a task, and decide nothing in it."""

TYPE_OF_OPERATION: Final[dict[str, SpanType]] = {
    **dict.fromkeys((*CONVERSATIONS, *AIDS), "llm_call"),
    "execute_tool": "tool_call",
    "retrieval": "rag_query",
    "create_agent": "agent_step",
    "invoke_agent": "agent_step",
    "invoke_workflow": "agent_step",
    "plan": "agent_step",
    **dict.fromkeys((*MEMORY_WRITES, MEMORY_READ), "custom"),
}
