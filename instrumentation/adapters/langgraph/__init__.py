"""LangGraph: graphs and agents, nodes, handoffs, pauses and stores."""

from spanloom.instrumentation.adapters.langgraph import graphs, stores
from spanloom.instrumentation.graphs.wrapping import patch_on_import


def install() -> None:
    patch_on_import(
        ("langgraph.pregel", graphs.patch_pregel),
        ("langgraph.graph.state", graphs.patch_commands),
        ("langgraph.store.base", stores.patch_stores),
    )
