"""Milvus: the searches of both clients and of `Collection`. A document's score is Milvus's `distance`."""

import sys
from typing import Any

from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document


def install() -> None:
    milvus: Any = sys.modules["pymilvus"]
    for client in (milvus.MilvusClient, milvus.AsyncMilvusClient):
        watch(client, "search", _search)
        watch(client, "hybrid_search", _hybrid)
    if hasattr(milvus, "Collection"):  # it is deprecated
        watch(milvus.Collection, "search", _search_collection)
        watch(milvus.Collection, "hybrid_search", _hybrid_collection)


def _search(
    _: Any, collection_name: Any, data: Any = None, filter: Any = "", limit: Any = 10, *__: Any, **options: Any
) -> Hook | None:
    if options.get("_async"):  # it returns a future
        return None
    given: Any = options.get("ids") if data is None else data
    queries = [(query, limit) for query in given] if hasattr(given, "__len__") else []
    return stores.search("milvus", collection_name, queries, _rankings)


def _hybrid(
    client: Any, collection_name: Any, reqs: Any, ranker: Any = None, limit: Any = 10, *_: Any, **options: Any
) -> Hook | None:
    """Each request puts the same queries in another form. Text says the most."""
    forms = [request.data for request in reqs] if isinstance(reqs, list | tuple) else []
    texts = [form for form in forms if isinstance(form, list) and form and isinstance(form[0], str)]
    return _search(client, collection_name, next(iter(texts or forms), None), limit=limit, _async=options.get("_async"))


def _search_collection(
    collection: Any,
    data: Any = None,
    anns_field: Any = None,
    param: Any = None,
    limit: Any = None,
    *_: Any,
    **more: Any,
) -> Hook | None:
    return _search(None, collection.name, data, "", limit, **more)


def _hybrid_collection(
    collection: Any, reqs: Any, rerank: Any = None, limit: Any = None, *_: Any, **more: Any
) -> Hook | None:
    return _hybrid(None, collection.name, reqs, rerank, limit, _async=more.get("_async"))


def _rankings(result: Any) -> list[list[Document]]:
    return [[stores.document(hit.id, hit.distance, hit.fields) for hit in hits] for hits in result]
