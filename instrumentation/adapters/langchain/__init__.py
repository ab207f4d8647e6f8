"""langchain-core: chains, models, embeddings, tools, retrievers and vector stores."""

from spanloom.instrumentation.libraries import patch_part

_PARTS = (
    ("langchain_core.callbacks.manager", "chains.patch_managers"),
    ("langchain_core.callbacks.manager", "models.patch_managers"),
    ("langchain_core.runnables.config", "chains.patch_config"),
    ("langchain_core.language_models.chat_models", "models.patch_chat_models"),
    ("langchain_core.language_models.llms", "models.patch_completion_models"),
    ("langchain_core.caches", "models.patch_caches"),
    ("langchain_core.embeddings.embeddings", "embeddings.patch_embeddings"),
    ("langchain_core.tools.base", "tools.patch_tools"),
    ("langchain_core.retrievers", "retrievers.patch_retrievers"),
    ("langchain_core.vectorstores.base", "retrievers.patch_stores"),
    ("langchain.chains.base", "chains.patch_classic_chains"),
    ("langchain_classic.chains.base", "chains.patch_classic_chains"),
)


def install() -> None:
    for module, target in _PARTS:
        patch_part(module, __name__, target)
