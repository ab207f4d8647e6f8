from concurrent.futures import ThreadPoolExecutor

import pytest

from spanloom import policy
from spanloom.cli import main
from spanloom.policy.file import load


@pytest.fixture
def path(tmp_path, configure, monkeypatch):
    monkeypatch.setattr(policy, "CHECK_SECONDS", 0)
    return configure(policy=tmp_path / "policy.toml").policy


def test_the_command_reaches_a_running_process(path):
    assert policy.current().forbids_content
    assert main(["snapshot", "--user", policy.pseudonym("a@example.com")]) == 0
    assert policy.current().captures(1, {"user.id": "a@example.com"})
    assert not policy.current().captures(1, {"user.id": "b"})
    assert main(["snapshot", "--off", "--all"]) == 0
    assert not policy.current().may_capture


def test_a_broken_edit_keeps_the_last_good_policy(path, caplog):
    path.write_text('[tools.refund]\nrisk = "high"\n')
    assert policy.current().tool("refund").risk == "high"
    path.write_text('[tools.refund]\n\nrsik = "low"\nversion = "2"\n')
    assert policy.current().tool("refund").risk == "high"
    assert "line 3: tools.refund.rsik" in caplog.text


def test_letter_case_does_not_matter_in_a_tool_s_name(path):
    twice = '[tools.Issue_Refund]\nrisk = "high"\n[tools.ISSUE_REFUND]\nrisk = "high"\n'
    path.write_text(twice + '[tools."größe "]\nversion = 2', encoding="utf-8")
    assert {policy.current().tool(name).risk for name in ("issue_refund", "Issue_Refund", "issue_REFUND")} == {"high"}
    assert policy.current().tool("GRÖSSE").version == "2"
    assert policy.current().tool("issue_refunds").risk is None


def test_edits_at_once_keep_each_other_and_comments(path):
    path.write_text('# top\n[[capture]]\nuser = "old"\nexpires = 2001-01-01T00:00:00Z\n\n# money\n[tools.refund]\n')
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda name: main(["snapshot", "--user", name]), "abcd")) == {0}
    assert {entry.id for entry in load(path).capture} == set("abcd")
    assert "# top" in path.read_text() and "# money" in path.read_text()


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_file_from_any_editor_can_be_read_and_edited(path, start, newline):
    path.write_bytes((start + newline.join(["", "# 退款", "[tools.refund]", "risk = 'High'"])).encode())
    assert main(["snapshot", "--trace", "4BF92F35-77B3-4DA6-A3CE-929D0E0E4736"]) == 0
    assert policy.current().tool("refund").risk == "high"
    assert policy.current().captures(0x4BF92F3577B34DA6A3CE929D0E0E4736, {})
    assert f"# 退款{newline}[tools".encode() in path.read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[redaction.rules]\n\nstaff = '(?<=EMP)1'", "line 3: redaction.rules.staff is wrong: not an RE2 pattern"),
        ("[redaction]\ndisable = ['emial']", "line 2: redaction.disable cannot be 'emial' (did you mean email?)"),
        ("[[capture]]\nuser = 'a'\nexpires = 2030-01-01", "line 3: capture.expires must be a date and time"),
        ("[tools.Refund]\nrisk = 'high'\n[tools.refund]", "line 3: tools.refund clashes with tools.Refund"),
        ("# none\n[[capture]]\nuser = 'a'", "line 2: capture needs expires"),
    ],
)
def test_the_command_names_a_mistake_and_leaves_the_file(path, capsys, text, message):
    path.write_text(text)
    assert main(["snapshot", "--user", "b"]) != 0
    assert message in capsys.readouterr().err
    assert path.read_text() == text and list(path.parent.iterdir()) == [path]
