"""The review pages in a real browser."""

import json

import pytest

from spanloom.workbench.access import tokens
from support.browser import browser, page  # noqa: F401
from support.scoring import answered_task
from support.workbench import refund_task, span

pytestmark = pytest.mark.end_to_end

MARKUP = '<img src=x onerror="alert(1)"></textarea><script>alert(2)</script>'


def test_a_queue_is_worked_through_by_keyboard(page, store, cli):  # noqa: F811
    store.add([*refund_task(status="failed"), *answered_task(status="failed", start=1)])
    page.goto("/review")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/review/*")
    for key in ("4", "e"):
        page.keyboard.press(key)
    page.keyboard.type("Say 4 days, not a guess")  # these keys are shortcuts outside a field
    for key in ("Escape", "a", "Control+Enter"):
        page.keyboard.press(key)

    page.wait_for_url("**saved=*")
    assert "Without a snapshot, this task cannot join a dataset" in page.inner_text("main")
    for key in ("2", "p", "Control+Enter"):
        page.keyboard.press(key)
    page.get_by_text("Nothing waits for review").wait_for()
    reviews = [row["review"] for row in cli("review", "list", "--reviewed", "--json").json]
    assert [(each["label"], each["failure_mode"]) for each in reviews] == [("fail", "hallucination"), ("pass", None)]

    page.get_by_role("navigation").get_by_text("Datasets").click()
    with page.expect_download() as download:
        page.get_by_text("Download", exact=True).click()
    assert download.value.suggested_filename == "regressions.jsonl"
    assert json.loads(download.value.path().read_text())["expected"] == {"behaviour": "Say 4 days, not a guess"}


def test_a_second_reviewer_loses_nothing_and_text_stays_text(page, store, cli):  # noqa: F811
    records = answered_task(MARKUP, MARKUP, status="failed")
    verdict = {"evaluation_name": MARKUP, "evaluation_explanation": MARKUP, "evaluation_source": "model"}
    store.add([*records, span("evaluation", "evaluation", records[0], evaluation_score=0.1, **verdict)])
    page.goto("/review")
    page.get_by_text("invoke_agent orders").click()
    assert MARKUP in page.inner_text("#scores") and "a model" in page.inner_text("#scores")
    page.get_by_label("pass").check()
    page.get_by_label("Expected behaviour").fill(MARKUP)
    cli("review", "label", store.find()[0].ref, "fail", "--expect", "Theirs")
    page.get_by_text("Save and next").click()

    assert "Not saved" in page.get_by_role("alert").inner_text()
    assert "Theirs" in page.inner_text("#standing")
    assert page.get_by_label("Expected behaviour").input_value() == MARKUP
    assert not page.locator("main img").count()
    page.get_by_text("Save and next").click()
    page.get_by_role("status").wait_for()
    assert cli("review", "list", "--reviewed", "--json").json[0]["review"]["label"] == "pass"


def test_nothing_typed_is_lost(page, store, cli):  # noqa: F811
    store.add(answered_task(status="failed"))
    page.goto(address := f"/review/{store.find()[0].ref}")
    page.get_by_label("fail").check()
    with page.expect_response("**/draft"):
        page.get_by_label("Dataset").fill("typed")
        page.get_by_label("Expected behaviour").fill("Name the day")
    page.goto("/datasets")
    page.goto(address)
    assert page.get_by_label("Expected behaviour").input_value() == "Name the day"

    _, secret = tokens.create(store, "review", "default")  # from now on, the server asks for one
    page.get_by_text("Save and next").click()
    page.get_by_text("your sign-in has ended").wait_for()
    with page.expect_popup() as opened:
        page.get_by_text("Sign in in another tab").click()
    opened.value.locator("input[type=password]").fill(secret)
    opened.value.get_by_role("button", name="Sign in").click()
    opened.value.get_by_role("navigation").first.wait_for()
    page.get_by_text("Save and next").dblclick()
    page.get_by_role("status").wait_for()
    assert json.loads(cli("dataset", "export", "typed").out)["expected"] == {"behaviour": "Name the day"}
