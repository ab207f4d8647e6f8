"""The kinds of finding."""

from dataclasses import dataclass
from typing import NamedTuple

from spanloom.semconv.types import FailureMode
from spanloom.workbench.store.model import StoredSpan


class Kind(NamedTuple):
    title: str
    weight: float  # the share of the trajectory score that it takes
    mode: FailureMode | None
    next_step: str


KINDS = {
    "loop": Kind("Loop", 0.5, None, "Give the agent a way to stop or hand over when a step brings nothing new."),
    "retry_storm": Kind(
        "Retry storm", 0.4, None, "Cap the retries and back off; do not retry errors that cannot pass."
    ),
    "repeated_call": Kind(
        "Repeated call",
        0.15,
        None,
        "Check whether the first result held the answer. If so, fix the prompt; if not, the search or its chunks.",
    ),
    "bad_arguments": Kind(
        "Bad arguments",
        0.3,
        "argument",
        "The call was at fault, not the service: put the rule that it broke in the tool's description or the prompt.",
    ),
    "tool_failure": Kind(
        "Failing tool", 0.3, "tool", "Read the tool's error, and check its latest version and backend."
    ),
    "model_failure": Kind(
        "Failing model call", 0.3, "provider", "Check the provider's error code, your rate limits and the fallback."
    ),
    "retrieval_failure": Kind(
        "Failing retrieval", 0.3, "retrieval", "Check that the store is up and the index exists."
    ),
    "truncated_output": Kind("Truncated output", 0.35, "format", "Raise the output limit, or ask for a shorter reply."),
    "empty_retrieval": Kind(
        "Empty retrieval", 0.25, "retrieval", "Check the query's filters and score threshold, and what the index holds."
    ),
    "unused_retrieval": Kind(
        "Unused retrieval", 0.1, "retrieval", "Pass the documents to the model, or drop the retrieval."
    ),
    "answer_without_evidence": Kind(
        "Answer without evidence",
        0.2,
        "hallucination",
        "Check the answer, and have the agent say when it found nothing.",
    ),
    "context_growth": Kind("Context growth", 0.1, None, "Trim or summarise large results and old turns."),
    "unapproved_side_effect": Kind(
        "Side effect without approval",
        0.25,
        "permission",
        "Check what the call changed, and put an approval before it.",
    ),
    "security_event": Kind(
        "Security event", 0.3, "safety", "Read the flagged text, and check what the agent did next."
    ),
    "tainted_memory": Kind(
        "Memory from a flagged task",
        0.0,
        None,
        "Review the task that wrote the record; delete the record if it is wrong.",
    ),
    "task_failure": Kind(
        "Failure outside any call", 0.5, None, "No call explains it: read the task's error, or its conversation."
    ),
}
_RECOVERED = 1 / 3
_MAX_PENALTY = 0.6


@dataclass(slots=True)
class Sign:
    """A finding while its task is in hand."""

    kind: str
    subject: str  # the tool, model or source
    message: str
    spans: list[StoredSpan]
    times: int = 1
    recovered: bool = False

    @property
    def penalty(self) -> float:
        weight = KINDS[self.kind].weight * (_RECOVERED if self.recovered else 1)
        return min(1 - (1 - weight) ** self.times, _MAX_PENALTY)
