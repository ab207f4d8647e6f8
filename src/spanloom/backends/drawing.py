"""How the `tree` backend words a span and a task."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from spanloom.core.frozen import dumps, parsed
from spanloom.core.terminal import printable
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord

_WIDTH = 100
_DEEPEST_INDENT = 120  # more would make the text grow with the square of the nesting
_INPUTS = (A.INPUT_MESSAGES, A.TOOL_ARGUMENTS, A.QUERY, A.MEMORY_QUERY, A.INPUT)
_OUTPUTS = (A.OUTPUT_MESSAGES, A.TOOL_RESULT, A.MEMORY_RECORDS, A.OUTPUT)
_FACTS = {
    A.CACHE_READ_TOKENS: "{} cached",
    A.RETRIES: "retries: {}",
    A.RESULT_SIZE: "{} bytes",
    A.RESULT_ITEMS: "items: {}",
    A.APPROVAL_DECISION: "{}",
    A.SECURITY_RULE: "rule: {}",
    A.EVALUATION_SCORE: "score: {}",
    A.EVALUATION_LABEL: "{}",
    A.TASK_OUTCOME: "outcome: {}",
}
_ZERO_MEANS_NONE = (A.CACHE_READ_TOKENS, A.RETRIES)
_IDS = {A.SESSION_ID: "session", A.USER_ID: "user", A.WORKFLOW_ID: "workflow"}


class CallUsage(NamedTuple):
    input_tokens: float | None
    output_tokens: float | None
    cost: float | None
    partial_cost: bool


class Node(NamedTuple):
    """What is printed of a span. It is short whatever the span holds, so a count of nodes bounds memory."""

    span_id: int
    parent_id: int
    start_ns: int
    line: str
    notes: tuple[str, ...]
    ids: str
    call: CallUsage | None
    failed: bool  # false where the span only repeats another's failure
    is_task: bool

    @classmethod
    def of(cls, record: SpanRecord) -> "Node":
        attributes = record.attributes
        call = None
        if attributes.get(A.SPAN_TYPE) == "llm_call" and not attributes.get(A.DUPLICATE):
            values = map(attributes.get, (A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.COST))
            sent, received, cost = (value if isinstance(value, int | float) else None for value in values)
            call = CallUsage(sent, received, cost, bool(attributes.get(A.COST_PARTIAL)))
        failed = record.status_code == ERROR
        return cls(
            record.span_id,
            record.parent_id,
            record.start_ns,
            "  ".join(_words(record, call, failed)),
            tuple(_notes(attributes)),
            "".join(f"  {word} {_brief(attributes[key])}" for key, word in _IDS.items() if key in attributes),
            call,
            failed and attributes.get(A.SPAN_TYPE) != "tool_result" and not attributes.get(A.DUPLICATE),
            bool(attributes.get(A.TASK)),
        )


def _brief(value: object) -> str:
    text = str(value)
    return printable(text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…")


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def _usage(calls: Sequence[CallUsage]) -> Iterator[str]:
    """Sums of what is known. A sum that lacks a call says so."""
    cost = "at least ${:.6f}" if any(call.partial_cost for call in calls) else "${:.6f}"
    for values, form in zip(zip(*calls, strict=True), ("{:,} in", "{:,} out", cost), strict=False):
        if known := [value for value in values if value is not None]:
            yield form.format(sum(known)) + ("" if len(known) == len(calls) else f" ({len(known)} of {len(calls)})")


def _words(record: SpanRecord, call: CallUsage | None, failed: bool) -> Iterator[str]:
    attributes = record.attributes
    yield _brief(record.name)
    if record.end_ns > record.start_ns:
        yield _duration(record.seconds)
    yield from _usage([call] if call else [])
    for key, form in _FACTS.items():
        if key in attributes and (attributes[key] or key not in _ZERO_MEANS_NONE):
            yield form.format(_brief(attributes[key]))
    if failed:
        message = record.status_message.removeprefix(f"{attributes.get(A.ERROR_TYPE)}: ")
        causes = (*map(attributes.get, (A.ERROR_TYPE, A.HTTP_STATUS, A.ERROR_CODE)), message)
        yield " ".join(["FAILED", *dict.fromkeys(_brief(cause) for cause in causes if cause and cause != "_OTHER")])
    elif attributes.get(A.STATUS, "success") != "success":
        yield _brief(attributes[A.STATUS]).upper()
    if attributes.get(A.USAGE_MISSING):
        yield "(usage unknown)"
    if attributes.get(A.INFERRED):
        yield "(inferred)"
    if attributes.get(A.DUPLICATE):
        yield "(duplicate)"


def _notes(attributes: Mapping[str, Any]) -> Iterator[str]:
    for mark, keys in ((">", _INPUTS), ("<", _OUTPUTS)):
        if key := next((key for key in keys if key in attributes), None):
            value = attributes[key]
            yield f"{mark} {_brief(_gist(value, mark == '>') if key.endswith('.messages') else value)}"


def _gist(messages: Any, is_input: bool) -> str:
    """The last message, which is what this call adds to the conversation."""
    match parsed(messages):
        case [*_, {"role": "assistant"}] as run if is_input and (asked := [m for m in run if _is_question(m)]):
            return _gist(asked, is_input)  # some frameworks give an agent's whole run as its input
        case [*_, {"parts": [*parts]}]:
            return " ".join(map(_part, parts))
    return str(messages)


def _is_question(message: Any) -> bool:
    match message:
        case {"role": "user", "parts": [{"type": "text"}, *_]}:
            return True
    return False


def _part(part: Any) -> str:
    match part:
        case {"content": str(text)} | {"response": str(text)}:
            return text
        case {"name": name, "arguments": arguments}:
            return f"{name}({arguments if isinstance(arguments, str) else dumps(arguments).decode()})"
        case {"response": response}:
            return dumps(response).decode()
        case {"type": kind}:
            return f"[{kind}]"
    return str(part)


def take_rows(nodes: dict[int, Node], only_tasks: bool = False) -> list[tuple[str, Node]]:
    """Remove whole subtrees from `nodes`, and return them in print order, each node with the branch to it."""
    ordered = sorted(nodes.values(), key=lambda node: node.start_ns)
    children: dict[int, list[Node]] = {}
    for node in ordered:
        children.setdefault(node.parent_id, []).append(node)
    # Spans with no parent here come first; any that are left after them are in a cycle.
    tops = sorted((node for node in ordered if node.is_task or not only_tasks), key=lambda it: it.parent_id in nodes)
    stack = [("", "", top) for top in reversed(tops)]
    rows = []
    while stack:
        branch, indent, node = stack.pop()
        if nodes.pop(node.span_id, None):
            rows.append((branch, node))
            indent = indent[-_DEEPEST_INDENT:]
            for place, child in enumerate(reversed(children.get(node.span_id, ()))):
                twig, stem = ("├─ ", "│  ") if place else ("└─ ", "   ")
                stack.append((indent + twig, indent + stem, child))
    return rows


def draw(trace_id: int, rows: Sequence[tuple[str, Node]]) -> str:
    nodes = [node for _, node in rows]
    lines = [f"trace {trace_id:032x}{max((node.ids for node in nodes), key=len, default='')}"]
    parents = {node.parent_id for node in nodes}
    for branch, node in rows:
        lines.append(branch + node.line)
        indent = branch.replace("├─", "│ ").replace("└─", "  ") + ("│  " if node.span_id in parents else "   ")
        lines += [indent + note for note in node.notes]
    calls = [node.call for node in nodes if node.call]
    totals = [f"{len(calls)} model call{'s' * (len(calls) > 1)}", *_usage(calls)] if calls else []
    if failures := sum(node.failed for node in nodes):
        totals.append(f"{failures} failed span{'s' * (failures > 1)}")
    if totals:
        lines.append("total: " + "  ".join(totals))
    return "\n".join(lines) + "\n\n"
