"""Turns content filters, refusals, secrets and suspected injections into `security_event` spans."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.frozen import Frozen, as_bytes, dumps, parsed
from spanloom.core.guard import lost
from spanloom.processors import redaction
from spanloom.processors.histories import Histories, Messages
from spanloom.processors.redaction.scanner import Scanner, Unavailable
from spanloom.processors.security.injection import SIGNS, assess
from spanloom.semconv import attributes as A
from spanloom.semconv import providers
from spanloom.semconv.record import SpanRecord

_SOURCES = {
    A.SYSTEM_INSTRUCTIONS: "system",
    A.TOOL_RESULT: "tool_result",
    A.DOCUMENT_TEXTS: "document",
    A.MEMORY_RECORDS: "document",
}
_UNTRUSTED = ("user_input", "tool_result", "document")
_SOURCE_OF_ROLE = {"system": "system", "developer": "system", "assistant": "output", "tool": "tool_result"}
_INHERITED = (*A.CORRELATION.values(), A.CONVERSATION_ID)
_NOT_SECRETS = ("text", "number", "content", "personal")
_MAX_EVENTS = 32  # for one trace


class _Finding(NamedTuple):
    kind: str
    rule: str
    source: str
    score: float | None = None
    evidence: int = 0  # a hash of the text, to know it again


class SecurityEvents:
    """The stage. It runs while content is still beside the span, whether or not a snapshot will keep it."""

    def __init__(self) -> None:
        redaction.watch_for(tuple(sign.pattern for sign in SIGNS))
        self._histories = Histories()
        self._reported: Recent[int, dict[tuple[str, int], set[str]]] = Recent(1024)

    def __call__(self, record: SpanRecord, /) -> Sequence[SpanRecord] | None:
        found = _blocked(record.attributes)
        if record.content:
            found += self._scan(record)
        return [*(_event(record, finding) for finding in found), record] if found else None

    def _scan(self, record: SpanRecord) -> list[_Finding]:
        scanner = redaction.current().scanner
        found: list[_Finding] = []
        for key, content in record.content.items():
            if key == A.INPUT_MESSAGES:
                prompt = content if type(content) is Frozen else Messages(as_bytes(content))
                convert = prompt.convert
                for run in self._histories.runs(prompt, record):  # a conversation resends its history
                    if run.findings is None or run.findings[0] != (scanner, convert):
                        run.findings = (scanner, convert), _in_messages(scanner, run, convert)
                    found += run.findings[1]
            elif key == A.SYSTEM_INSTRUCTIONS and type(content) is Frozen:
                (run,) = self._histories.runs(content, None)
                if _is_suspect(scanner, run, run.data):
                    found += _findings(scanner, run.data, _SOURCES[key])
            elif key in _SOURCES or (key == A.INPUT and A.TASK in record.attributes):
                data = as_bytes(content)
                # A task's structured input may be a whole graph state, whose messages are scanned as prompts.
                is_state = key == A.INPUT and data.startswith((b"{", b"["))
                if not is_state and _is_suspect(scanner, content, data):
                    found += _findings(scanner, data, _SOURCES.get(key, "user_input"))
        return [finding for finding in found if self._is_new(record.trace_id, finding)]

    def _is_new(self, trace_id: int, finding: _Finding) -> bool:
        """A document or a result comes back in later prompts, under any role. That is still one finding."""
        reported = self._reported.put(trace_id, self._reported.get(trace_id, {}))
        key = finding.rule, finding.evidence
        if sources := reported.get(key):
            # Only a phrase that was first typed by the user, and then arrives from outside, is a second attack.
            if finding.kind == "secret" or finding.source == "user_input" or sources != {"user_input"}:
                return False
        elif len(reported) >= _MAX_EVENTS:
            lost("security event", "too many in one trace")
            return False
        reported.setdefault(key, set()).add(finding.source)
        return True


def _blocked(attributes: dict[str, Any]) -> list[_Finding]:
    if attributes.get(A.SPAN_TYPE) != "llm_call" or A.DUPLICATE in attributes:
        return []
    if A.ERROR_CODE in attributes and (code := str(attributes[A.ERROR_CODE]).lower()) in providers.FILTER_CODES:
        return [_Finding("content_filter", code, "user_input")]
    if attributes.get(A.ERROR_CODE) == "refusal":
        return [_Finding("refusal", "refusal", "output")]
    reasons = attributes.get(A.FINISH_REASONS) or ()
    for reason in reasons if isinstance(reasons, tuple | list) else (reasons,):
        if (ending := providers.ending(str(reason))) in providers.BLOCKING:
            return [_Finding(ending, providers.keyword(str(reason)), "output")]
    return []


def _in_messages(scanner: Scanner, run: Messages, convert: Callable[[Any], Any] | None) -> list[_Finding]:
    if not _is_suspect(scanner, run, run.data):
        return []
    messages = parsed(run.data.decode(errors="replace"))
    texts = _texts(convert(messages) if convert else messages)
    return [*dict.fromkeys(finding for source, text in texts for finding in _findings(scanner, text, source))]


def _is_suspect(scanner: Scanner, content: Any, data: bytes) -> bool:
    hits = scanner.screen(content) if isinstance(content, Frozen) else scanner.matching(data)
    if not hits:
        return False
    hits = scanner.undisguised(data, hits)[1]
    return bool(scanner.watched(hits)) or scanner.may_hold_secret(hits)


def _texts(messages: Any) -> Iterator[tuple[str, bytes]]:
    """The text of each message by its source. One that came from a tool may be a part of the user's message."""
    for message in messages if isinstance(messages, list) else [messages]:
        if not isinstance(message, dict):
            yield "user_input", dumps(message)
            continue
        source = _SOURCE_OF_ROLE.get(str(message.get("role")), "user_input")
        for part in parts if isinstance(parts := message.get("parts"), list) else [message]:
            kind = str(part.get("type")) if isinstance(part, dict) else ""
            is_document = kind in ("document", "file", "search_result")
            yield (
                "tool_result" if kind.endswith("tool_call_response") else "document" if is_document else source,
                dumps(part),
            )


def _findings(scanner: Scanner, data: bytes, source: str) -> Iterator[_Finding]:
    if not (hits := scanner.matching(data)):
        return
    with suppress(Unavailable):  # redaction drops such a text, and counts it
        for start, end, rule in scanner.find(data, _NOT_SECRETS, hits):
            yield _Finding("secret", rule, source, evidence=hash(data[start:end].translate(None, b"\\nr\n\r")))
    if source in _UNTRUSTED:
        data, hits = scanner.undisguised(data, hits)
        if suspicion := assess(data, [SIGNS[index] for index in scanner.watched(hits)]):
            yield _Finding("prompt_injection", suspicion.kind, source, suspicion.score, hash(suspicion.phrase))


def _event(parent: SpanRecord, finding: _Finding) -> SpanRecord:
    attributes = {key: parent.attributes[key] for key in _INHERITED if key in parent.attributes}
    attributes |= {
        A.SPAN_TYPE: "security_event",
        A.STATUS: "blocked" if finding.kind in ("content_filter", "refusal") else "success",
        A.SECURITY_KIND: finding.kind,
        A.SECURITY_RULE: finding.rule,
        A.SECURITY_SOURCE: finding.source,
    }
    if finding.score is not None:
        attributes |= {A.SECURITY_SCORE: finding.score, A.INFERRED: True}
    return SpanRecord(
        trace_id=parent.trace_id,
        span_id=int.from_bytes(os.urandom(8)) or 1,  # `random` would disturb an application that seeds it
        parent_id=parent.span_id,
        name=f"security_event {finding.kind}",
        start_ns=parent.end_ns,
        end_ns=parent.end_ns,
        attributes=attributes,
        resource=parent.resource,
        scope=parent.scope,
        flags=parent.flags,
        trace_state=parent.trace_state,
        native=True,
    )
