"""The addresses of the pages."""

from spanloom.workbench.access.routes import Route

ROUTES: list[Route] = []
