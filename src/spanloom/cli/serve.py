"""`spanloom serve`: the OTLP receiver and the pages, on one port."""

import argparse
import socket
from pathlib import Path

import uvicorn

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.access import tokens
from spanloom.workbench.access.door import is_loopback
from spanloom.workbench.server import build_app
from spanloom.workbench.store.scope import open_store


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_db(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs tokens")
    parser.add_argument("--port", type=options.whole_number, default=4319, help="default 4319; 0 picks a free one")


def run(args: argparse.Namespace) -> None:
    serve(options.db_path(args), args.host, args.port)


def serve(path: Path, host: str, port: int) -> None:
    with open_store(path, create=True) as store:
        locked = tokens.exist(store)
        if not locked and not is_loopback(host):
            raise UserError(f"without tokens, anyone who reaches {host} could read traces; run `spanloom token create`")
        app = build_app(path, locked=locked)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen on {host} port {port} ({error}); choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    options.note(f"Spanloom workbench at {url}, storing in {path}" + ("; a token is needed" if locked else ""))
    options.note(f"Send traces with OTEL_EXPORTER_OTLP_ENDPOINT={url}")
    config = uvicorn.Config(
        app, log_level="warning", lifespan="on", ws="none", server_header=False, timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([listener])
