import pytest

from support.launch import launch

pytestmark = pytest.mark.end_to_end

SCRIPT = """
    import {first}
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.retrievers import BaseRetriever
    from langgraph.graph import START, StateGraph
    from langgraph.store.memory import InMemoryStore

    class Empty(BaseRetriever):
        def _get_relevant_documents(self, query):
            return []

    def work(state):
        Empty().invoke("q")
        InMemoryStore().get(("a",), "b")
        FakeListChatModel(responses=["Hello"]).invoke("Hi")

    StateGraph(dict).add_node(work).add_edge(START, "work").compile().invoke({{}})
"""


@pytest.mark.parametrize("first", ["langchain_core.retrievers", "langgraph.graph", "langgraph.store.memory"])
def test_every_part_is_patched_whichever_is_imported_first(tmp_path, first):
    done = launch(tmp_path, SCRIPT.format(first=first))
    shown = done.stdout + done.stderr
    for name in ("invoke_workflow", "work ", "retrieval Empty", "search_memory", "chat FakeListChatModel"):
        assert name in shown
    assert "spanloom:" not in shown
