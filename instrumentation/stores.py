"""Searches of a vector store that the application calls directly."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spanloom.core.guard import contained
from spanloom.instrumentation import driver
from spanloom.instrumentation.hooks import Hook
from spanloom.instrumentation.retrieval import Document, Retrieval, enclosing_retrieval

_SOURCE_KEYS = ("source", "url", "file_name")
_TEXT_KEYS = ("page_content", "document", "text", "content", "chunk_text")
FIELDS = (*_TEXT_KEYS, *_SOURCE_KEYS, "metadata")
"""All that `document` reads."""


def search(
    system: str, collection: Any, queries: Sequence[tuple[Any, Any]], read: Callable[[Any], list[list[Document]]]
) -> Hook:
    """One span for each query, given with the number of documents that it asks for. `read` ranks what each found."""
    if (call := driver.current_call()) is not None and call.op.memory_store is not None:
        return  # a memory's own search has found no evidence
    if (outer := enclosing_retrieval()) is not None:
        result, error = yield None
        if error is None:
            outer.inner += [each for found in read(result) for each in found]
        return
    retrievals = [
        Retrieval(
            str(collection),
            query,
            client=True,
            retrieval_top_k=top_k if type(top_k) is int else None,
            extra={"db.system.name": system},
        )
        for query, top_k in queries
    ]
    result, error = yield retrievals[0].call.context if retrievals else None
    rankings: Iterator[list[Document]] = iter(())
    if error is None:
        with contained:
            rankings = iter(read(result))
    for retrieval in retrievals:
        retrieval.finish(next(rankings, ()), error)


def document(key: Any, score: Any, fields: Any) -> Document:
    """For a store that leaves the names of a record's fields to the application."""
    fields = fields or {}
    text = next((fields[name] for name in _TEXT_KEYS if isinstance(fields.get(name), str)), None)
    return Document(key, score, source_in(fields) or source_in(fields.get("metadata")), text)


def source_in(metadata: Any) -> str | None:
    """Where a document came from. The rest of its metadata may be private, and is not recorded."""
    if not isinstance(metadata, dict):
        return None
    return next((metadata[key] for key in _SOURCE_KEYS if isinstance(metadata.get(key), str)), None)
