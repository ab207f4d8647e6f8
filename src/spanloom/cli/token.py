"""`spanloom token`: creates, lists and revokes the workbench's access tokens."""

import argparse
import os

from spanloom.cli import options
from spanloom.core.errors import UserError
from spanloom.workbench.access import tokens
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries import access
from spanloom.workbench.store.times import format_time


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_db(parser)
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token, once")
    create.add_argument("--role", choices=tokens.ROLES, required=True)
    create.add_argument(
        "--tenant", default=DEFAULT_TENANT, help="default: the one that holds what came without a token"
    )
    create.add_argument("--name", help="whose it is; the audit log and reviews show it")
    create.add_argument("--from-env", metavar="VARIABLE", help="take the secret from there; it is safe to repeat")
    unlock = actions.add_parser("unlock", help="serve without tokens again, once all are revoked")
    revoke = actions.add_parser("revoke", help="end a token and its browser sessions now")
    revoke.add_argument("name")
    for action in (create, revoke, unlock, listing := actions.add_parser("list", help="list names, roles and tenants")):
        options.add_db(action)
    options.add_json(create)
    options.add_json(listing)


def run(args: argparse.Namespace) -> None:
    with options.store(args, create=args.action == "create") as store:
        if args.action == "create" and args.from_env:
            if not (args.name and (secret := os.environ.get(args.from_env))):
                raise UserError("--from-env needs --name, and the name of a variable that is set")
            tokens.create(store, args.role, args.tenant, args.name, secret)
            options.note(f"That secret is now {args.name}, for the tenant {args.tenant}.")
        elif args.action == "create":
            name, secret = tokens.create(store, args.role, args.tenant, args.name)
            if args.json:
                options.print_json({"name": name, "role": args.role, "tenant": args.tenant, "token": secret})
            else:
                print(secret)
                options.note(f"That is {name}, for the tenant {args.tenant}. It cannot be shown again.")
        elif args.action == "revoke":
            tokens.revoke(store, args.name)
            print(f"Revoked {args.name}.")
        elif args.action == "unlock":
            tokens.unlock(store)
            print("Unlocked. From its next start, a server needs no token, and listens only on a loopback address.")
        else:
            columns = ("name", "role", "tenant", "created")
            rows = [dict(zip(columns, (*row[:3], format_time(row[3])), strict=True)) for row in access.tokens(store)]
            options.print_rows(args, rows, columns)
