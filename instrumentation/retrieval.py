"""Retrievals, and the evidence of what became of each document."""

import json
import math
import re
from collections.abc import Iterable, Set
from itertools import chain
from sys import getsizeof
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.context import Context

from spanloom.core import labels
from spanloom.core.frozen import dumps
from spanloom.core.keys import keyed_hash, query_fingerprint
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver, tasks
from spanloom.instrumentation.driver import Call
from spanloom.semconv.operation import Operation

_MAX_DOCUMENTS = 200
_OPENING = 4000  # characters of a document that are looked for in prompts and answers
_OVERHEAD = 2048  # bytes that a held span takes besides its documents
_UNESCAPED = re.compile(r"""[^"'\\\x00-\x1f]+""")
_SENTENCE = re.compile(r"[^.!?。！？\n]+")
_SHORTEST_QUOTE = 30  # bytes, so that ten Chinese characters count too


class Document(NamedTuple):
    id: Any = None
    score: Any = None
    source: Any = None
    text: str | None = None


class Retrieval:
    """A `rag_query` span. The outermost one is held back until the task has answered."""

    size = _OVERHEAD
    """About how many bytes it holds."""
    contested = False
    """Its documents were in a task that it was not shown to belong to, so they say nothing of the next."""
    _holder: tasks.Loop | None = None  # where it waits for a task

    def __init__(
        self,
        source: str,
        query: Any,
        context: Context | None = None,
        *,
        ids: Ids | None = None,
        start_ns: int = 0,
        **fields: Any,
    ) -> None:
        """`query` is text or a vector. `fields` are further `Operation` fields, such as `retrieval_top_k`."""
        op = Operation(
            type="rag_query", name=f"retrieval {source}", operation="retrieval", data_source=source, **fields
        )
        if query is not None:
            op.fingerprint = query_fingerprint(query)
        self.call = call = driver.start(op, context, ids=ids, start_ns=start_ns)
        self.query = query if isinstance(query, str) else None
        self.documents: list[Document] = []
        self.inner: list[Document] = []
        """What a store beneath this retrieval returned; it lends ids and scores to documents that lack them."""
        self.end_ns = 0
        self._in_prompt: set[int] | None = None  # None until a later prompt is seen
        call.owner = self
        op.query = call.keep(self.query)
        self._nested = call.parent is not None and call.parent.op.type == "rag_query"
        if call.task is None and not self._nested:
            self._holder = tasks.offer(self)

    def finish(self, documents: Iterable[Document] = (), error: BaseException | None = None, end_ns: int = 0) -> None:
        call = self.call
        if self.end_ns or call.ended:
            return
        if error is not None:
            call.end(error, end_ns)
            return
        found = list(documents)
        known = {document.text: document for document in self.inner if document.text}
        documents = [_normal(document, known.get(document.text or "")) for document in found[:_MAX_DOCUMENTS]]
        self.inner = []
        call.op.result_items = len(found)
        if call.capture:
            texts = [_present(id=each.id, score=each.score, content=each.text) for each in documents]
            call.op.document_texts = call.keep(texts)
        self.documents = [each._replace(text=each.text and each.text[:_OPENING]) for each in documents]
        kept = [content.data for content in (call.op.query, call.op.document_texts) if content]
        self.size += sum(map(getsizeof, chain(kept, [self.query], *self.documents)))
        self.end_ns = end_ns or time_ns()
        if call.task is not None and call.task.open and not self._nested:
            call.task.hold(self)
        elif self._holder is not None:
            self._holder.weigh()
        else:
            self.release(None)

    def documents_in(self, text: bytes, known: Set[int] = frozenset()) -> set[int]:
        """The positions of the documents that are in some JSON."""
        return {n for n, document in enumerate(self.documents) if n in known or _appears(document, text)}

    def look_in(self, prompt: bytes) -> None:
        self._in_prompt = self.documents_in(prompt, self._in_prompt or frozenset())

    def give_up_waiting(self) -> None:
        """No task came for it."""
        self._holder = None
        if self.end_ns and not self.call.ended:
            self.release(None)

    def release(self, answer: str | None) -> bool:
        """End the span with what is known by now, and say whether a document reached a prompt."""
        op, seen = self.call.op, self._in_prompt
        rows = [
            _present(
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
        self.documents, self.query, self._holder = [], None, None
        self.call.end(end_ns=self.end_ns)
        return bool(seen)


class EmbeddedQuery(Retrieval):
    """An embeddings call for one short text. It waits like a retrieval, since a search and a prompt may follow."""

    def __init__(self, call: Call, text: str, end_ns: int) -> None:
        self.call, self.query, self.end_ns = call, text, end_ns
        self.documents, self._in_prompt = [], None
        if not tasks.offer(self):
            self.release(None)

    def release(self, answer: str | None) -> bool:
        self.call.end(end_ns=self.end_ns)
        return False


def enclosing_retrieval() -> Retrieval | None:
    """The retrieval in progress, if any. A store that is called beneath one adds to its `inner` and makes no span."""
    call = driver.current_call()
    return call.owner if call is not None and isinstance(call.owner, Retrieval) and not call.owner.end_ns else None


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _normal(document: Document, inner: Document | None) -> Document:
    if inner is not None:
        document = Document(*(theirs if own is None else own for own, theirs in zip(document, inner, strict=True)))
    key, score, source, text = document
    text = text if isinstance(text, str) else None
    score = float(score) if hasattr(score, "__float__") and math.isfinite(score) else None
    if key is None:
        key = keyed_hash(text or "")
    return Document(str(key), score, None if source is None else str(source), text)


def _appears(document: Document, prompt: bytes) -> bool:
    # The longest early stretch that no quoting changes: prompts hold documents cut short, and as JSON or a repr.
    probe = max(_UNESCAPED.findall((document.text or document.id)[:400]), key=len, default="").strip()[:160]
    if len(probe) < (1 if document.text else 4):
        return False
    if probe.encode("utf-8", "replace") in prompt:
        return True
    return not probe.isascii() and json.dumps(probe)[1:-1].replace("\\", "\\\\").encode() in prompt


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
