"""Weaviate: the searches of a collection's `query` and `generate`, sync and async."""

import sys
from typing import Any

from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document

_SEARCHES = ("bm25", "hybrid", "near_text", "near_vector", "near_object", "near_image", "near_media")


def install() -> None:
    for part in ("query", "generate"):
        module = sys.modules[f"weaviate.collections.{part}"]
        for suffix in ("", "Async"):
            for name in _SEARCHES:
                hook = _search_by_media if name in ("near_image", "near_media") else _search
                watch(getattr(module, f"_{part.title()}Collection{suffix}"), name, hook, follow=True)


def _search(collection: Any, *args: Any, limit: Any = None, **options: Any) -> Hook:
    forms = (*args[:1], *(options.get(name) for name in ("query", "near_vector", "vector", "near_object")))
    query = next((form for form in forms if form is not None), None)
    return stores.search("weaviate", collection._name, [(query, limit)], _ranking)


def _search_by_media(collection: Any, *_: Any, limit: Any = None, **__: Any) -> Hook:
    return _search(collection, limit=limit)


def _ranking(found: Any) -> list[list[Document]]:
    return [[stores.document(each.uuid, _score(each.metadata), each.properties) for each in found.objects]]


def _score(metadata: Any) -> Any:
    """Either is there only if the query asked for it."""
    score = getattr(metadata, "score", None)
    return metadata.distance if score is None else score
