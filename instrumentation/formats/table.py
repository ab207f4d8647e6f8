"""Every wire format. Of those on one route, the first that accepts a request reads it."""

from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages
from spanloom.instrumentation.formats.base import WireFormat
from spanloom.instrumentation.formats.openai_chat import OpenAIChat
from spanloom.instrumentation.formats.openai_completions import OpenAICompletions
from spanloom.instrumentation.formats.openai_embeddings import OpenAIEmbeddings
from spanloom.instrumentation.formats.openai_responses import OpenAIResponses

FORMATS: tuple[WireFormat, ...] = (
    OpenAIChat(),
    OpenAIResponses(),
    OpenAICompletions(),
    OpenAIEmbeddings(),
    AnthropicMessages(),
)
