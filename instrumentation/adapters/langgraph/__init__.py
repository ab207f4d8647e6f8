"""LangGraph: graphs and agents, nodes, handoffs, pauses and stores."""

from spanloom.instrumentation.libraries import patch_part

_PARTS = (
    ("langgraph.pregel", "graphs.patch_pregel"),
    ("langgraph.graph.state", "graphs.patch_commands"),
    ("langgraph.store.base", "stores.patch_stores"),
)


def install() -> None:
    for module, target in _PARTS:
        patch_part(module, __name__, target)
