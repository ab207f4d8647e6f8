"""Retrievers and vector stores. A store that a retriever searches once is part of that retriever's span."""

from time import time_ns
from typing import Any

from opentelemetry.context import Context, create_key, get_current

from spanloom.instrumentation import driver
from spanloom.instrumentation.graphs import runs
from spanloom.instrumentation.hooks import Watch, watch, watch_family
from spanloom.instrumentation.retrieval import Document, Retrieval

_SEARCH_KEY = create_key("spanloom-langchain-search")
_SEARCHES = (
    "search",
    "similarity_search",
    "similarity_search_by_vector",
    "similarity_search_by_vector_with_relevance_scores",
    "similarity_search_with_relevance_scores",
    "similarity_search_with_score",
    "similarity_search_with_score_by_vector",
    "max_marginal_relevance_search",
    "max_marginal_relevance_search_by_vector",
    "max_marginal_relevance_search_with_score_by_vector",
)
_SCORE_KEYS = ("relevance_score", "score", "_score", "similarity")


def patch_retrievers(module: Any) -> None:
    for name in ("invoke", "ainvoke"):
        watch(module.BaseRetriever, name, _RetrieverRun)


def patch_stores(module: Any) -> None:
    watch_family(module.VectorStore, {prefix + name: _search for name in _SEARCHES for prefix in ("", "a")})


class _Search(Watch):
    """Something that finds documents, with a span of its own."""

    def __init__(self, retrieval: Retrieval) -> None:
        self.retrieval, self.scored = retrieval, retrieval.inner
        self.context = Context({**retrieval.call.context, _SEARCH_KEY: self})

    def finish(self, result: Any, error: BaseException | None) -> None:
        del self.context  # it refers back to this search
        self.retrieval.finish(_documents(result), runs.real_error(self.retrieval.call, error))


class _RetrieverRun(_Search):
    def __init__(self, retriever: Any, /, input: Any, config: Any = None, **kwargs: Any) -> None:
        config, fields = runs.full_config(config), vars(retriever)
        store = fields.get("vectorstore") if type(retriever).__name__.endswith("VectorStoreRetriever") else None
        source = retriever.name or (type(retriever).__name__ if store is None else _store_name(store))
        self.hops: list[_Hop] = []
        ids = runs.ids_of({**(config.get("metadata") or {}), **(retriever.metadata or {})}, config)
        top_k = _top_k({**fields, **(fields.get("search_kwargs") or {}), **kwargs})
        context = runs.context_of(config.get("callbacks"))
        super().__init__(Retrieval(source, input, context, ids=ids, retrieval_top_k=top_k))

    def finish(self, result: Any, error: BaseException | None) -> None:
        for hop in self.hops:
            self.scored += hop.scored
            if len(self.hops) > 1:
                hop.record(self.context)
        super().finish(result, error)


class _Hop(Watch):
    """A retriever's search of a store. It becomes a span if the retriever turns out to make several."""

    def __init__(self, run: _RetrieverRun, context: Context, source: str, query: Any, top_k: int | None) -> None:
        self.retrieval, self.source, self.query, self.top_k = run.retrieval, source, query, top_k
        self.scored: list[Document] = []
        self.found: list[Document] = []
        self.error: BaseException | None = None
        self.start_ns = self.end_ns = time_ns()
        self.context = Context({**context, _SEARCH_KEY: self})
        run.hops.append(self)

    def finish(self, result: Any, error: BaseException | None) -> None:
        del self.context
        self.found, self.error, self.end_ns = _documents(result), error, time_ns()
        self.scored += _with_scores(self.found)

    def record(self, context: Context) -> None:
        retrieval = Retrieval(self.source, self.query, context, start_ns=self.start_ns, retrieval_top_k=self.top_k)
        retrieval.inner = self.scored or self.retrieval.inner
        retrieval.finish(self.found, self.error, self.end_ns)


class _Inner(Watch):
    """One search method called by another. It may have the scores that the outer one throws away."""

    def __init__(self, scored: list[Document], context: Context) -> None:
        self.scored, self.context = scored, context

    def finish(self, result: Any, error: BaseException | None) -> None:
        self.scored += _with_scores(_documents(result))


def _search(store: Any, /, *args: Any, **kwargs: Any) -> Watch:
    context = get_current()
    outer: Any = context.get(_SEARCH_KEY)
    if outer is not None and driver.call_in(context) is not outer.retrieval.call:
        outer = None
    if outer is not None and not isinstance(outer, _RetrieverRun):
        return _Inner(outer.scored, context)
    query = args[0] if args else kwargs.get("query", kwargs.get("embedding"))
    top_k = _top_k({"k": args[1], **kwargs} if len(args) > 1 else kwargs)
    if outer is not None:
        return _Hop(outer, context, _store_name(store), query, top_k)
    if (call := driver.call_in(context)) is not None and isinstance(call.owner, Retrieval):
        return _Inner(call.owner.inner, context)  # under a retriever that the application declared by hand
    return _Search(Retrieval(_store_name(store), query, context, retrieval_top_k=top_k))


def _store_name(store: Any) -> str:
    fields = getattr(store, "__dict__", {})
    names = [fields.get(key) for key in ("collection_name", "_collection_name", "index_name", "_index_name")]
    return next((name for name in names if name and isinstance(name, str)), type(store).__name__)


def _top_k(options: dict[str, Any]) -> int | None:
    return next((options[name] for name in ("k", "top_k") if type(options.get(name)) is int), None)


def _with_scores(documents: list[Document]) -> list[Document]:
    return [document for document in documents if document.score is not None]


def _documents(result: Any) -> list[Document]:
    """From a list of documents, or of documents with scores. An iterator is never consumed."""
    return [_document(item) for item in result] if isinstance(result, list | tuple) else []


def _document(item: Any) -> Document:
    item, score = item[:2] if isinstance(item, tuple | list) and len(item) > 1 else (item, None)
    fields = getattr(item, "__dict__", None) or {"page_content": item}
    metadata = fields.get("metadata") or {}
    if score is None:
        score = next((metadata[key] for key in _SCORE_KEYS if key in metadata), None)
    key = fields.get("id") or metadata.get("id", metadata.get("_id"))
    return Document(key, score, metadata.get("source"), fields.get("page_content"))
