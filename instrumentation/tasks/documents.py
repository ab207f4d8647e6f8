"""A retrieval's documents, and the evidence of what became of each."""

import json
import re
from collections.abc import Callable, Set
from itertools import compress
from typing import Any, NamedTuple

from spanloom.core import labels
from spanloom.core.frozen import dumps, utf8
from spanloom.core.keys import keyed_hash
from spanloom.core.prompts import each_in, probe_of
from spanloom.instrumentation.tasks.task import Call

_OVERHEAD = 2048  # bytes that a held span takes besides its documents
_SENTENCE = re.compile(r"[^.!?。！？\n]+")
_SHORTEST_QUOTE = 30  # bytes, so that ten Chinese characters count too


class Document(NamedTuple):
    id: Any = None
    score: Any = None
    source: Any = None
    text: str | None = None


class Retrieved:
    """What a search has found. Its span is held back until a task has answered, or none has come."""

    size = _OVERHEAD
    """About how many bytes it holds."""
    contested = False
    """Its documents were in a task that it was not shown to belong to, so they say nothing of the next."""
    grown: Callable[[], None] | None = None
    """While it waits for a task: tells whoever keeps it within a budget that it holds more."""

    def __init__(self, call: Call, query: str | None, end_ns: int = 0) -> None:
        self.call, self.query, self.end_ns = call, query, end_ns
        self.documents: list[Document] = []
        self._in_prompt: set[int] | None = None  # None until a later prompt is seen

    def documents_in(self, text: bytes, known: Set[int] = frozenset()) -> set[int]:
        """The positions of the documents that are in some JSON."""
        probes = {n: probe for n, each in enumerate(self.documents) if n not in known and (probe := _probe(each))}
        found = {*known, *compress(probes, each_in(text, map(utf8, probes.values())))}
        probes = {n: probe for n, probe in probes.items() if n not in found and not probe.isascii()}
        return found.union(compress(probes, each_in(text, map(_escaped, probes.values()))))

    def texts(self) -> list[str]:
        return [document.text for document in self.documents if document.text]

    def look_in(self, prompt: bytes) -> None:
        self._in_prompt = self.documents_in(prompt, self._in_prompt or frozenset())

    def give_up_waiting(self) -> None:
        """No task came for it."""
        self.grown = None
        if self.end_ns and not self.call.ended:
            self.release(None)

    def release(self, answer: str | None) -> bool:
        """End the span with what is known by now, and say whether a document reached a prompt."""
        op, seen = self.call.op, self._in_prompt
        rows = [
            present(
                id=keyed_hash(document.id) if document.id == document.text else labels.locator(document.id),
                rank=n + 1,
                score=document.score,
                source=document.source and labels.locator(document.source),
                in_prompt=None if seen is None else n in seen,
                cited=None if seen is None or answer is None else n in seen and _cited(document, n + 1, answer),
            )
            for n, document in enumerate(self.documents)
        ]
        op.documents = dumps(rows).decode()
        if seen is not None:
            op.documents_in_prompt = len(seen)
            op.documents_cited = None if answer is None else sum(row["cited"] for row in rows)
        self.documents, self.query, self.grown = [], None, None
        self.call.end(end_ns=self.end_ns)
        return bool(seen)


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _probe(document: Document) -> str:
    """Empty if there is too little to tell it by."""
    probe = probe_of(document.text or document.id)
    return probe if document.text or len(probe) >= 4 else ""


def _escaped(probe: str) -> bytes:
    """As it stands in JSON that a message holds as text."""
    return json.dumps(probe)[1:-1].replace("\\", "\\\\").encode()


def _cited(document: Document, rank: int, answer: str) -> bool:
    """Whether the answer names a document by id, source or rank in brackets, or quotes a sentence of it."""
    if f"[{document.id}]" in answer or (f"[{rank}]" in answer and not document.id.isdigit()):
        return True
    for name in (document.id, document.source, (document.source or "").rpartition("/")[2]):
        if not name or len(name) <= 3 or name not in answer:
            continue
        # A plain word, such as "refunds", names a document only in brackets.
        whole = rf"\[{name}\]" if name.isalpha() else rf"(?<![A-Za-z0-9_-]){re.escape(name)}(?![A-Za-z0-9_-])"
        if re.search(whole, answer):
            return True
    quoted = filter(answer.__contains__, map(str.strip, _SENTENCE.findall(document.text or "")))
    return any(len(sentence.encode("utf-8", "replace")) >= _SHORTEST_QUOTE for sentence in quoted)
