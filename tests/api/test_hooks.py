"""`watch` on every kind of function, and its undoing."""

import asyncio
import copy
import inspect

import pytest
import wrapt

from spanloom.core import patching
from spanloom.instrumentation.hooks import Watch, watch, watch_family
from spanloom.instrumentation.retrieval import Document, Retrieval

pytestmark = pytest.mark.usefixtures("spans")


@pytest.fixture
def library():
    class Library:
        def method(self, text):
            return text

        @staticmethod
        def static(text):
            return text

        @classmethod
        def of_class(cls, text):
            return cls, text

        @classmethod
        async def awaited(cls, text):
            return cls, text

    return Library


def recording(seen, label="hook"):
    def hook(*args):
        result, _ = yield None
        seen.append((label, args, result))

    return hook


def test_static_and_class_methods_keep_their_binding(library):
    seen, child = [], type("Child", (library,), {})
    for name in ("static", "of_class", "awaited"):
        watch(library, name, recording(seen))
    assert library.static("a") == child().static("a") == "a"
    assert child.of_class("b") == child().of_class("b") == asyncio.run(child.awaited("b")) == (child, "b")
    assert seen == [("hook", ("a",), "a")] * 2 + [("hook", (child, "b"), (child, "b"))] * 3
    assert inspect.iscoroutinefunction(library.awaited)
    assert str(inspect.signature(library.of_class)) == "(text)"


@pytest.mark.parametrize("name", ["method", "static", "of_class"])
def test_each_hook_runs_once_beside_another_tracers(library, name):
    seen, theirs = [], []
    wrapt.wrap_function_wrapper(library, name, lambda call, _, args, kwargs: theirs.append(args) or call(*args))
    first, second = recording(seen, "first"), recording(seen, "second")
    for hook in (first, second, first, second):
        watch(library, name, hook)
    getattr(library(), name)("a")
    assert ([label for label, *_ in seen], theirs) == (["first", "second"], [("a",)])


def test_a_watched_method_can_be_copied(library):
    watch(library, "method", recording([]))
    assert copy.deepcopy(library().method)("a") == "a"


def test_undoing_restores_what_was_there(library):
    child, seen = type("Child", (library,), {}), []
    before = dict(vars(library)), dict(vars(child))
    for owner in (library, child):
        for name in ("method", "static", "of_class") * 2:
            watch(owner, name, recording(seen))
    watch_family(library, {"method": recording(seen)})
    patching.undo(child)
    patching.undo(library)
    assert (dict(vars(library)), dict(vars(child))) == before


@pytest.mark.parametrize("kind", ["generator", "async generator", "unread"])
def test_a_returned_generator_is_followed_to_its_end(spans, kind):
    def pages():
        yield from "ab"

    async def async_pages():
        for page in "ab":
            yield page

    class Index:
        def search(self):
            return pages()

        async def async_search(self):
            return async_pages()

    class Search(Watch):
        def __init__(self, _):
            self.retrieval, self.found = Retrieval("index", None), []
            self.context = self.retrieval.call.context

        def saw(self, item):
            self.found.append(Document(item))

        def finish(self, result, error):
            self.retrieval.finish(self.found, error)

    async def read():
        return [page async for page in await Index().async_search()]

    for name in ("search", "async_search"):
        watch(Index, name, Search, follow=True)
    if kind == "unread":
        assert inspect.isgenerator(Index().search())
    else:
        assert (list(Index().search()) if kind == "generator" else asyncio.run(read())) == ["a", "b"]
    (span,) = spans.all()
    outcome = span.attributes["spanloom.status"], span.attributes.get("spanloom.result.items")
    assert outcome == (("cancelled", None) if kind == "unread" else ("success", 2))
