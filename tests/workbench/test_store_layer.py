"""The store is one layer: it alone has SQL, it confines queries to a tenant, and released formats never change."""

import ast
import re
from hashlib import sha256
from pathlib import Path

import pytest

from spanloom.workbench import server
from spanloom.workbench.store import migration, pieces
from spanloom.workbench.store.core import NotFound
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import cases
from spanloom.workbench.store.tables import TABLES
from support.stores import rows_of
from support.workbench import refund_task

WORKBENCH = Path(server.__file__).parent
SQL = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \w+ SET|WHERE|ORDER BY|GROUP BY|JOIN|PRAGMA)\b")
INNER = {"connection", "select", "records", "summaries", "where", "put"}


def trespasses(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(str(text)) if SQL.search(text):
                yield text
            case ast.Attribute(ast.Name("store" | "ledger") | ast.Attribute(attr="store"), name) if name in INNER:
                yield name
            case ast.alias(name) | ast.ImportFrom(str(name)) if name.startswith(("sqlite3", "psycopg")):
                yield name


def test_no_sql_stands_outside_the_store():
    assert len([*trespasses('import sqlite3; call.store.select(f"SELECT {x}")')]) == 3
    files = [*WORKBENCH.rglob("*.py"), *WORKBENCH.rglob("*.sql"), *(WORKBENCH.parent / "cli").glob("*.py")]
    outside = [file for file in files if WORKBENCH / "store" not in file.parents]
    assert {file.suffix for file in outside} == {".py"}
    assert [(file.name, found) for file in outside for found in trespasses(file.read_text("utf-8"))] == []


def test_a_query_sees_one_tenant_however_it_names_a_table(store, db):
    store.add(refund_task(say="zebra"), "acme")
    (task,) = store.find()
    cases.save(store, "orders", task.id, "{}", None)
    before = rows_of(store, "acme")
    queries = [f"SELECT 1 FROM {name}" for name, rows in before.items() if rows]
    queries += ["select 1 from state, TASKS", 'SELECT 1 FROM state WHERE EXISTS (SELECT 1 FROM\n"calls" AS c)']
    with open_store(db, "glo'bex") as other, open_store(db, "acme") as own:
        assert [sql for sql in queries if other.select(sql) or not own.select(sql)] == []
        with pytest.raises(NotFound):
            other.task(task.id)
        with pytest.raises(NotFound):
            cases.save(other, "orders", task.id, "[]", None)
        assert not cases.remove(other, "orders", task.owner, task.id)
        other.add(refund_task(), owner="acme")
    assert rows_of(store, "acme") == before


def test_every_table_is_listed_with_its_owner_and_what_it_goes_with(store):
    schema = (WORKBENCH / "store/schema/2.sql").read_text("utf-8")
    assert sorted(re.findall(r"CREATE TABLE (\w+)", schema)) == sorted(TABLES)
    for name, table in TABLES.items():
        columns = store.connection.run(f"SELECT * FROM {name} LIMIT 0", {}).names
        assert ("owner" in columns) == table.owned, name
        assert ("task" in columns and name != "spans") == (table.goes_with in ("spans", "task")), name
        assert {*table.key, table.content} - {None} <= set(columns), name


def test_format_2_is_frozen():
    """To change any of this, add a format, with its step in migration.py."""
    files = sorted((WORKBENCH / "store/schema").glob("2*.sql"))
    statements = " ".join(re.sub("--.*", "", "".join(file.read_text("utf-8") for file in files)).split())
    assert sha256(statements.encode() + pieces._PRIMER).hexdigest()[:16] == "cec2ee5e492bcbed"


def test_a_newer_format_is_refused_even_by_a_server_that_is_running(client, store, cli):
    assert client.get("/tasks").status_code == 200
    with store.connection.migrating():
        store.connection.execute("UPDATE state SET format = format + 1")
    assert f"has format {migration.FORMAT + 1}, and this Spanloom reads up to {migration.FORMAT}" in cli("traces").err
    assert client.get("/tasks").status_code == 503
