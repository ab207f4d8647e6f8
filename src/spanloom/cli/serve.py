"""`spanloom serve`: the OTLP receiver and the pages, on one port."""

import argparse
import gc
import os
import signal
import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from spanloom.backends.destination import checked_url, split_url, variable
from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.access.authentication import is_loopback
from spanloom.workbench.alerts.webhook import Webhook
from spanloom.workbench.review.routes import RISK_JOB
from spanloom.workbench.server import JOBS, build_app
from spanloom.workbench.store.database import Address, open_store
from spanloom.workbench.store.queries import access

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # most batches are freed before one, which saves a twentieth of intake's time


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_db(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs tokens")
    parser.add_argument("--port", type=options.whole_number, default=4319, help="default 4319; 0 picks a free one")
    parser.add_argument("--example", action="store_true", help="show a generated week, kept apart from your traces")
    meaning = "post new anomalies and error groups here, as Slack takes them (default: $SPANLOOM_WEBHOOK_URL)"
    parser.add_argument("--webhook", metavar="URL", help=meaning)
    meaning = "where the links in those posts lead (default: $SPANLOOM_PUBLIC_URL, or the address served)"
    parser.add_argument("--public-url", metavar="URL", help=meaning)


def run(args: argparse.Namespace) -> None:
    if not args.example:
        urls = _url(args.webhook, "--webhook", "WEBHOOK"), _url(args.public_url, "--public-url", "PUBLIC")
        serve(options.address(args), args.host, args.port, False, *urls)
    elif args.webhook:
        raise UserError("--example posts nothing, since its traffic is made up; leave out --webhook")
    elif hasattr(args, "db") or not is_loopback(args.host):
        raise UserError("--example has a temporary store of its own, on a loopback address; leave out --db and --host")
    else:
        serve_example(args.host, args.port)


def _url(given: str | None, option: str, kind: str) -> str:
    url = (given or "").strip() or variable(option := f"SPANLOOM_{kind}_URL")
    return url and checked_url(url, option)


def serve_example(host: str, port: int) -> None:
    from spanloom.workbench.example import generate

    os.environ.pop("SPANLOOM_EVALUATION_EXPORTER", None)  # labels on made-up tasks must not reach a real backend
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the folder is removed then too
    with TemporaryDirectory(prefix="spanloom-example-") as folder:
        with open_store(path := Path(folder) / "example.db", create=True) as store:
            generate(store)
        serve(path, host, port, generated=True)


def serve(address: Address, host: str, port: int, generated: bool = False, webhook: str = "", public: str = "") -> None:
    with open_store(address, create=True, progress=options.note) as store:
        locked, has_tokens = access.is_locked(store), bool(access.tokens(store))
        if not locked and not is_loopback(host):
            raise UserError(f"without tokens, anyone who reaches {host} could read traces; run `spanloom token create`")
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen on {host} port {port} ({error}); choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    public = public or (url.replace(host, socket.gethostname(), 1) if host == "0.0.0.0" else url)
    jobs = [RISK_JOB] if generated else [*JOBS, *(Webhook(webhook, public).jobs if webhook else ())]
    app = build_app(address, jobs, locked, generated)
    options.note(f"Spanloom workbench at {url}, storing in {store.name}" + ("; a token is needed" if locked else ""))
    if locked and not has_tokens:
        options.note("Every token has been revoked. Run `spanloom token create`, or `spanloom token unlock`.")
    if generated:
        options.note("This is a week of generated traffic. It is deleted when the server stops.")
    else:
        options.note(f"Send traces with OTEL_EXPORTER_OTLP_ENDPOINT={url}")
    if webhook:
        options.note(f"New anomalies and errors go to {split_url(webhook).hostname}, with links to {public}")
    config = uvicorn.Config(
        app, log_level="warning", lifespan="on", ws="none", server_header=False, timeout_graceful_shutdown=5
    )
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    uvicorn.Server(config).run([listener])
