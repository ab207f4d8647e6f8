"""Cases from other tools' files; and a dataset's pages, reviews and kept runs."""

import html
import json
import re

import pytest

from spanloom.core.errors import UserError
from spanloom.workbench.datasets.importing import Columns, read
from spanloom.workbench.regression.gate import regress
from support.scoring import answered_task
from support.stores import stored_bytes

ASKED = "Where is order 7?"
SYSTEM, USER = {"role": "system", "content": "Be brief"}, {"role": "user", "content": ASKED}


@pytest.mark.parametrize(
    "file",
    [
        f"question,expected_answer\n{ASKED},York",
        f"\ufeffOur questions\r\n\r\nQuestion;Answer;Expected Output\r\n{ASKED} ;Leeds;York\r\n;;\r\n",
        f"input_question,output_answer\n{ASKED},York",
        f'input,expectedOutput\n"{{""question"": ""{ASKED}""}}",York',
        {"id": "a", "status": "ACTIVE", "input": {"question": ASKED}, "expectedOutput": "York", "metadata": None},
        {"inputs": {"question": ASKED}, "outputs": {"answer": "York"}, "metadata": {}},
        {"inputs": {"messages": [{"type": "human", "content": ASKED}]}, "outputs": {"output": "York"}},
        [{"input": ASKED, "expected": "York", "output": "Leeds"}, {"input": "Old", "status": "ARCHIVED"}],
        {"input": [SYSTEM, USER], "ideal": ["Hull", "York"]},
        {"item": {"question": ASKED, "correct_answer": "York"}},
        {"input": ASKED, "expected": {"contains": ["York"]}},
    ],
)
def test_each_tools_file_gives_the_same_case(file):
    (case,) = read((file if isinstance(file, str) else json.dumps(file)).encode(), Columns()).cases
    assert case.input == ASKED
    passes = [regress([case], lambda _, at=at: f"It is in {at}.", repeats=1).passed for at in ("York", "Leeds")]
    assert passes == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "question,prompt,answer\na,b,c",
            "the columns question and prompt could each be the input; name one with --input",
        ),
        ("question,ideal,reference\na,b,c", "the columns ideal and reference could each be the answer"),
        ("frage,antwort\na,b", "name yours with --input and --answer"),
        ("question,answer\na,b\n,c\nd,e,f", "line 3: it has no input; line 4: it has more cells"),
        ("id,question,max_steps\n1,a,2\n1,b,2\n2,c,few", "line 3: line 2 has the same id, 1; line 4: `max_steps` must"),
        ('{"input": "a", "expected": {"tools": ["x"], "contain": []}}', "line 1: `expected` has no 'contain'"),
        ('{"inputs": {"question": null}, "outputs": {"answer": "a"}}', "line 1: it has no input"),
        ('{"input": "a", "expected": {"answer": "b", "contians": ["c"]}}', "`expected` has no 'contians'"),
        ("question,answer\n", "it has no cases"),
    ],
)
def test_what_is_unclear_or_bad_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text.encode(), Columns())


def test_a_private_id_is_not_kept_and_still_tells_cases_apart():
    file = b"id,question,answer\nann@corp.com,a,b\nbob@corp.com,a,b\n7,a,b"
    ids = [case.id for case in read(file, Columns()).cases]
    assert (len({*ids}), ids[2], "corp.com" in str(ids)) == (3, "7", False)
    assert ids == [case.id for case in read(file, Columns()).cases]


def test_nothing_beside_a_reference_is_dropped_unsaid():
    own = {"input": "a", "expected": {"answer": "b", "documents": ["d1"]}}
    foreign = {"inputs": {"question": "c"}, "outputs": {"answer": "b", "sources": ["d2"]}}
    found = read(json.dumps([own, foreign]).encode(), Columns())
    assert found.cases[0].expected.documents == ("d1",)
    assert (found.cases[1].metadata, [*found.as_metadata]) == ({"reference.sources": ["d2"]}, ["reference.sources"])


def test_an_import_keeps_tags_and_no_private_value_and_can_be_repeated(cli, db, tmp_path):
    rows = ["Frage,Antwort,Tags,Owner,Tools", 'Mail ada@example.com,bob@example.com,"a, b",qa,"mail {""n"": 1}"']
    (path := tmp_path / "qa.csv").write_text("\n".join([*rows, "Mail eve@example.com,No,,,"]))
    for _ in range(2):
        done = cli("dataset", "import", "qa", path, "--input", "frage", "--answer", "Antwort")
        assert (done.out, done.err) == ("Imported 2 cases into qa.\n", "Kept as metadata, and not checked: Owner.\n")
    first, second = cli("dataset", "export", "qa", "--json").json
    assert (first["tags"], first["metadata"]) == (["a", "b"], {"Owner": "qa"})
    assert first["expected"]["tools"] == [{"name": "mail", "arguments": {"n": 1}}]
    assert b"example.com" not in stored_bytes(db)
    cli("dataset", "export", "qa", "-o", again := tmp_path / "qa.jsonl")
    assert cli("dataset", "import", "copy", again, "--json").json == [first, second]
    cli("dataset", "remove", "qa", first["id"])
    assert cli("dataset", "export", "qa", "--json").json == [second]


def expected(cli):
    return cli("dataset", "export", "orders", "--json").json[0]["expected"]


def test_a_case_follows_its_review_and_keeps_what_was_added(store, cli, client):
    store.add(answered_task())
    ref = store.find()[0].ref
    cli("review", "label", ref, "pass", "--expect", "Old", "--contains", "today", "--dataset", "orders")
    cli("dataset", "add", "orders", ref, "--contains", "ships", "--max-steps", "3")
    added = {"max_steps": 3}
    assert expected(cli) == {"behaviour": "Old", "contains": ["today", "ships"], "tools": ["get_order"]} | added
    form = {"revision": 1, "label": "fail", "behaviour": "New", "contains": "Monday"}
    assert [client.post(f"/review/{ref}", data=form).status_code for _ in range(2)] == [303, 303]
    assert expected(cli) == {"behaviour": "New", "contains": ["ships", "Monday"]} | added
    assert re.search("New.*1 earlier revision.*Old", client.get(f"/review/{ref}").text, re.DOTALL)

    page = client.get(address := "/datasets/orders/cases").text
    assert ASKED in page and "differs from its review" not in page
    edit = dict(re.findall(r'name="(case|version)" value="(.*?)"', page))
    refused = client.post(address, data=edit | {"expected": '{"contain": "<b>"}'})
    assert (
        refused.status_code == 400 and "&lt;b&gt;" in refused.text and "has no 'contain'" in html.unescape(refused.text)
    )
    client.post(address, data=edit | {"expected": '{"behaviour": "New", "answer": "Friday"}'})
    assert expected(cli) == {"behaviour": "New", "answer": "Friday"}
    assert "differs from its review in contains" in client.get(address).text
    assert "has changed since" in client.post(address, data=edit | {"expected": "{}"}).text
    assert client.post(address, data=edit | {"remove": 1}).headers["location"] == "/datasets"
    assert cli("dataset", "list", "--json").json == []


def test_kept_runs_stand_side_by_side_and_go_with_their_case(store, cli, client, db, tmp_path):
    store.add(answered_task())
    cli("dataset", "add", "orders", ref := store.find()[0].ref, "--contains", "Monday")
    (path := tmp_path / "kept.py").write_text("old = lambda _: 'Quagga <b>'\nnew = lambda _: 'Quagga on Monday'")
    assert cli("regress", "orders", "--agent", f"{path}:old", "--keep").status == 1
    assert re.search("Recorded.*get_order.*It ships today.*failed", client.get("/datasets/orders/runs").text, re.DOTALL)
    link = re.search(r"/datasets/\S+", cli("regress", "orders", "--agent", f"{path}:new", "--keep").out)[0]
    assert re.search("answer lacks.*Quagga &lt;b&gt;.*passed.*Quagga on Monday", client.get(link).text, re.DOTALL)
    assert client.get("/datasets/orders/runs?run=x").status_code == 404
    cli("dataset", "remove", "orders", ref)
    assert store.select("SELECT count(*) FROM gate_results") == [(0,)]
