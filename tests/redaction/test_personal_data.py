import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spanloom.policy import Redaction
from spanloom.processors.redaction import Redactor
from support.personal_cases import KEYED, NOT_PERSONAL, RECURRING, SECRET_COLUMNS, STRUCTURED

redactor = Redactor()
MARKER = "[REDACTED:personal_data]"
CASES = [(case, MARKER) for case in KEYED + STRUCTURED + RECURRING + NOT_PERSONAL]
CASES += [(case, "[REDACTED:sensitive_key]") for case in SECRET_COLUMNS]


def plain(case):
    return re.sub("[«»]", "", case)


@pytest.mark.parametrize(("case", "marker"), CASES)
def test_only_the_values_go_however_often_the_text_was_encoded(case, marker):
    expected = re.sub("«.*?»", marker, case)
    assert redactor.text(plain(case)) == expected
    assert redactor.text(expected) == expected
    data = {"role": "tool", "name": "look_up", "content": plain(case)}
    for depth in (1, 2):
        data = json.dumps(data, ensure_ascii=depth == 1)
        result = redactor.text(data)
        for _ in range(depth):
            result = json.loads(result)
        assert result == {"role": "tool", "name": "look_up", "content": expected}


def test_numbers_become_markers_and_json_stays_valid():
    data = {"zip": 19122, "dob": {"year": 1984, "month": 3}, "account_no": 371946, "too": [19122], "n": 3}
    expected = {
        "zip": MARKER,
        "dob": {"year": MARKER, "month": MARKER},
        "account_no": MARKER,
        "too": [MARKER],
        "n": 3,
    }
    assert json.loads(redactor.json(data)) == expected
    assert json.loads(json.loads(redactor.json([json.dumps(data, indent=2)]))[0]) == expected


def test_the_rule_can_be_disabled_and_a_value_allowed():
    without = Redactor(Redaction(disable=("personal_data",)))
    for text in map(plain, KEYED + STRUCTURED + RECURRING):
        assert without.text(text) == text
    allowing = Redactor(Redaction(allow=("1 Depot Road",)))
    assert allowing.json({"street": "1 Depot Road", "to": "1 Depot Road"}).count("1 Depot Road") == 2


def test_a_key_of_the_user_s_own_is_a_column_too():
    own = Redactor(Redaction(sensitive_keys=("blood_type",)))
    assert own.text("id,Blood Type\n1,AB") == "id,Blood Type\n1,[REDACTED:sensitive_key]"


def test_attributes():
    kept = {"gen_ai.agent.name": "Ann Okafor", "client.address": "10.0.0.7", "service.name": "Shop", "user.name": "ann"}
    private = {"customer.last_name": "Okafor", "app.zip": 19122, "app.who": [{"name": "Ann", "age": 41}]}
    expected = {"customer.last_name": MARKER, "app.zip": MARKER, "app.who": [{"name": MARKER, "age": 41}]}
    assert redactor.attributes(kept | private) == kept | expected


@pytest.mark.parametrize("code", ["19122", "19122-1234", "394 13", "7412 SL", "SW1A 1AA"])
def test_a_postcode_after_its_label_goes_whole(code):
    assert redactor.text(f"ZIP: {code}, 2 items") == f"ZIP: {MARKER}, 2 items"


keys = st.sampled_from(["name", "last_name", "address", "zip", "dob", "customer", "password", "Okafor", "first", "0"])
pieces = st.sampled_from([*"\"'\\\n :,{}[]|=+", "Okafor", "Null", "12 Oak St", "19122", "张伟", "zip", "dob", "%22"])
texts = st.lists(pieces, max_size=6).map("".join) | st.sampled_from([plain(case) for case, _ in CASES])
documents = st.recursive(
    texts | st.sampled_from([19122, -19122, 19122.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4) | inner.map(json.dumps) | inner.map(repr)
    ),
    max_leaves=8,
)


@given(documents, documents)
@example({"address": "[19122, [null]]"}, [[19122, 1]])
@example(["user,password\nann,hunter\\"], None)
@example([["last_name", "n"], [True, 1]], None)
def test_whatever_surrounds_a_value_it_goes_and_json_stays_valid(earlier, later):
    result = json.loads(redactor.json([earlier, {"surname": "Adeyemi"}, later, "for Adeyemi"]))
    assert (len(result), result[1], result[3]) == (4, {"surname": MARKER}, f"for {MARKER}")
