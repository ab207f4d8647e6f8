"""A task's rows of `errors`: its failed calls, by what they say."""

from hashlib import sha256
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.core.keys import keyed_hash
from spanloom.processors.error_patterns import CALLS, party_of, pattern_of
from spanloom.semconv import attributes as A
from spanloom.workbench.store.model import Task


def of(task: Task) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for call in task.spans:
        if call.status != "failed" or call.type not in CALLS or not call.counts:
            continue
        row: dict[str, Any] = {
            "kind": CALLS[call.type],
            "name": call.callee,
            "error_type": call.text(A.ERROR_TYPE),
            "code": call.text(A.ERROR_CODE) or call.text(A.HTTP_STATUS),
            "party": party_of(call.attributes, call.error_message),
        }
        pattern = pattern_of(call.error_message)
        # The sender's hash comes first: it is the same in the traces that have content and in those that have none.
        said = call.text(A.ERROR_FINGERPRINT) or (pattern and keyed_hash(pattern))
        key = sha256(dumps([*row.values(), said])).hexdigest()[:16]
        first = {"fingerprint": key, "calls": 0, "span": call.id, "start_ns": task.summary.start_ns, "pattern": None}
        row = rows.setdefault(key, row | first)
        row["calls"] += 1
        row["pattern"] = row["pattern"] or pattern or None
    return list(rows.values())
