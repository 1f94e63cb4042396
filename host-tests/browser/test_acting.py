"""Replaying, retrying, cancelling and erasing, and managing endpoints."""

from collections.abc import Callable
from typing import Any

from playwright.sync_api import expect

from console import Console
from installation import Site, unique, wait_for


def test_a_message_is_replayed_run_again_and_erased(site: Site, console: Console) -> None:
    subject = unique()
    message = site.receive("now.a", subject, fails=True)
    site.application.broken.remove(subject)
    console.open_message(message)
    console.press("Replay…")
    assert site.show(message)["state"] == "failed"
    console.press("Replay 1 message")
    console.says("Replayed 1 message")
    console.keep_updating()
    console.says("Attempt 2 succeeded")
    # A sign-in link acts as the user who made it, who also added the tokens.
    console.says(f"Replay by {site.run('audit', '--object', 'token:admin')[-1]['actor']}")

    console.press("Replay…")
    console.says("already succeeded runs again")
    console.press("Replay 1 message")
    console.keep_updating()
    console.says("Attempt 3 succeeded")

    console.press("Erase…")
    console.says("cannot be undone")
    console.press("Erase 1 message")
    console.says("The payload has been erased")
    assert subject not in console.page.content()


def test_one_delivery_is_replayed_alone(site: Site, console: Console) -> None:
    subject = unique()
    message = site.receive("both.a", subject, fails=True)
    site.reaches(message, "failed")
    console.open_message(message)
    console.press("Replay…", console.page.locator("article", has_text="audit"))
    console.press("Replay 1 message")
    console.keep_updating()
    console.says("Attempt 2")
    attempts = {one["target"]: len(one["attempts"]) for one in site.show(message)["deliveries"]}
    assert attempts == {"app": 1, "audit": 2}


def test_a_handlers_list_and_actions_go_by_its_own_delivery(site: Site, console: Console) -> None:
    subject = unique()
    site.application.broken.add("/audit")
    message = site.receive("both.a", subject)
    site.reaches(message, "failed")
    site.application.broken.remove("/audit")
    waiting = site.receive("later.a", subject, fails=True)
    for handler, state, expected in [
        ("app", "failed", []),
        ("app", "processed", [message]),
        ("audit", "failed", [message]),
    ]:
        console.open(f"messages?subject={subject}&handler={handler}&state={state}")
        console.lists(*expected)
    for action, handler in [("erase", "app"), ("cancel", "patient")]:
        console.open(f"actions/{action}?subject={subject}&handler={handler}&state=failed")
        console.says(f"Nothing to {action}")
    assert site.show(waiting)["state"] == "pending"


def test_a_selection_is_retried_or_cancelled(site: Site, console: Console) -> None:
    subject = unique()
    first, second, third = (site.receive("later.a", subject, fails=True) for _ in range(3))
    site.application.broken.remove(subject)
    console.open(f"messages?subject={subject}")
    console.page.get_by_label(f"Select message {first['id']}").check()
    console.press("Retry now…")
    console.press("Retry 1 message now")
    site.reaches(first, "processed")

    console.page.get_by_label("Select this page").check()
    console.page.get_by_label(f"Select message {third['id']}").uncheck()
    console.press("Cancel…")
    console.press("Cancel 1 message")
    console.says("Cancelled 1 message")
    states = [site.show(message)["state"] for message in (first, second, third)]
    assert states == ["processed", "cancelled", "pending"]


def test_all_that_match_are_those_that_were_counted(site: Site, console: Console) -> None:
    subject = unique()
    counted = [site.receive("now.a", subject, fails=True) for _ in range(2)]
    other = site.receive("now.a", unique(), fails=True)
    console.open(f"messages?q={subject}&state=failed")
    console.press("Cancel…")
    console.says("Cancel 2 messages?")
    late = site.receive("now.a", subject, fails=True)
    console.press("Cancel 2 messages")
    console.lists(late)
    states = [site.show(message)["state"] for message in [*counted, other]]
    assert states == ["cancelled", "cancelled", "failed"]


def test_a_failure_after_the_count_is_not_erased(site: Site, console: Console) -> None:
    subject = unique()
    earlier = site.receive("now.a", subject)
    counted = site.receive("now.a", subject, fails=True)
    console.open(f"actions/erase?subject={subject}&state=failed&until=2999-01-01")
    site.run("replay", "--id", str(earlier["id"]), "--state", "processed", "--yes")
    site.reaches(earlier, "failed")
    late = site.receive("now.a", subject, fails=True)
    console.press("Erase 1 message")
    console.says("Erased 1 message")
    kept = [site.show(message)["erased_at"] is None for message in (earlier, counted, late)]
    assert kept == [True, False, True]


def test_a_ticked_row_keeps_the_lists_cause(site: Site, console: Console) -> None:
    subject = unique()
    message = site.receive("both.a", subject, fails=True)
    site.reaches(message, "failed")
    site.application.broken.remove(subject)
    update = "UPDATE switchboard_deliveries SET error = ? WHERE message_id = ? AND target = ?"
    for target, error in [("app", "exited with 1"), ("audit", "exited with 127")]:
        site.sql(update, [error, message["id"], target])
    console.open(f"messages?subject={subject}&state=failed")
    console.press("exited with 1")
    console.page.get_by_label(f"Select message {message['id']}").check()
    console.press("Replay…")
    console.press("Replay 1 message")
    site.reaches(message, "failed")
    attempts = {one["target"]: len(one["attempts"]) for one in site.show(message)["deliveries"]}
    assert attempts == {"app": 2, "audit": 1}


def test_a_list_offers_only_the_actions_that_work(site: Site, console: Console) -> None:
    message = site.receive("now.a", unique())
    offers = console.page.locator(".for-all a")
    console.open("messages?state=processed")
    expect(offers).to_have_text(["Erase…"])
    console.open(f"messages?q={message['event_id']}")
    expect(offers).to_have_text(["Replay…", "Erase…"])
    console.press("Replay…")
    console.says("already succeeded runs again")
    console.press("Replay 1 message")
    console.says("Replayed 1 message")


def test_it_all_works_without_the_script(site: Site, new_console: Callable[..., Console]) -> None:
    subject = unique()
    chosen, left = (site.receive("now.a", subject, fails=True) for _ in range(2))
    console = new_console(site.url, java_script_enabled=False).sign_in(site.tokens["admin"])
    console.search(subject)
    console.page.get_by_label(f"Select message {chosen['id']}").check()
    console.press("Cancel…")
    console.press("Cancel 1 message")
    console.says("Cancelled 1 message")
    assert [site.show(message)["state"] for message in (chosen, left)] == ["cancelled", "failed"]


def test_an_endpoint_is_added_edited_tested_and_rotated(site: Site, console: Console) -> None:
    tenant, path, page = unique(), unique(), console.page
    console.open("endpoints")
    console.press("Add an endpoint")
    page.get_by_label("URL").fill("not a URL")
    page.get_by_label("Types").fill("order.*\n\n invoice.paid ")
    page.get_by_label("Tenant").fill(tenant)
    page.get_by_label("Headers").fill("x-key: hush")
    console.press("Add the endpoint")
    expect(page.get_by_label("URL")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("URL").fill(f"{site.application.url}/{path}")
    console.press("Add the endpoint")

    def stored(command: str) -> Any:
        [endpoint] = site.run("endpoint", "list", "--tenant", tenant)
        return site.run("endpoint", command, str(endpoint["id"]))[0]

    added = stored("secret")
    assert added["events"] == ["invoice.paid", "order.*"]
    expect(page.locator("#secret")).to_have_text(added["secret"])

    console.press("Go to the endpoint")
    console.press("Edit…")
    assert "hush" not in page.content()
    page.get_by_label("Rate limit").fill("10/s")
    console.press("Save")
    console.says("10/s")

    console.press("Send a test…")
    console.press("Send a test")
    console.says("accepted the test")
    [(_, body, headers)] = [one for one in site.application.requests if path in one[0]]
    assert "switchboard.test" in body and headers["x-key"] == "hush"

    console.press(f"Endpoint {added['id']}")
    console.press("Rotate…")
    console.press("Rotate")
    assert page.locator("#secret").inner_text() == stored("secret")["secret"] != added["secret"]


def test_an_endpoint_is_disabled_recovered_and_removed(site: Site, console: Console) -> None:
    tenant, path = unique(), unique()
    site.application.broken.add(path)
    site.endpoint(tenant, path)
    site.emit("order.placed", tenant)
    console.open(f"endpoints?health=failing&q={tenant.upper()}")
    console.rows().get_by_text("Failing").click()
    console.says("Every attempt has failed since")

    console.press("Disable…")
    console.press("Disable")
    missed = unique()
    site.emit(missed, tenant)
    site.application.broken.remove(path)
    console.press("Enable…")
    console.press("Enable")
    console.press("Recover…")
    console.page.get_by_role("button", name="Send").click()
    console.says("that it lacked")
    wait_for("what it missed", lambda: site.application.count(missed))

    console.press("Remove…")
    console.press("Remove")
    console.says("Removed the endpoint")
    assert site.run("endpoint", "list", "--tenant", tenant) == []


def test_erasing_names_the_files_that_go_and_those_that_stay(site: Site, console: Console) -> None:
    subject, rejected = unique(), site.directory / ".switchboard/rejected"
    site.receive("now.push", subject)
    rejected.mkdir(exist_ok=True)
    whole, batch = rejected / "whole.json", rejected / "batch.json"
    whole.write_text(f'{{"source":"shop","payload":"{subject}"')
    batch.write_text(f'{{"source":"shop","split":"/items","payload":"{subject}"')
    console.open(f"actions/erase?search={subject}")
    console.says("1 refused or set-aside request will be deleted too")
    console.says("Out of reach: 1 file")
    console.press("Erase 1 message")
    console.says("but copies may remain")
    assert not whole.exists()
    batch.unlink()
