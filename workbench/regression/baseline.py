"""The runs of a release that was good enough, in a JSON file to keep in git."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spanloom.core.errors import UserError
from spanloom.workbench.regression.comparison import Runs
from spanloom.workbench.regression.running import CaseRun, telling

_FORMAT = 2


def save(path: Path, replay: str, cases: Runs) -> None:
    runs = {key: [_fields(run, run is telling(runs)) for run in runs] for key, runs in cases.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": _FORMAT, "replay": replay, "cases": runs}, indent=1) + "\n", "utf-8")


def _fields(run: CaseRun, with_content: bool) -> dict[str, Any]:
    return {name: value for name, value in asdict(run).items() if with_content or name not in ("answer", "calls")}


def read(path: Path, replay: str) -> Runs:
    if not path.exists():
        raise UserError(f"there is no baseline at {path}; make one with --save-baseline {path}")
    try:
        saved = json.loads(path.read_text("utf-8-sig"))
        cases = {key: [CaseRun(**run) for run in runs] for key, runs in saved["cases"].items()}
        if saved["format"] not in (1, _FORMAT) or not all(_is_sound(run) for runs in cases.values() for run in runs):
            raise ValueError("another format")
        made_with = saved["replay"]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is not a baseline that --save-baseline wrote") from None
    if made_with != replay:
        raise UserError(f"{path} was made with --replay {made_with}, so its figures do not compare with {replay}")
    return cases


def _is_sound(run: CaseRun) -> bool:
    numbers = (*run.measures.values(), *run.scores.values())
    return all(map(math.isfinite, numbers)) and all(
        isinstance(it, str) for it in (*run.problems, *run.breaches, *(run.calls or ()), run.answer or "")
    )
