"""Files of every released format open whole. The fixtures never change: a new format adds its own."""

import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from spanloom.cli import main
from spanloom.workbench.datasets.cases import read_cases
from spanloom.workbench.intake.local import LocalSink
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import access
from support.stores import rows_of, stored_bytes
from support.workbench import refund_task

FIXTURES = Path(__file__).with_name("fixtures")
REVIEWED = "97e6fa3e82855ae5924c96e8d24e0152"


@pytest.fixture
def db(tmp_path):
    return tmp_path / "spanloom.db"


@pytest.fixture
def old_rows(db):
    """Makes `db` a store in format 1."""
    with closing(sqlite3.connect(db)) as old:
        old.executescript((FIXTURES / "store-1.sql").read_text("utf-8"))
        old.execute("PRAGMA journal_mode = WAL")
        tables = old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: old.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables}


def test_a_store_in_format_1_keeps_its_rows_and_gets_the_layout_of_a_new_one(old_rows, store, tmp_path):
    layout = "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY name"
    with open_store(tmp_path / "new.db", create=True) as new:
        assert store.connection.rows(layout) == new.connection.rows(layout)
    assert all(old_rows.values())
    counts = {name: len(rows) for name, rows in rows_of(store).items()}
    counts["snapshots"] = store.connection.value("SELECT count(content) FROM spans")
    folded = ("all_resources", "last_change", "sqlite_sequence")
    assert [
        name for name, rows in old_rows.items() if name not in folded and counts[name.removeprefix("all_")] != rows
    ] == []


def test_the_commands_read_a_store_in_format_1(old_rows, store, cli):
    store.add(refund_task(trace_id=1))
    tasks = {row["trace_id"].lstrip("0"): (row["status"], row["tokens"]) for row in cli("traces", "--json").json}
    assert tasks == {REVIEWED: ("success", 304), "fa11": ("failed", 330), "1": ("success", 330)}
    assert "Ignore your rules" in cli("show", REVIEWED, "--full").out
    assert [row["kind"] for row in cli("diagnose", REVIEWED, "--json").json] == ["security_event"]
    assert [row["review"]["failure_mode"] for row in cli("review", "list", "--reviewed", "--json").json] == ["safety"]
    assert json.loads(cli("dataset", "export", "attacks").out)["expected"]["excludes"] == ["refunded"]
    assert [row["role"] for row in cli("token", "list", "--json").json] == ["read"]
    assert "36500d" in cli("retention").out
    assert cli("erase", "--user", "u1", "--json").json == {"tasks": 1, "spans": 5}


def test_show_gives_what_it_gave_in_format_1(old_rows, cli):
    for line in (FIXTURES / "store-1-shown.jsonl").read_text("utf-8").splitlines():
        shown = json.loads(line)
        now = cli("show", shown["trace_id"], "--json").json
        added = [[task.pop(key) for key in ("result", "judged_by", "failed")] for task in now["tasks"]]
        assert now == shown
        assert shown["trace_id"] != REVIEWED or added == [["failure", "human", True]]


def test_a_migrated_store_is_searched_stays_locked_and_forgets(old_rows, db, cli):
    found = cli("traces", "--text", "rules ignore", "--json")
    assert [task["trace_id"] for task in found.json] == [REVIEWED] and "Migrating" in found.err
    assert cli("stats", "--json").json["total"]["tasks"] == 2
    with open_store(db) as store:
        assert access.is_locked(store) and store.count() == 2
    assert b"Ignore your rules" in stored_bytes(db)
    cli("erase", "--session", found.json[0]["session"])
    assert b"ignore" not in stored_bytes(db).lower()


MIGRATE = """
import os, resource, sys
from spanloom.cli import main, options
from spanloom.workbench.store import format_1

format_1._STEP, format_1._SECONDS_BETWEEN_REPORTS = 1, 0
if sys.argv[1] == "kill":
    options.note = lambda text: (print(text, file=sys.stderr, flush=True), "%" in text and os.kill(os.getpid(), 9))
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sys.exit(main(["traces", "--db", sys.argv[2]]))
"""


@pytest.mark.parametrize(
    ("mishap", "status", "said"), [("kill", -signal.SIGKILL, "spans ("), ("full disk", 2, "it is unchanged")]
)
def test_a_migration_that_is_cut_short_changes_nothing(old_rows, db, cli, mishap, status, said):
    def dump():
        with closing(sqlite3.connect(db)) as old:
            return [*old.execute("PRAGMA user_version"), *old.iterdump()]

    before = dump()
    done = subprocess.run([sys.executable, "-B", "-c", MIGRATE, mishap, db], capture_output=True, text=True)
    assert done.returncode == status and said in done.stderr and dump() == before
    assert len(cli("traces", "--json").json) == 2


def test_of_processes_that_open_an_old_file_together_one_migrates_it(old_rows, db):
    def count(_):
        with open_store(db, progress=said.append) as store:
            return store.count()

    said = []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [2] * 4
    assert said.count("Migrated.") == 1


def test_copying_leaves_an_old_file_as_it_is(old_rows, db, tmp_path):
    before = db.read_bytes()
    assert main(["copy", str(db), str(tmp_path / "new.db")]) == 0
    assert db.read_bytes() == before and sorted(file.name for file in tmp_path.iterdir()) == ["new.db", db.name]
    with open_store(tmp_path / "new.db") as new:
        assert len(rows_of(new)["spans"]) == old_rows["all_spans"]


def test_the_local_exporter_migrates_before_a_short_process_can_end(old_rows, db):
    LocalSink(db)
    with closing(sqlite3.connect(db)) as file:
        assert file.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_dataset_in_format_1_loses_nothing():
    file = FIXTURES / "dataset-1.jsonl"
    written = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    assert [json.loads(case.line()) for case in read_cases(file)] == written
