"""The addresses and background jobs of evaluation and review."""

from pathlib import Path

from starlette.responses import JSONResponse, Response

from spanloom.workbench.access.routes import Job, Route, WebRequest
from spanloom.workbench.analysis import risk
from spanloom.workbench.evaluation import conversation_judge, feedback, online
from spanloom.workbench.review import dataset_pages, pages


def _post_feedback(call: WebRequest) -> Response:
    feedback.post(call.store, call.json)
    return JSONResponse({}, 202)  # the same whether or not the trace is here: this role may not read


def _script(_: WebRequest) -> Response:
    return Response((Path(__file__).parent / "review.js").read_bytes(), media_type="text/javascript")


ROUTES = [
    Route("POST", "/api/feedback", "ingest", _post_feedback),
    Route("GET", "/review", "read", pages.show_queue),
    Route("GET", "/review/{ref}", "read", pages.show_task),
    Route("POST", "/review/{ref}", "review", pages.save_review),
    Route("POST", "/review/{ref}/draft", "review", pages.save_draft),
    Route("POST", "/tasks/{ref}/session", "review", pages.label_conversation),
    Route("GET", "/datasets", "read", dataset_pages.show_datasets),
    Route("GET", "/datasets/{name}", "read", dataset_pages.export_dataset),
    Route("GET", "/datasets/{name}/cases", "read", dataset_pages.show_cases),
    Route("POST", "/datasets/{name}/cases", "review", dataset_pages.change_case),
    Route("GET", "/datasets/{name}/runs", "read", dataset_pages.show_runs),
    Route("GET", "/static/review.js", "public", _script),
]
RISK_JOB = Job("risk", risk.refresh, every=3)
JOBS = [RISK_JOB, Job("evaluate", online.evaluate_new, every=2), Job("judge", online.judge_new, every=2)]
JOBS.append(Job("judge conversations", conversation_judge.judge_quiet, every=60))
