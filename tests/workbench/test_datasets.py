"""Cases in the store, and in files that people edit."""

import json

import pytest

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.workbench.access import tokens
from spanloom.workbench.datasets.cases import read_cases
from support.manual import examples
from support.scoring import answered_task, said
from support.stores import stored_bytes
from support.workbench import bearer, refund_task


def added(store, cli, records, owner=None, name="orders"):
    store.add(records, owner)
    return cli("dataset", "add", name, f"{records[0].trace_id:032x}")


def test_an_export_grows_by_a_line_and_reads_back(store, cli, tmp_path):
    first = answered_task("订单在哪里？\u2028ada@example.com")
    first[2].attributes[A.INPUT_MESSAGES] = json.dumps(
        [json.loads(said(*turn))[0] for turn in (("user", "Hi"), ("assistant", "Hello"), ("user", "订单在哪里？"))]
    )
    added(store, cli, first)
    before = cli("dataset", "export", "orders").out
    added(store, cli, answered_task(start=-9))
    added(store, cli, first)
    cli("dataset", "export", "orders", "-o", path := tmp_path / "orders.jsonl")
    assert path.read_text("utf-8").startswith(before) and "订单" in before

    case, _ = read_cases(path)
    assert case.line() + "\n" == before
    assert case.input == "订单在哪里？\u2028[REDACTED:email]"
    assert case.history == [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert case.source == {"trace_id": f"{first[0].trace_id:032x}"}
    assert case.recorded["tools"] == [{"name": "get_order", "arguments": {"id": 7}, "result": {"ships": "today"}}]
    cli("dataset", "remove", "orders", case.source["trace_id"])
    assert cli("dataset", "list", "--json").json == [{"name": "orders", "tenant": "default", "cases": 1, "expired": 0}]


def test_what_cannot_be_added_says_why(store, cli):
    refused = added(store, cli, refund_task(session_id="s-1"))
    assert refused.status == 2 and "SPANLOOM_SNAPSHOT_RATE=1" in refused.err and "snapshot --session s-1" in refused.err
    assert "cannot name a dataset" in added(store, cli, answered_task(), name="../x").err
    assert "no dataset is called orders" in cli("dataset", "export", "orders").err


def test_datasets_are_a_tenants_own_and_audited(store, cli, client):
    for owner in ("acme", "globex"):
        added(store, cli, answered_task(f"A question of {owner}"), owner)
    assert "acme, globex; name one with --tenant" in cli("dataset", "export", "orders").err
    assert "globex" not in cli("dataset", "export", "orders", "--tenant", "acme").out
    theirs = bearer(tokens.create(store, "read", "globex", "reader")[1])
    assert json.loads(client.get("/datasets/orders", headers=theirs).text)["input"] == "A question of globex"
    assert client.get("/datasets/orders?tenant=acme", headers=theirs).status_code == 404
    assert "acme" not in client.get("/datasets", headers=theirs).text
    exports = store.select("SELECT owner, actor, subject FROM audit WHERE action = 'export' ORDER BY id")
    assert [owner for owner, _, _ in exports] == ["acme", "globex"] * 2
    assert exports[-1] == ("globex", "reader", "1 case of the dataset orders")


def test_a_case_does_not_outlive_its_source(store, cli, db):
    records = answered_task("My zebra is ill", extra={A.USER_ID: "u-1"})
    store.add(records)
    cli("review", "label", store.find()[0].ref, "fail", "--expect", "Ask about the zebra", "--dataset", "orders")
    added(store, cli, answered_task("My camel is ill"))
    assert cli("erase", "--user", "u-1").status == 0
    left = stored_bytes(db)
    assert b"zebra" not in left and b"camel" in left

    assert cli("retention", "--content", "1min", "--apply").status == 0
    expired = cli("dataset", "export", "orders")
    assert expired.out == "" and "Retention has deleted the content of 1 case" in expired.err


def test_a_file_as_people_save_it(tmp_path):
    example = examples("docs/regression.md", "json")[0].text.strip()
    lines = [example, '{"input": "Hi", "expected": {"contains": "hello"}}']
    (clean := tmp_path / "clean.jsonl").write_text("\n".join(lines))
    (saved := tmp_path / "saved.jsonl").write_bytes(f"\ufeff\r\n{lines[0]} \r\n\r\n\t{lines[1]}\r\n\r\n".encode())
    assert read_cases(saved) == read_cases(clean)
    assert read_cases(clean)[1].expected.contains == ("hello",)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"input": "Hi",}', "not JSON"),
        (b'["Hi"]', "the case: .* is not of type 'object'"),
        (b'{"expected": {}}', "'input' is a required property"),
        (b'{"input": "Hi", "expect": {}}', "'expect' was unexpected"),
        (b'{"input": "Hi", "expected": {"contain": ["x"]}}', "has no 'contain'"),
        (b'{"input": "Hi", "expected": {"tools": ["a"], "tools": []}}', "'tools' stands twice"),
        (b'{"input": "Hi", "expected": {"max_steps": "3"}}', "must be a whole number"),
        (b'{"input": "Hi", "recorded": {"tools": [{"result": 1}]}}', r"recorded.tools\[0\]: 'name' is a required"),
        (b'{"input": "Hi", "id": "first"}', "line 1 has the same id"),
        (b'{"input": "caf\xe9"}', "not UTF-8"),
        pytest.param(b'{"input": ' + b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "cases.jsonl").write_bytes(b'{"id": "first", "input": "Hi"}\n\n' + line)
    with pytest.raises(UserError, match=f"cases.jsonl, line 3: .*{message}"):
        read_cases(path)
