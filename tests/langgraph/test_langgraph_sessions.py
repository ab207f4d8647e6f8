"""Runs that have no thread id share an inferred session only where one's history has the other's turn."""

import pytest
from langchain_openai import ChatOpenAI

import spanloom
from spanloom.semconv import attributes as A
from support.clients import MODEL
from support.provider import chat
from support.runnables import agent_of

GREETED = [("user", "Hi"), ("assistant", "Hello!")]


@pytest.fixture
def session_of(provider, spans):
    provider.default = lambda _: chat("Hello!")
    agent, _ = agent_of(ChatOpenAI(model=MODEL, base_url=f"{provider.url}/v1", api_key="test"), [])

    def run(*messages, **ids):
        spans.clear()
        with spanloom.context(**ids):
            agent.invoke({"messages": list(messages)})
        [found] = {(span.attributes[A.SESSION_ID], span.attributes.get(A.SESSION_INFERRED)) for span in spans.all()}
        return found

    return run


def test_the_next_turn_shares_it(session_of):
    first = session_of(GREETED[0])
    assert first[1] and session_of(("user", "Good day"), GREETED[1], ("user", "And?")) != first
    assert session_of(*GREETED, ("user", "And?")) == first


def test_equal_conversations_are_told_apart_by_their_users_or_not_at_all(session_of):
    ann, bob, *others = (session_of(GREETED[0], **ids) for ids in ({"user_id": "ann"}, {"user_id": "bob"}, {}, {}))
    assert session_of(*GREETED, ("user", "And?")) not in (ann, bob, *others)
    assert session_of(*GREETED, ("user", "And?"), user_id="ann") == ann


def test_a_given_id_is_kept(session_of):
    session_of(GREETED[0])
    assert session_of(*GREETED, ("user", "And?"), session_id="s-1") == ("s-1", None)
