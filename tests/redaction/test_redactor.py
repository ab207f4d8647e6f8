import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.core import guard
from spanloom.policy import Redaction, pseudonym
from spanloom.processors.redaction import Redactor
from support.redaction_cases import HARMLESS, PRIVATE, VALUES

redactor = Redactor()
edges = st.text('中文，。 \n\t"', min_size=1, max_size=4)
pieces = st.sampled_from([value for value, _ in VALUES] + list('"\\\n :,{}[]中1a') + ["password", "phone"])
texts = st.lists(pieces, max_size=6).map("".join)
documents = st.recursive(
    texts | st.sampled_from([4111111111111111, 13812345678, 1.5, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@pytest.mark.parametrize(("text", "value", "rule"), PRIVATE)
def test_a_marker_replaces_only_the_value(text, value, rule):
    assert redactor.text(text) == text.replace(value, f"[REDACTED:{rule}]")


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_stays_whole(text):
    assert redactor.text(text) == text
    assert json.loads(redactor.json([text])) == [text]


@given(st.sampled_from(VALUES), edges, edges, st.integers(0, 2))
def test_no_value_survives_beside_cjk_or_behind_escapes(case, left, right, depth):
    data = [left + case[0] + right]
    for _ in range(depth):
        data = [json.dumps(data)]
    [text] = json.loads(redactor.json(data))
    for _ in range(depth):
        [text] = json.loads(text)
    assert re.sub(r"#\w{8}", "", text) == f"{left}[REDACTED:{case[1]}]{right}"


@given(documents)
def test_json_stays_valid_and_a_second_pass_changes_nothing(document):
    once = redactor.json(document)
    assert redactor.json(json.loads(once)) == once


def test_attributes():
    kept = {"server.address": "10.0.0.7", "gen_ai.usage.input_tokens": 13812345678}
    private = {"user.id": "a@example.com", "db.password": "x", "m": {"k": [b"a@example.com"]}}
    assert redactor.attributes(kept | private) == kept | {
        "user.id": pseudonym("a@example.com"),
        "db.password": "[REDACTED:sensitive_key]",
        "m": {"k": [b"[REDACTED:email]"]},
    }


def test_own_rules_and_allow_list():
    own = Redactor(Redaction(rules=(("staff", r"\bEMP-\d+"),), allow=("a@example.com",), sensitive_keys=("dob",)))
    result = json.loads(own.json({"t": "\nEMP-7 a@example.com", "dob": "May"}))
    assert result == {"t": "\n[REDACTED:staff] a@example.com", "dob": "[REDACTED:sensitive_key]"}


def test_text_is_dropped_if_a_callable_fails():
    before = guard.losses["text", "redaction failed"]
    assert Redactor(functions=[lambda text: 1 / 0]).json(["hello"]) == '"[REDACTED:failed]"'
    assert guard.losses["text", "redaction failed"] == before + 1
    guard.recent_faults.clear()
