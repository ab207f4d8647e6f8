"""Qdrant: the query methods of both clients, and `search` in the versions that have it."""

import sys
from typing import Any

from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document


def install() -> None:
    qdrant = sys.modules["qdrant_client"]
    for client in (qdrant.QdrantClient, qdrant.AsyncQdrantClient):
        watch(client, "query_points", _query)
        watch(client, "query_batch_points", _batch)
        watch(client, "query_points_groups", _groups)
        watch(client, "search", _query, optional=True)


def _query(_: Any, collection_name: Any = None, query: Any = None, *positional: Any, **options: Any) -> Hook:
    # Past four more positional arguments, the limit may be among them.
    limit = options.get("limit", 10 if len(positional) < 5 else None)
    asked = _asked(options.get("query_vector", query)), limit
    return stores.search("qdrant", collection_name, [asked], lambda found: [_documents(found)])


def _batch(_: Any, collection_name: Any = None, requests: Any = (), *__: Any, **___: Any) -> Hook:
    listed = requests if isinstance(requests, list | tuple) else ()
    asked = [(_asked(getattr(each, "query", None)), getattr(each, "limit", None)) for each in listed]
    return stores.search("qdrant", collection_name, asked, lambda found: [_documents(each) for each in found])


def _groups(_: Any, collection_name: Any = None, group_by: Any = None, query: Any = None, *__: Any, **___: Any) -> Hook:
    def read(found: Any) -> list[list[Document]]:
        return [_documents([hit for group in found.groups for hit in group.hits])]

    return stores.search("qdrant", collection_name, [(_asked(query), None)], read)


def _asked(query: Any) -> Any:
    """The text of a query that Qdrant embeds itself, or else the vector or query object."""
    query = getattr(query, "nearest", query)
    return getattr(query, "text", query)


def _documents(found: Any) -> list[Document]:
    points = found if isinstance(found, list) else getattr(found, "points", ())
    return [stores.document(point.id, point.score, point.payload) for point in points]
