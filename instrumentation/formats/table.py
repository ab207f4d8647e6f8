"""Every wire format. Of those on one route, the first that accepts a request reads it."""

from spanloom.instrumentation.formats import bedrock_invoke as invoke
from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages, ClaudeOnVertex
from spanloom.instrumentation.formats.base import WireFormat
from spanloom.instrumentation.formats.bedrock_converse import Converse
from spanloom.instrumentation.formats.cohere import CohereChat, CohereEmbeddings
from spanloom.instrumentation.formats.cohere_v1 import CohereGenerate, CohereV1Chat
from spanloom.instrumentation.formats.dashscope import DashScope, DashScopeEmbeddings, DashScopeIncremental
from spanloom.instrumentation.formats.gemini import Gemini
from spanloom.instrumentation.formats.gemini_embeddings import GeminiEmbeddings, VertexEmbeddings
from spanloom.instrumentation.formats.gemini_interactions import FetchedInteraction, GeminiInteractions
from spanloom.instrumentation.formats.images import Imagen, OpenAIImages
from spanloom.instrumentation.formats.ollama import OllamaChat, OllamaEmbeddings, OllamaGenerate
from spanloom.instrumentation.formats.openai_audio import OpenAISpeech, OpenAITranscription
from spanloom.instrumentation.formats.openai_chat import ChatOnVertex, OpenAIChat
from spanloom.instrumentation.formats.openai_completions import OpenAICompletions
from spanloom.instrumentation.formats.openai_embeddings import OpenAIEmbeddings
from spanloom.instrumentation.formats.openai_responses import FetchedResponse, OpenAIResponses
from spanloom.instrumentation.formats.rerank import BedrockRerank, DashScopeRerank, Rerank

# fmt: off
FORMATS: tuple[WireFormat, ...] = (
    OllamaChat(), OllamaGenerate(), OllamaEmbeddings(),
    OpenAIChat(), OpenAICompletions(), OpenAIEmbeddings(), OpenAIImages(), OpenAISpeech(), OpenAITranscription(),
    _responses := OpenAIResponses(), FetchedResponse(_responses),
    AnthropicMessages(),
    Gemini(), GeminiEmbeddings(), VertexEmbeddings(), Imagen(), ClaudeOnVertex(), ChatOnVertex(),
    _interactions := GeminiInteractions(), FetchedInteraction(_interactions),
    Converse(), invoke.ClaudeOnBedrock(), invoke.NovaOnBedrock(), invoke.ChatOnBedrock(), invoke.CommandOnBedrock(),
    invoke.RerankOnBedrock(), invoke.EmbeddingsOnBedrock(), invoke.ImagesOnBedrock(), invoke.TextOnBedrock(),
    CohereChat(), CohereV1Chat(), CohereGenerate(), CohereEmbeddings(),
    DashScopeIncremental(), DashScope(), DashScopeEmbeddings(),
    Rerank(), BedrockRerank(), DashScopeRerank(),
)
# fmt: on
