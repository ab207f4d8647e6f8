"""The addresses and background jobs of evaluation and review."""

from spanloom.workbench.access.routes import Job, Route

ROUTES: list[Route] = []
JOBS: list[Job] = []
