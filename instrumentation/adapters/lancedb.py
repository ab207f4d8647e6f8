"""LanceDB: vector, full-text and hybrid searches, sync and async. Every way of reading one whole uses `to_arrow`."""

import sys
from typing import Any

from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document

_SCORES = ("_relevance_score", "_score", "_distance")
_COLUMNS = frozenset(("id", "_rowid", *_SCORES, *stores.FIELDS))


def install() -> None:
    module = sys.modules["lancedb.query"]
    for kind in ("Vector", "Fts", "Hybrid"):
        watch(getattr(module, f"Lance{kind}QueryBuilder"), "to_arrow", _search)
    watch(module.AsyncVectorQuery, "to_arrow", _by_vector)
    watch(module.AsyncFTSQuery, "to_arrow", lambda query, *_, **__: _by_words(query, query._inner))
    watch(module.AsyncHybridQuery, "to_arrow", lambda query, *_, **__: _by_words(query, query._inner.to_fts_query()))


def _search(builder: Any, *_: Any, **__: Any) -> Hook:
    given = getattr(builder, "_str_query", None), builder._text, builder._query
    return _traced(builder._table, next((each for each in given if each is not None), None), builder._limit)


def _by_words(query: Any, words: Any) -> Hook:
    return _traced(query._table, words.get_query(), words.to_query_request().limit)


def _by_vector(query: Any, *_: Any, **__: Any) -> Hook:
    request = query._inner.to_query_request()
    vectors = [vector.to_pylist() for vector in request.query_vector or ()]
    return _traced(query._table, query._query_string or (vectors[0] if len(vectors) == 1 else vectors), request.limit)


def _traced(table: Any, query: Any, limit: Any) -> Hook:
    return stores.search("lancedb", getattr(table, "name", "lancedb"), [(getattr(query, "query", query), limit)], _read)


def _read(found: Any) -> list[list[Document]]:
    rows = found.select([place for place, name in enumerate(found.column_names) if name in _COLUMNS]).to_pylist()
    score = next((name for name in _SCORES if name in found.column_names), "")
    return [[stores.document(row.get("id", row.get("_rowid")), row.get(score), row) for row in rows]]
