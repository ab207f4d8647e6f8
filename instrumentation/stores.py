"""Searches of a vector store that the application calls directly."""

from collections.abc import Callable, Sequence
from typing import Any

from spanloom.instrumentation.hooks import Hook
from spanloom.instrumentation.retrieval import Document, Retrieval, enclosing_retrieval

_SOURCE_KEYS = ("source", "url", "file_name")


def search(
    system: str, collection: Any, queries: Sequence[tuple[Any, Any]], read: Callable[[Any], list[list[Document]]]
) -> Hook:
    """One span for each query, given with the number of documents that it asks for. `read` ranks what each found."""
    if (outer := enclosing_retrieval()) is not None:
        result, error = yield None
        if error is None:
            outer.inner += [document for found in read(result) for document in found]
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
    rankings = iter(read(result) if error is None else ())
    for retrieval in retrievals:
        retrieval.finish(next(rankings, ()), error)


def source_in(metadata: Any) -> str | None:
    """Where a document came from. The rest of its metadata may be private, and is not recorded."""
    if not isinstance(metadata, dict):
        return None
    return next((metadata[key] for key in _SOURCE_KEYS if isinstance(metadata.get(key), str)), None)
