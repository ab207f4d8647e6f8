"""The table of providers."""

from typing import get_args

import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from openai.types import CompletionChoice
from openai.types.chat import chat_completion, chat_completion_chunk
from openai.types.responses.response import IncompleteDetails

from spanloom.semconv import providers


def literals(hint):
    return [hint] if isinstance(hint, str) else [word for each in get_args(hint) for word in literals(each)]


def bedrock_reasons():
    session = pytest.importorskip("botocore.session").get_session()
    return session.get_service_model("bedrock-runtime").shape_for("StopReason").enum


def openai_reasons():
    choices = chat_completion.Choice, chat_completion_chunk.Choice, CompletionChoice
    fields = [*(each.model_fields["finish_reason"] for each in choices), IncompleteDetails.model_fields["reason"]]
    return [word for field in fields for word in literals(field.annotation)]


def gemini_reasons():
    types = pytest.importorskip("google.genai.types")
    return [each.value for each in (*types.FinishReason, *types.BlockedReason)]


REASONS = {
    "openai": openai_reasons,
    "anthropic": lambda: literals(StopReason) + literals(BetaStopReason),
    "bedrock": bedrock_reasons,
    "gemini": gemini_reasons,
    "cohere": lambda: literals((types := pytest.importorskip("cohere")).ChatFinishReason | types.FinishReason),
    "mistral": lambda: literals(pytest.importorskip("mistralai.client.models").ChatCompletionChoiceFinishReason),
}


@pytest.mark.parametrize("sdk", REASONS)
def test_every_finish_reason_of_an_sdk_is_in_the_table(sdk):
    words = {providers.keyword(reason) for reason in REASONS[sdk]()}
    assert len(words) >= 5
    assert words - providers.ENDINGS.keys() == set()


def test_no_name_or_word_stands_in_two_rows():
    names = [name for row in providers.PROVIDERS for name in (row.name, *row.aliases)]
    words = [word for row in providers.PROVIDERS for each in row.finish_reasons.values() for word in each]
    assert (len(names), len(words)) == (len(providers.BY_NAME), len(providers.ENDINGS))


@pytest.mark.parametrize(
    ("reasons", "status"),
    [
        (["FinishReason.SAFETY"], "blocked"),
        (["stop", "content_filter"], "blocked"),
        (["schema_enforcement_failed"], "failed"),
        (["server_timeout"], "failed"),
        (["stop", "error"], "success"),
        (["pause_turn"], "success"),
        (["unheard_of"], "success"),
    ],
)
def test_status(reasons, status):
    assert providers.status_of(reasons) == status
