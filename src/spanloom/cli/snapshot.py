"""`spanloom snapshot`: switch content capture on or off for an id, through the policy file."""

import argparse
import json
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from spanloom import settings
from spanloom.core.errors import UserError
from spanloom.core.terminal import printable
from spanloom.policy import Capture, edit
from spanloom.policy.file import load, normal_id
from spanloom.policy.model import CAPTURE_KINDS

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no id, it lists what is being captured."
    ids = parser.add_mutually_exclusive_group()
    for kind in CAPTURE_KINDS:
        ids.add_argument(f"--{kind}", metavar="ID", action="append", help=f"a {kind} id; may be repeated")
    ids.add_argument("--all", action="store_true", help="with --off: every id")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--for", dest="duration", metavar="TIME", help="such as 90s, 30m, 2h or 7d (default: 1h)")
    action.add_argument("--off", action="store_true", help="stop capturing")
    action.add_argument("--list", action="store_true", help="list what is being captured")
    parser.add_argument("--policy", type=Path, metavar="FILE", help="the policy file (default: SPANLOOM_POLICY)")
    parser.add_argument("--json", action="store_true", help="print the entries in force as a JSON array")


def run(args: argparse.Namespace) -> int:
    path = args.policy or settings.current().policy
    if path is None:
        raise UserError("no policy file: pass --policy FILE, or set SPANLOOM_POLICY as it is set for the service")
    path = path.expanduser()
    ids = [(kind, _id(kind, text)) for kind in CAPTURE_KINDS for text in getattr(args, kind) or ()]
    if args.all and not args.off:
        raise UserError("--all goes with --off; to capture everything, set SPANLOOM_SNAPSHOT_RATE=1 on the service")
    if not ids and not args.all and (args.off or args.duration):
        raise UserError("name an id with --trace, --session, --user, --tenant or --workflow")
    if args.off:
        if args.all:
            edit.switch_off(path, None, None)
        for kind, name in ids:
            if not edit.switch_off(path, kind, name):
                print(f"spanloom: no capture was on for {kind} {printable(name)}", file=sys.stderr)
    elif not args.list:
        expires = round(time.time() + _duration(args.duration or "1h"))
        for kind, name in ids:
            edit.switch_on(path, Capture(kind, name, expires))
    _list(path, args.json)
    return 0


def _id(kind: str, text: str) -> str:
    if not text.strip() or not text.strip().isprintable():
        raise UserError(f"--{kind} needs an id of printable characters")
    return normal_id(kind, text.strip())


def _duration(text: str) -> float:
    part = r"(\d+(?:\.\d+)?) *([smhd]) *"
    parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part})+", text.lower()) else []
    seconds: float = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 1 <= seconds <= 366 * _SECONDS["d"]:
        raise UserError(f"--for {text!r} is not a time from 1s to 366d, such as 90s, 30m, 2h or 7d")
    return seconds


def _list(path: Path, as_json: bool) -> None:
    policy = load(path)
    rows: list[dict[str, str | None]] = [
        {"kind": kind, "id": name, "expires": f"{datetime.fromtimestamp(expires, UTC):%Y-%m-%dT%H:%M:%SZ}"}
        for kind, name, expires in policy.capture
        if expires > time.time()
    ]
    rows += [{"kind": "workflow", "id": name, "expires": None} for name in sorted(policy.high_risk_workflows)]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        until = f"until {row['expires']}" if row["expires"] else "always: the policy marks it high-risk"
        print(f"capturing {row['kind']} {printable(row['id'])} {until}")
    if not rows:
        print(f"{printable(path)} switches capture on for nothing")
