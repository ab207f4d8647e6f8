"""What a real PostgreSQL adds: several servers, copying, outages and errors. TEST_POSTGRES=1 runs the rest on it."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from spanloom.cli import doctor, main
from spanloom.settings import Settings
from spanloom.workbench.access import tokens
from spanloom.workbench.access.erasure import erase
from spanloom.workbench.example import generate
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.search import Filter
from support.launch import launch
from support.postgres import PASSWORD
from support.provider import chat
from support.scoring import answered_task
from support.stores import rows_of
from support.workbench import NOW_NS, bearer, refund_task, send, server_process, serving, span, wait_until

pytestmark = pytest.mark.end_to_end

DAY = 86400


@pytest.fixture
def db(postgres):
    return postgres.new_database()


def test_servers_that_start_together_share_traces_and_sign_ins(db, cli):
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        servers = list(pool.map(lambda _: stack.enter_context(serving(db)), range(3)))
        secret = cli("token", "create", "--role", "admin").out.strip()
        tasks = [refund_task(say="the same words in every task") for _ in range(12)]

        def deliver(number):  # each server gets a span of each task, and all of them its root
            return [send(servers[number], [task[number + 1], task[0]], secret).status_code for task in tasks]

        assert list(pool.map(deliver, range(3))) == [[200] * 12] * 3
        assert [(task["spans"], task["tokens"]) for task in cli("traces", "--json").json] == [(4, 330)] * 12

        signed_in = servers[0].post("/sign-in", data={"token": secret})
        cookie = {"cookie": signed_in.headers["set-cookie"].partition(";")[0]}
        assert [server.get("/tasks", headers=cookie).status_code for server in servers] == [200] * 3
        servers[1].post("/sign-out", headers=cookie)
        assert [server.get("/tasks", headers=cookie).status_code for server in servers] == [401] * 3


def test_evaluation_the_judge_and_retention_each_happen_once(db, store, cli, provider):
    store.add([record for _ in range(6) for record in answered_task()] + refund_task(start=-10 * DAY))
    cli("retention", "--metadata", "7d")
    provider.queue(*[chat('{"claims": [], "helpfulness": {"grade": 4, "reason": "Clear"}, "tools": []}')] * 12)
    judge = {"URL": f"{provider.url}/v1", "MODEL": "gpt-4o-mini", "RATE": "1"}
    env = os.environ | {f"SPANLOOM_JUDGE_{name}": value for name, value in judge.items()}
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: stack.enter_context(server_process(db, env)), range(2)))
        wait_until(lambda: store.count() == 6 and len(store.select("SELECT 1 FROM evaluated")) == 12)
    assert len(provider.requests) == 6
    for task in store.find():
        names = [span.name for span in store.task(task.id).evaluations]
        assert len(names) == len(set(names)) > 1
    assert [entry["subject"] for entry in cli("audit", "--json").json if "deleted" in entry["subject"]] == [
        "deleted 1 task"
    ]


def test_a_job_passes_to_another_server_when_its_own_goes(db, store):
    with open_store(db) as first, first.claim("judge") as is_firsts:
        with store.claim("judge") as is_seconds, store.claim("retention") as another:
            assert (is_firsts, is_seconds, another) == (True, False, True)
        first.connection.close()

        def claimed():
            with store.claim("judge") as is_ours:
                return is_ours

        wait_until(claimed)


def test_erasure_takes_nothing_from_a_task_that_arrives_meanwhile(db, store):
    def write():
        with open_store(db) as other:
            for number in range(30):
                other.add(refund_task(say=f"A message that two people both sent, {number}", user_id="stays"))

    (writer := threading.Thread(target=write)).start()
    while writer.is_alive():
        said = (f"A message that two people both sent, {number}" for number in range(30))
        store.add([record for say in said for record in refund_task(say=say, user_id="goes")])
        erase(store, "user", "goes")
    texts = {store.task(task.id, content=True).conversation()[0].text for task in store.find()}
    assert len(texts) == store.count(Filter(text="people")) == 30


def test_erasures_at_once_leave_no_word_in_the_index_even_after_one_was_cut_short(db, store, postgres):
    for user in ("zebra", "giraffe", "horse"):
        store.add(refund_task(say=f"{user}s", user_id=user))
    store.connection.execute("CREATE INDEX words_searched_ccnew ON words USING gin (words)")

    def in_the_indexes():
        postgres.administer("CHECKPOINT")
        files = store.select("SELECT pg_relation_filepath(oid) FROM pg_class WHERE relname LIKE 'words_searched%'")
        held = b"".join((postgres.folder / "data" / file).read_bytes() for (file,) in files)
        return [word for word in ("zebras", "giraffes", "horses") if word.encode() in held]

    def erased(user):
        with open_store(db) as own:
            return erase(own, "user", user).tasks

    assert len(in_the_indexes()) == 3
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(erased, ("zebra", "giraffe"))) == [1, 1]
    assert in_the_indexes() == ["horses"] and store.count(Filter(text="horses")) == 1


def test_while_the_database_is_down_intake_says_503_and_then_recovers(db, postgres, client, cli, caplog):
    secret = cli("token", "create", "--role", "admin").out.strip()
    assert send(client, refund_task(), secret).status_code == 200
    postgres.crash()
    try:
        refused = send(client, again := refund_task(), secret)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        statuses = [client.get(path, headers=bearer(secret)).status_code for path in ("/", "/readyz", "/healthz")]
        assert statuses == [503, 503, 200]
    finally:
        postgres.start()
    assert send(client, again, secret).status_code == client.get("/readyz").status_code == 200
    assert [task["tokens"] for task in cli("traces", "--json").json] == [330, 330]
    assert "Connection refused" in caplog.text and PASSWORD not in caplog.text + refused.text


def test_a_batch_whose_connection_is_cut_is_refused_whole(client, store, postgres):
    waiting = "FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor(1) as pool, store.connection.reading():
        store.connection.execute("LOCK TABLE totals IN SHARE MODE")  # the last that a batch writes
        reply = pool.submit(send, client, spans := refund_task())
        wait_until(
            lambda: store.connection.rows("SELECT pg_stat_clear_snapshot()") and store.select(f"SELECT 1 {waiting}")
        )
        store.select(f"SELECT pg_terminate_backend(pid) {waiting}")
        assert reply.result().status_code == 503
    assert not any(rows for table, rows in rows_of(store).items() if table != "state")
    assert send(client, spans).status_code == 200 and store.count() == 1


def test_a_number_too_small_to_square_counts_as_zero(store):
    store.add([span("llm_call", "chat", cost=1e-200)])
    assert [task.cost for task in store.find()] == [0]


def test_a_wrong_address_is_explained_without_its_password(postgres, db, capsys):
    where = f"127.0.0.1:{postgres.port}"
    for address, cause in {
        postgres.url("postgres", password="zebra"): 'password authentication failed for user "team"',
        f"postgresql://team@{where}/postgres?password=zebra": "password authentication failed",
        postgres.url("missing"): 'database "missing" does not exist',
        postgres.url("postgres"): "permission denied for database postgres",
        f"postgresql://team:ze@zebra@{where}/postgres": "percent-encoded",
        f"postgresql://team:zebra/ze@{where}/postgres": "percent-encoded",
        f"postgresql://team:zebra%zz@{where}/postgres": "percent-encoded",
        f"postgresql://team:zebra@{where}/postgres?colour=blue": "cannot be read",
        f"postgresql+psycopg://team:zebra@{where}/postgres": "a file's path, or postgresql://",
        f"host=127.0.0.1 port={postgres.port} password = zebra": "a file's path, or postgresql://",
        f"postgresql:/team:zebra@{where}/postgres": "a file's path, or postgresql://",
        f"team:zebra@{where}/postgres": "a file's path, or postgresql://",
        f"postgresql://team@{where}/postgres&password=zebra": "cannot be read",
    }.items():
        assert main(["serve", "--port", "0", "--db", address]) == 2
        said = "".join(capsys.readouterr())
        assert cause in said and "zebra" not in said and PASSWORD not in said, address
    with pytest.raises(SystemExit):
        main(["traces", db])
    assert main(["traces", "--db", db]) == 2
    said = "".join(capsys.readouterr())
    assert "unrecognized arguments" in said and "there is no store at postgresql://team@" in said
    assert PASSWORD not in said


def test_without_the_driver_the_extra_is_named(db):
    script = "import sys; sys.modules['psycopg'] = None; from spanloom.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "traces", "--db", db], capture_output=True, text=True)
    assert "install the postgres extra" in done.stderr and PASSWORD not in done.stderr


def test_the_local_exporter_and_doctor_take_the_address_from_the_environment(db, tmp_path, cli):
    env = {"OTEL_TRACES_EXPORTER": "local", "SPANLOOM_DB": db}
    launch(tmp_path, "import spanloom\nspanloom.agent(lambda: None)()", env=env)
    assert len(cli("traces", "--json").json) == 1 and [file.name for file in tmp_path.iterdir()] == ["app.py"]
    for address, verdict in ((db, "writes to postgresql://team@"), (db + "x", "does not exist")):
        given = Settings(db=address)
        said = repr((doctor._local(given), given))
        assert verdict in said and PASSWORD not in said


@pytest.fixture
def file(tmp_path):
    with open_store(path := tmp_path / "week.db", create=True) as store:
        generate(store, 40, NOW_NS)
        store.add(refund_task(say="长颈鹿"), "acme")
        tokens.create(store, "read", "acme")
    return path


def roughly(text):
    """The engines sum in different orders."""
    return json.loads(text, parse_float=lambda number: pytest.approx(float(number)))


def test_a_copy_gives_the_same_answers_and_goes_on_working(file, db, tmp_path, capsys):
    def answer(address, words, parse=json.loads):
        assert main([*words.split(), "--json", "--db", str(address)]) == 0
        return parse(capsys.readouterr().out)

    back = tmp_path / "back.db"
    assert main(["copy", str(file), db]) == main(["copy", db, str(back)]) == 0
    assert "equal the originals" in capsys.readouterr().out
    with open_store(file) as original, open_store(back) as twice_copied:
        assert rows_of(twice_copied) == rows_of(original)
    (found,) = answer(db, "traces --text 长颈鹿")
    questions = ["traces --sort cost", "traces --text refund", f"show {found['ref']}", "token list", "review list"]
    for words in (*questions, "stats", "stats --by model", "stats --by tool", "diagnose", "compare", "explain tokens"):
        assert answer(db, words) == answer(file, words, roughly), words

    assert main(["copy", str(file), db]) == 2 and "is not empty" in capsys.readouterr().err
    with open_store(db) as store:
        before = store.count()
        store.add(refund_task(say="长颈鹿"), "acme")
        assert (store.count(), store.count(Filter(text="长颈鹿"))) == (before + 1, 2)


def test_a_copy_that_differs_is_undone(file, db, store, capsys):
    store.connection.execute("ALTER TABLE tasks ALTER cost TYPE real")
    assert main(["copy", str(file), db]) == 2 and "the table tasks differs" in capsys.readouterr().err
    assert [table for table, rows in rows_of(store).items() if rows] == ["state"]
