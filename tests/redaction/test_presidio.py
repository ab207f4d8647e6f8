"""The first test runs where the presidio extra and spaCy's en_core_web_sm are installed."""

import json
from importlib.util import find_spec

import pytest

from spanloom.policy import Redaction
from spanloom.processors.redaction import Redactor
from spanloom.processors.redaction.loader import Loader

is_installed = find_spec("presidio_analyzer") and find_spec("en_core_web_sm")


def with_presidio(model):
    config = Redaction(presidio=True, presidio_model=model)
    return Redactor(config, Loader().extras(config))


@pytest.mark.skipif(not is_installed, reason="needs the presidio extra and en_core_web_sm")
def test_names_places_and_streets_go_from_content(caplog):
    redactor = with_presidio("en_core_web_sm")
    text = "Café ☕: I am Margaret Thompson, of 1600 Elm Avenue in London. Write to ann@example.com."
    expected = (
        "Café ☕: I am [REDACTED:person], of [REDACTED:address] in [REDACTED:location]. Write to [REDACTED:email]."
    )
    document = {"order_id": "#W2378156", "content": text}
    assert json.loads(redactor.json(document)) == document | {"content": expected}
    filler = "It is a fine day. " * 1110  # the name straddles two chunks
    assert redactor.text(filler + text).partition("I am")[2] == expected.partition("I am")[2]
    assert not caplog.records
    assert redactor.attributes({"app.author": "Margaret Thompson"}) == {"app.author": "Margaret Thompson"}


def test_without_its_model_content_is_dropped_and_metadata_stays(caplog):
    redactor = with_presidio("no_such_model")
    assert redactor.text("Margaret Thompson") == "[REDACTED:failed]"
    assert redactor.label("chat") == "chat"
    assert "no_such_model" in caplog.text
