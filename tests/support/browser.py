"""A real Chromium for page tests. Import both fixtures: `from support.browser import browser, page`."""

import shutil

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """Closed after each module, since Playwright's event loop would get in the way of other tests' own."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, client):
    """A tab on the test's own server. A script error, a dialog, a breach of the CSP or a request elsewhere fails it."""
    home, problems = str(client.base_url).rstrip("/"), []

    def refuse(route):
        problems.append(f"a request to {route.request.url}")
        route.abort()

    context = browser.new_context(base_url=home, viewport={"width": 1360, "height": 900})
    context.route(lambda address: not address.startswith(home + "/"), refuse)
    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield page
    context.close()
    assert not problems
