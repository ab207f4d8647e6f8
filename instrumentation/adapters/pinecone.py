"""Pinecone: queries and searches of an index, over REST, asyncio and gRPC. A namespace often names a customer."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from spanloom.core.patching import when_imported
from spanloom.instrumentation import stores
from spanloom.instrumentation.hooks import Begin, Hook, watch
from spanloom.instrumentation.retrieval import Document

_NAME_IN_HOST = re.compile(r"(?:\w+://)?([a-z\d-]+)-[a-z\d]{7}\.svc\.")


def install() -> None:
    index: dict[str, Begin] = {"query": _query, "query_namespaces": _query, "search": _search}
    documents: dict[str, Begin] = {"search": _search_documents}
    for module, kind, hooks in (
        ("index", "Index", index),
        ("async_client.async_index", "AsyncIndex", index),
        ("grpc", "GrpcIndex", index),
        ("client.documents", "Documents", documents),
        ("async_client.documents", "AsyncDocuments", documents),
    ):
        when_imported(f"pinecone.{module}", partial(_patch, kind, hooks), key=__name__)


def _patch(kind: str, hooks: dict[str, Begin], module: Any) -> None:
    for name, hook in hooks.items():
        watch(getattr(module, kind), name, hook)


def _query(index: Any, *_: Any, top_k: Any = None, vector: Any = None, **__: Any) -> Hook:
    def read(found: Any) -> list[Document]:
        return [stores.document(each.id, each.score, each.metadata) for each in found.matches]

    return _traced(index, vector, top_k, read)


def _search(index: Any, *_: Any, query: Any = None, **options: Any) -> Hook:
    def read(found: Any) -> list[Document]:
        return [stores.document(each.id, each.score, each.fields) for each in found.result.hits]

    asked = options if query is None else query
    return _traced(
        index, _field(_field(asked, "inputs"), "text") or _field(asked, "vector"), _field(asked, "top_k"), read
    )


def _search_documents(documents: Any, *_: Any, score_by: Any = (), top_k: Any = None, **__: Any) -> Hook:
    def read(found: Any) -> list[Document]:
        return [stores.document(each.id, each.score, each.to_dict()) for each in found.matches]

    texts = [_field(each, "query") for each in score_by] if isinstance(score_by, list | tuple) else []
    return _traced(documents, next(filter(None, texts), None), top_k, read)


def _field(holder: Any, name: str) -> Any:
    """The client takes its own types and dicts alike."""
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _traced(owner: Any, query: Any, top_k: Any, read: Callable[[Any], list[Document]]) -> Hook:
    named = _NAME_IN_HOST.match(owner._host)
    return stores.search("pinecone", named[1] if named else "pinecone", [(query, top_k)], lambda found: [read(found)])
