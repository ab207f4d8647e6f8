"""However a process under the launcher ends, its spans arrive exactly once and its exit status is its own."""

import base64
import json
import signal
import socket
import time
from urllib.request import urlopen

import pytest

from support.provider import chat
from support.receiver import HANG

pytestmark = pytest.mark.end_to_end

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])
ONLY_AT_EXIT = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}


def names(receiver):
    return sorted(each.name for each in receiver.spans)


def finish(process, status=0, quiet=True):
    out, err = process.communicate(timeout=90)
    assert process.returncode == status, err
    assert not (quiet and err), err
    return out if quiet else err


@both_protocols
def test_forked_children(serve, spawn, protocol):
    receiver = serve(protocol)
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        work("sent")
        deliver()
        work("queued")
        for number, leave in enumerate([os._exit, sys.exit, lambda _: os.kill(os.getpid(), signal.SIGTERM)]):
            if not (child := os.fork()):
                work(number)
                leave(7)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        work("after")
    """
    assert finish(spawn(script, receiver.env)).split() == ["7", "7", "-15"]
    assert names(receiver) == ["0", "1", "2", "after", "queued", "sent"]


@both_protocols
def test_a_fork_while_a_request_is_in_flight(serve, spawn, protocol):
    receiver = serve(protocol)
    receiver.script(HANG)
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        work("parent")
        trace.get_tracer_provider().force_flush(100)
        input()
        if not (child := os.fork()):
            work("child")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    process = spawn(script, receiver.env)
    while not receiver.requests and process.poll() is None:
        time.sleep(0.01)
    process.stdin.write("\n")
    assert "Traceback" not in finish(process, quiet=False)
    assert names(receiver).count("child") == 1


def test_forks_amid_grpc_exports(serve, spawn):
    receiver = serve("grpc")
    script = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def busy():
            for number in range(100):
                work(number)
                deliver()
        threading.Thread(target=busy).start()
        for number in range(100, 130):
            if not (child := os.fork()):
                work(number)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    assert "spanloom" not in finish(spawn(script, receiver.env), quiet=False)
    assert names(receiver) == sorted(map(str, range(130)))


@pytest.mark.parametrize(("method", "protocol"), [("fork", "grpc"), ("spawn", "http"), ("forkserver", "http")])
def test_worker_pools(serve, spawn, method, protocol):
    receiver = serve(protocol)
    script = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            work(0)
            with context.Pool(2) as pool:  # leaving it terminates the workers
                pool.map(work, range(1, 5))
            with ProcessPoolExecutor(1, context) as pool:
                list(pool.map(work, range(5, 9)))
    """
    finish(spawn(script, receiver.env))
    assert names(receiver) == list("012345678")


def test_a_child_that_is_terminated_at_once_dies(serve, spawn):
    script = """
        import multiprocessing
        for _ in range(20):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -15
    """
    finish(spawn(script, serve().env))


@pytest.mark.parametrize(("method", "timeout"), [("fork", None), ("spawn", 30)])
def test_a_child_that_slept_through_its_sigterm_dies(serve, spawn, method, timeout):
    """As when the signal lands just before a blocking call: Python notes it, but nothing wakes the main thread."""
    receiver = serve()
    script = f"""
        import multiprocessing, threading
        def sleep_through(ready):
            work("child")
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            threading.Timer(0.2, ready.set).start()
            time.sleep(600)
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            child = context.Process(target=sleep_through, args=(ready := context.Event(),))
            child.start()
            ready.wait()
            child.terminate()
            child.join({timeout})
            print(child.exitcode)
            child.kill()
    """
    assert finish(spawn(script, receiver.env | {"PYTHONWARNINGS": "ignore"})).split() == ["-15"]
    assert names(receiver) == ["child"]


def test_joining_a_child_that_outlives_its_sigterm_times_out(serve, spawn):
    script = """
        import multiprocessing
        def stay(ready):
            signal.signal(signal.SIGTERM, lambda *_: print("once", flush=True))
            ready.set()
            while True:
                time.sleep(0.01)
        context = multiprocessing.get_context("fork")
        child = context.Process(target=stay, args=(ready := context.Event(),))
        child.start()
        ready.wait()
        child.terminate()
        child.join(timeout=1)
        print(child.exitcode, flush=True)
        child.kill()
    """
    said = finish(spawn(script, serve().env | {"PYTHONWARNINGS": "ignore"}))
    assert sorted(said.split()) == ["None", "once"]


HANDLERS = {
    "none": ("", -15),
    "exits": ("signal.signal(15, lambda *_: sys.exit(3))", 3),
    "exits at once": ("signal.signal(15, lambda *_: os._exit(4))", 4),
    "raises it again": (
        "signal.signal(15, lambda *_: (signal.signal(15, signal.SIG_DFL), signal.raise_signal(15)))",
        -15,
    ),
    "was removed": (
        "assert signal.signal(15, signal.SIG_IGN) is signal.SIG_DFL; signal.signal(15, signal.SIG_DFL)",
        -15,
    ),
}


@pytest.mark.parametrize("handler", HANDLERS)
def test_sigterm(serve, spawn, handler):
    receiver = serve()
    code, status = HANDLERS[handler]
    script = f"""
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        {code}
        work("last")
        print("ready", flush=True)
        while True:  # Python runs no handler for a signal that comes just as a blocking call begins, until that ends
            time.sleep(0.1)
    """
    process = spawn(script, receiver.env)
    process.stdout.readline()
    process.terminate()
    finish(process, status)
    assert names(receiver) == ["last"]


@pytest.mark.parametrize(
    ("leave", "handler", "statuses"),
    [
        ("os._exit(7)", "none", [7]),
        ("os._exit(7)", "exits", [7]),
        ("os._exit(7)", "exits at once", [7]),
        ("sys.exit(7)", "none", [-15]),
        ("sys.exit(7)", "exits", [7]),
        ("sys.exit(7)", "exits at once", [4]),
        ("threading.Thread(target=os._exit, args=[7]).start(); time.sleep(600)", "exits at once", [4, 7]),
    ],
)
def test_sigterm_during_the_last_flush(serve, spawn, leave, handler, statuses):
    receiver = serve()
    script = f"""
        import threading
        {HANDLERS[handler][0]}
        from spanloom.backends.sinks import OtlpSink
        def signal_first(sink, records, accept=OtlpSink.accept):
            signal.pthread_kill(threading.main_thread().ident, 15)
            accept(sink, records)
        OtlpSink.accept = signal_first
        work("last")
        {leave}
    """
    process = spawn(script, receiver.env | ONLY_AT_EXIT)
    assert process.communicate(timeout=90)[1] == ""
    assert process.returncode in statuses
    assert names(receiver) == ["last"]


CELERY = """
    from pathlib import Path
    import celery
    from spanloom.backends.sinks import OtlpSink
    app = celery.Celery(broker="filesystem://")
    app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue"}

    def await_signal(sink, records, accept=OtlpSink.accept):
        Path(f"{os.getpid()}.flushing").touch()
        while not Path(f"{os.getpid()}.signalled").exists():
            time.sleep(0.01)
        accept(sink, records)

    @app.task(name="job")
    def job(number):
        work(number)
        Path(f"{os.getpid()}.worked").touch()
        OtlpSink.accept = await_signal

    def late(pid, number, kill=os.kill):
        while Path(f"{pid}.worked").exists() and not Path(f"{pid}.flushing").exists():
            time.sleep(0.01)
        kill(pid, number)
        Path(f"{pid}.signalled").touch()

    @celery.signals.worker_ready.connect
    def begin(**_):
        os.kill = late
        for number in range(4):
            job.delay(number)
"""


def test_celery_s_children_deliver_as_they_are_replaced(serve, spawn, tmp_path):
    """The pool terminates each child that has done its tasks. Here it is late, and meets the child's last flush."""
    receiver = serve()
    (tmp_path / "queue").mkdir()
    command = "celery -A app worker --concurrency 2 --max-tasks-per-child 1 --without-mingle --without-gossip"
    process = spawn(CELERY, receiver.env | ONLY_AT_EXIT, command.split())
    receiver.wait_for(4, timeout=60)
    process.terminate()
    finish(process, quiet=False)
    assert names(receiver) == list("0123")


WEB = """
    def wsgi(environ, start_response):
        work("request")
        start_response("200 OK", [])
        return [b"%d" % os.getpid()]
    async def asgi(scope, receive, send):
        work("request")
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
    work("preloaded")
    deliver()
"""
GUNICORN = "gunicorn app:wsgi --preload --workers 2 --log-level error --no-control-socket --bind fd://{}"


@pytest.mark.parametrize(
    ("command", "protocol", "status"),
    [
        (GUNICORN, "grpc", 0),
        (GUNICORN + " --worker-class gevent", "grpc", 0),
        ("uvicorn app:asgi --lifespan off --log-level error --fd {}", "http", -signal.SIGTERM),
    ],
    ids=["gunicorn", "gunicorn-gevent", "uvicorn"],
)
def test_web_servers(serve, spawn, command, protocol, status):
    receiver = serve(protocol)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = spawn(WEB, receiver.env, command.format(listener.fileno()).split(), pass_fds=[listener.fileno()])
        workers = []  # gunicorn misses a SIGTERM that reaches a worker while it boots, so wait for each
        while len(workers) < 6 or len(set(workers)) < (2 if "--workers" in command else 1):
            with urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=30) as reply:
                workers.append(reply.read())
    process.terminate()
    finish(process, status)
    assert names(receiver) == ["preloaded"] + ["request"] * len(workers)


@both_protocols
def test_flush_under_gevent(serve, spawn, protocol):
    receiver = serve(protocol)
    script = """
        from gevent import monkey
        monkey.patch_all()
        import gevent
        gevent.joinall([gevent.spawn(lambda n=n: (work(n), deliver())) for n in range(3)], raise_error=True)
        work(3)
        os.kill(os.getpid(), signal.SIGTERM)
        gevent.sleep(600)
    """
    finish(spawn(script, receiver.env), -15)
    assert names(receiver) == list("0123")


def test_the_application_s_https_survives_gevent_s_late_patching(serve, spawn):
    script = """
        from gevent import monkey
        monkey.patch_all()
        import urllib3
        urllib3.util.create_urllib3_context()
        work("a")
    """
    receiver = serve()
    finish(spawn(script, receiver.env))
    assert names(receiver) == ["a"]


def test_a_serverless_handler_delivers_before_it_returns(serve, spawn):
    receiver = serve()
    process = spawn("work('call'); os.kill(os.getpid(), 9)", receiver.env | {"AWS_LAMBDA_FUNCTION_NAME": "f"})
    finish(process, -9)
    assert names(receiver) == ["call"]


@both_protocols
@pytest.mark.parametrize("trouble", [{"listening": False}, {"status": HANG}], ids=["down", "hanging"])
def test_a_dead_backend_costs_one_warning(serve, spawn, protocol, trouble):
    # An exit that waited for the request would outlast the test.
    variables = serve(protocol, **trouble).env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    (warning,) = finish(spawn("work('a'); sys.exit(5)", variables), 5, quiet=False).splitlines()
    assert warning.startswith("spanloom: otlp at ")


def test_a_burst_and_a_huge_image_lose_no_call(serve, spawn):
    receiver = serve("grpc")
    script = """
        import base64, httpx2, openai
        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=os.environ["REPLY"]))
        client = openai.OpenAI(api_key="k", http_client=httpx2.Client(transport=transport))
        url = "data:image/png;base64," + base64.b64encode(bytes(8_000_000)).decode()
        for number in range(5000):
            content = [{"type": "image_url", "image_url": {"url": url}}] if number == 2500 else "hello"
            body = {"model": "m", "messages": [{"role": "user", "content": content}]}
            client.post("/chat/completions", body=body, cast_to=openai.types.chat.ChatCompletion)
    """
    finish(spawn(script, receiver.env | {"SPANLOOM_SNAPSHOT_RATE": "1", "REPLY": json.dumps(chat("Hi \ud83d"))}))
    calls = [each for each in receiver.spans if each.name == "chat m"]
    assert len(calls) == len({each.span_id for each in calls}) == 5000
    assert base64.b64encode(bytes(3000)) not in receiver.raw
