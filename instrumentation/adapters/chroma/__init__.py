"""Chroma: `Collection.query`, sync and async. A document's score is Chroma's distance, so lower is closer."""

import sys
from itertools import zip_longest
from typing import Any

from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document

_COLUMNS = ("ids", "distances", "metadatas", "documents")


def install() -> None:
    for name in ("Collection", "AsyncCollection"):
        if module := sys.modules.get(f"chromadb.api.models.{name}"):
            watch(getattr(module, name), "query", _query)


def _query(
    collection: Any,
    query_embeddings: Any = None,
    query_texts: Any = None,
    query_images: Any = None,
    query_uris: Any = None,
    ids: Any = None,
    n_results: Any = 10,
    *_: Any,
    **__: Any,
) -> Hook:
    given = next((each for each in (query_texts, query_embeddings, query_uris, query_images) if each is not None), None)
    queries = [(query, n_results) for query in _one_or_many(given)]
    return stores.search("chroma", collection.name, queries, _rankings)


def _one_or_many(given: Any) -> list[Any]:
    if isinstance(given, list):
        return given if given and hasattr(given[0], "__len__") else [given]
    return list(given) if getattr(given, "ndim", 0) == 2 else [given]


def _rankings(result: Any) -> list[list[Document]]:
    # A column is None unless the query included it.
    by_query = zip_longest(*(result.get(column) or () for column in _COLUMNS), fillvalue=())
    return [
        [Document(key, distance, stores.source_in(about), text) for key, distance, about, text in zip_longest(*columns)]
        for columns in by_query
    ]
