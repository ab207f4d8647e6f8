"""The file: its permissions, and several writers."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from spanloom.workbench.intake.local import LocalSink
from spanloom.workbench.store.database import open_store
from support.workbench import refund_task, send, server_process

ENV = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}


@pytest.fixture
def db(tmp_path):
    return tmp_path / "spanloom.db"


def test_the_file_and_its_log_are_private(db):
    db.touch(0o644)
    with open_store(db, create=True) as store:
        store.add(refund_task())
        assert {file.name: file.stat().st_mode & 0o777 for file in db.parent.glob("spanloom.db*")} == dict.fromkeys(
            ("spanloom.db", "spanloom.db-wal", "spanloom.db-shm"), 0o600
        )


def test_other_files_are_named_and_left_alone(db, cli):
    assert "there is no store at" in cli("traces").err and not db.exists()
    with closing(sqlite3.connect(db)) as other:
        other.execute("CREATE TABLE invoices (id)")
    before = db.read_bytes()
    assert "another program's database" in cli("token", "create", "--role", "read").err
    assert db.read_bytes() == before
    db.write_text("trace_id,name\n" * 100)
    assert "is not a Spanloom store" in cli("traces").err


def test_what_was_acknowledged_survives_kill_9_and_can_be_read_meanwhile(db, cli):
    with server_process(db) as client:
        for sent in range(1, 21):
            assert send(client, refund_task()).status_code == 200
            assert len(cli("traces", "--json").json) == sent
    assert [task["tokens"] for task in cli("traces", "--json").json] == [330] * 20


LOCAL_WRITERS = """
import os, sys, time
sys.modules.update(dict.fromkeys(("starlette", "uvicorn", "jinja2", "jsonschema")))  # as without the extra
from spanloom.workbench.intake.local import LocalSink
from support.workbench import refund_task

def write(count):
    for _ in range(count):
        sink.accept(refund_task(trace_id=int.from_bytes(os.urandom(16))))

sink, children = LocalSink(sys.argv[1]), []
for _ in range(3):
    write(10)
    time.sleep(0.01)  # the parent is now writing
    if not (child := os.fork()):
        write(20)
        os._exit(not sink.flush(time.monotonic() + 60))
    children.append(child)
sys.exit(not sink.flush(time.monotonic() + 60) or any(os.waitpid(child, 0)[1] for child in children))
"""


def test_processes_and_their_forks_share_a_new_file_through_the_local_exporter(db):
    command = [sys.executable, "-W", "ignore", "-c", LOCAL_WRITERS, db]
    processes = [subprocess.Popen(command, env=ENV, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 2
    with open_store(db) as store:
        assert [task.tokens for task in store.find(limit=-1)] == [330] * 2 * (30 + 3 * 20)


IMPATIENT_FORK = """
import os, sys, time
from spanloom.runtime.forks import ForkFence
from spanloom.workbench.intake import local
from spanloom.workbench.store.core import Store
from support.workbench import refund_task

local.ForkFence = lambda forks, patience: ForkFence(forks, 0.01)
add, (reading, writing) = Store.add, os.pipe()
Store.add = lambda *args: (os.write(writing, b"."), time.sleep(1), add(*args))[-1]  # a slow disk
sink = local.LocalSink(sys.argv[1])
sink.accept(refund_task())
os.read(reading, 1)
if not os.fork():
    sink.accept(refund_task())
    os._exit(sink.flush(time.monotonic() + 60))
sys.exit(os.wait()[1] or not sink.flush(time.monotonic() + 60))
"""


def test_a_child_forked_in_the_middle_of_a_write_leaves_the_file_alone(db):
    ran = subprocess.run([sys.executable, "-c", IMPATIENT_FORK, db], env=ENV, capture_output=True, text=True)
    assert ran.returncode == 0 and "forked in the middle of a write" in ran.stderr
    with open_store(db) as store:
        assert store.count() == 1


def test_the_local_exporter_waits_for_a_busy_file_in_the_background(store, db):
    sink = LocalSink(db)
    with store.transaction():
        sink.accept(refund_task())
        assert not sink.flush(time.monotonic() + 0.1)
    assert sink.flush(time.monotonic() + 60) and store.count() == 1
    sink.close(time.monotonic() + 60)


@pytest.mark.parametrize("command", ["traces", "show", "import_", "token", "retention", "erase", "audit"])
def test_commands_do_not_load_the_server(command):
    check = f"import sys, spanloom.cli.{command}; sys.exit('starlette' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
