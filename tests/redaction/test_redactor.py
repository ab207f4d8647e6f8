import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.core import guard
from spanloom.policy import Redaction, pseudonym
from spanloom.processors.redaction import Redactor, scanner
from spanloom.processors.redaction.custom import Extras
from support.redaction_cases import HARMLESS, HARMLESS_AFTER_CHECKS, PRIVATE, VALUES

redactor = Redactor()
edges = st.text('中文，。 \n\t"', min_size=1, max_size=4)
pieces = st.sampled_from([value for value, _ in VALUES] + list('"\\\n :,{}[]中1a') + ["password", "token=", "phone"])
texts = st.lists(pieces, max_size=6).map("".join)
documents = st.recursive(
    texts | st.sampled_from([4111111111111111, 13812345678, 1.5, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@pytest.mark.parametrize(("text", "value", "rule"), PRIVATE)
def test_a_marker_replaces_only_the_value(text, value, rule):
    assert redactor.text(text) == text.replace(value, f"[REDACTED:{rule}]")


@pytest.mark.parametrize("text", HARMLESS + HARMLESS_AFTER_CHECKS)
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


def test_only_a_provider_s_own_id_passes_unread():
    ids = {"gen_ai.response.id": "chatcmpl-Bx13812345678", "gen_ai.tool.call.id": "call_ann@example.com"}
    assert redactor.attributes(ids) == ids | {"gen_ai.tool.call.id": "[REDACTED:email]"}


def test_own_rules_and_allow_list():
    own = Redactor(Redaction(rules=(("staff", r"\bEMP-\d+"),), allow=("a@example.com",), sensitive_keys=("dob",)))
    result = json.loads(own.json({"t": "\nEMP-7 a@example.com", "dob": "May"}))
    assert result == {"t": "\n[REDACTED:staff] a@example.com", "dob": "[REDACTED:sensitive_key]"}


def test_text_is_dropped_if_a_callable_fails():
    before = guard.losses["text", "redaction failed"]
    assert Redactor(extras=Extras([lambda text: 1 / 0])).json(["hello"]) == '"[REDACTED:failed]"'
    assert guard.losses["text", "redaction failed"] == before + 1
    guard.recent_faults.clear()


@pytest.mark.parametrize(("value", "rule"), VALUES)
@pytest.mark.parametrize("depth", range(4))
def test_each_value_beside_cjk_and_as_a_key_at_each_depth(value, rule, depth):
    data = {"text": f"请看{value}谢谢", value: 1}
    for _ in range(depth):
        data = json.dumps(data)
    result = json.loads(redactor.json(data))
    for _ in range(depth):
        result = json.loads(result)
    assert result.pop("text") == f"请看[REDACTED:{rule}]谢谢"
    assert re.fullmatch(rf"\[REDACTED:{rule}(#\w{{8}})?\]", *result)


@pytest.mark.parametrize("depth", range(3))
def test_a_json_number_becomes_a_string(depth):
    data = {"a": [4111111111111111, 7], "b": 13812345678, "cvv": 123, "ssn": 219099999, "tokens": 1234567}
    for _ in range(depth):
        data = json.dumps(data)
    result = json.loads(redactor.json(data))
    for _ in range(depth):
        result = json.loads(result)
    assert result.pop("ssn").startswith("[REDACTED:")
    markers = {"a": ["[REDACTED:card]", 7], "b": "[REDACTED:cn_mobile]", "cvv": "[REDACTED:sensitive_key]"}
    assert result == markers | {"tokens": 1234567}


@given(st.sampled_from(VALUES), st.integers(0, 900), st.sampled_from(["", "é", "😀", "１", "\\u", "\\"]), st.booleans())
def test_a_value_anywhere_in_long_escaped_chinese(case, place, oddity, twice):
    left, right = "中" * place, "文，" * 400 + oddity + "字" * 400
    text = json.dumps([left + case[0] + right])
    result = json.loads(redactor.json([text]))[0] if twice else redactor.text(text)
    assert json.loads(result) == [f"{left}[REDACTED:{case[1]}]{right}"]


def test_chinese_words_count_as_context_behind_escapes():
    text = json.dumps({"note": "中" * 2000 + "电话：62345678", "密码": "芝麻开门"})
    assert json.loads(redactor.text(text)) == {
        "note": "中" * 2000 + "电话：[REDACTED:phone]",
        "密码": "[REDACTED:sensitive_key]",
    }


def test_a_choice_of_phone_numbers():
    assert redactor.text("call 62345678" + " or 62345679" * 20) == "call [REDACTED:phone] or [REDACTED:phone]"


def test_a_long_password_with_separators_ends_at_the_next_pair():
    assert redactor.text("?password=" + "a;" * 30 + "z&page=2") == "?password=[REDACTED:sensitive_key]&page=2"


def test_keyed_markers_keep_equal_values_equal(configure):
    hashing = Redactor(Redaction(hash_markers=True))
    first, second, third = hashing.text("a@example.com b@example.com a@example.com").split()
    assert first == third != second and re.fullmatch(r"\[REDACTED:email#\w{8}\]", first)
    configure(hash_key="another")
    assert hashing.text("a@example.com") != first


def test_keys_that_an_own_rule_changes_stay_apart():
    own = Redactor(Redaction(rules=(("staff", r"EMP-\d+"),)))
    assert json.loads(own.json({"EMP-1": 1, "EMP-2": 2})) == {"[REDACTED:staff]": 1, "[REDACTED:staff] 2": 2}


HEADERS = """authorization proxy_authorization cookie x_api_key x-goog-api-key api-key ocp-apim-subscription-key x-auth
x-amz-security-token x-functions-key x-hub-signature-256 helicone-auth dd-application-key"""


@pytest.mark.parametrize("header", HEADERS.split())
def test_credentials_in_captured_headers(header):
    name = f"http.request.header.{header}"
    assert redactor.attributes({name: ("opaque",)}) == {name: ("[REDACTED:sensitive_key]",)}


def test_a_text_that_is_nothing_but_findings_is_dropped(monkeypatch):
    monkeypatch.setattr(scanner, "_MAX_FINDINGS", 10)
    own = Redactor(Redaction(rules=(("staff", r"EMP-\d+"),)))
    assert own.text("a@b.co " * 10) == "[REDACTED:email] " * 10
    assert own.text("a@b.co " * 11) == own.text("EMP-1 " * 11) == "[REDACTED:failed]"


@given(st.lists(st.sampled_from(PRIVATE), min_size=2, max_size=6), st.integers(3990, 4100))
def test_a_long_text_gives_what_its_pieces_give(cases, gap):
    pieces = ["words " * 3000, *(text for text, _, _ in cases)]
    between = "\n" + "-" * gap + "!\n"
    assert redactor.text(between.join(pieces)) == between.join(map(redactor.text, pieces))


@pytest.mark.parametrize("unclosed", ["password: 'abc", 'password: "abc', '"secret": {"a": 1', '"secret": ['])
@pytest.mark.parametrize("words", [0, 1000])
def test_an_unclosed_secret_hides_nothing_in_later_strings(unclosed, words):
    rest = {"filler": "word " * words, "to": "ann@example.com", "pin": "1234"}
    first, second = json.loads(redactor.json([unclosed, rest]))
    assert "[REDACTED:sensitive_key]" in first
    assert second == rest | {"to": "[REDACTED:email]", "pin": "[REDACTED:sensitive_key]"}
