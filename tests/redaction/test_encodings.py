"""Query strings and form bodies, as the HTTP libraries write them."""

import json
from urllib.parse import parse_qs, quote, urlencode

import pytest

from spanloom.processors.redaction import Redactor
from support.redaction_cases import VALUES

redactor = Redactor()


def by_requests(fields):
    return pytest.importorskip("requests").Request("POST", "http://shop.test", data=fields).prepare().body


def by_httpx(fields):
    return pytest.importorskip("httpx").Request("GET", "http://shop.test", params=fields).url.query.decode()


ENCODERS = [urlencode, lambda fields: urlencode(fields, quote_via=quote), by_requests, by_httpx]


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("form", ["{}", "it is {}, thanks", "first line\n{}\n", "请看{}谢谢", '["{}"]'])
def test_every_value_goes_from_a_query_and_its_neighbours_stay(encode, form):
    for value, rule in VALUES:
        query = encode({"page": "2", "q": form.format(value), "sort": "low price"})
        expected = {"page": ["2"], "q": [form.format(f"[REDACTED:{rule}]")], "sort": ["low price"]}
        assert parse_qs(redactor.text(query)) == expected
        assert parse_qs(json.loads(redactor.json({"body": query}))["body"]) == expected
        if rule != "ip_address":
            assert parse_qs(redactor.attributes({"url.query": query})["url.query"]) == expected


@pytest.mark.parametrize("encode", ENCODERS)
def test_a_query_inside_a_query(encode):
    for value, rule in VALUES:
        [inner] = parse_qs(redactor.text(encode({"next": "/pay?" + encode({"page": 2, "q": value})})))["next"]
        assert inner == f"/pay?page=2&q=[REDACTED:{rule}]"


@pytest.mark.parametrize("encode", ENCODERS)
def test_keys_and_words_around_a_value_count_when_encoded(encode):
    fields = {
        "user[password]": "open sesame",
        "data": '{"cvv": "123"}',
        "n": "电话：62345678",
        "q": "call 6234 5678",
    }
    assert parse_qs(redactor.text(encode(fields))) == {
        "user[password]": ["[REDACTED:sensitive_key]"],
        "data": ['{"cvv": "[REDACTED:sensitive_key]"}'],
        "n": ["电话：[REDACTED:phone]"],
        "q": ["call [REDACTED:phone]"],
    }


@pytest.mark.parametrize("text", ["q=desk+lamp&order=%23W2378156&from=2026-03-14+09%3A26", "total=120+340+5600"])
def test_harmless_queries_stay(text):
    assert redactor.text(text) == text
