"""Retrievals, as a library reports them."""

import math
from collections.abc import Callable, Iterable
from itertools import chain
from sys import getsizeof
from time import time_ns
from typing import Any

from opentelemetry.context import Context

from spanloom.core.guard import contained
from spanloom.core.keys import keyed_hash, query_fingerprint
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.instrumentation.tasks.adoption import offer
from spanloom.instrumentation.tasks.documents import Document, Retrieved, present
from spanloom.semconv.operation import Operation

__all__ = ["Document", "EmbeddedQuery", "Retrieval", "enclosing_retrieval", "retrieve"]

_MAX_DOCUMENTS = 200
_OPENING = 4000  # characters of a document that are looked for in prompts and answers


class Retrieval(Retrieved):
    """A `rag_query` span. The outermost one is held back until the task has answered."""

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
        call = driver.start(op, context, ids=ids, start_ns=start_ns)
        super().__init__(call, query if isinstance(query, str) else None)
        self.inner: list[Document] = []
        """What a store beneath this retrieval returned; it lends ids and scores to documents that lack them."""
        call.owner = self
        op.query = call.keep(self.query)
        self._nested = call.parent is not None and call.parent.op.type == "rag_query"
        if call.task is None and not self._nested:
            offer(self)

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
            texts = [present(id=each.id, score=each.score, content=each.text) for each in documents]
            call.op.document_texts = call.keep(texts)
        self.documents = [each._replace(text=each.text and each.text[:_OPENING]) for each in documents]
        kept = [content.data for content in (call.op.query, call.op.document_texts) if content]
        self.size += sum(map(getsizeof, chain(kept, [self.query], *self.documents)))
        self.end_ns = end_ns or time_ns()
        if call.task is not None and call.task.open and not self._nested:
            call.task.hold(self)
        elif self.grown is not None:
            self.grown()
        else:
            self.release(None)


class EmbeddedQuery(Retrieved):
    """An embeddings call for one short text. It waits like a retrieval, since a search and a prompt may follow."""

    def __init__(self, call: Call, text: str, end_ns: int) -> None:
        super().__init__(call, text, end_ns)
        if not offer(self):
            self.release(None)

    def release(self, answer: str | None) -> bool:
        self.call.end(end_ns=self.end_ns)
        return False


def retrieve(source: str, query: Any, top_k: Any, read: Callable[[Any], Iterable[Document]]) -> Hook:
    """The hook for a framework's retriever. `read` ranks the documents in its result."""
    outer = enclosing_retrieval()
    if outer is not None and outer.call.op.data_source == source and outer.query == query:
        return  # one entry point calls another
    retrieval = Retrieval(source, query, retrieval_top_k=top_k if type(top_k) is int else None)
    result, error = yield retrieval.call.context
    documents: list[Document] = []
    with contained:
        documents += read(result) if result is not None else ()
    retrieval.finish(documents, error)


def enclosing_retrieval() -> Retrieval | None:
    """The retrieval in progress, if any. A store that is called beneath one adds to its `inner` and makes no span."""
    call = driver.current_call()
    return call.owner if call is not None and isinstance(call.owner, Retrieval) and not call.owner.end_ns else None


def _normal(document: Document, inner: Document | None) -> Document:
    if inner is not None:
        document = Document(*(theirs if own is None else own for own, theirs in zip(document, inner, strict=True)))
    key, score, source, text = document
    text = text if isinstance(text, str) else None
    score = float(score) if hasattr(score, "__float__") and math.isfinite(score) else None
    if key is None:
        key = keyed_hash(text or "")
    return Document(str(key), score, None if source is None else str(source), text)
