"""Accessibility by axe-core, the keyboard, and a phone's width."""

import json
from typing import Literal

import pytest
from playwright.sync_api import expect

from accessibility import faults_of
from console import Console
from installation import Site, unique, wait_for


@pytest.fixture(scope="module")
def screens(site: Site) -> list[str]:
    subject, tenant = unique("a-long-subject/" * 10), unique()
    site.receive("now.a", subject + "-well")
    site.receive("later.a", subject + "-ill", fails=True)
    failed = site.receive("both.a", subject + "-ill", fails=True)
    endpoint = site.endpoint(tenant, "long/" * 30, "--description", "A customer")
    site.emit("order.placed", tenant)
    site.add_source_with_wrong_secret("till")
    site.refuse("till", 3, body=subject)
    refused, node = site.run("source", "refused", "till")[0], site.reporting_node()
    incident = wait_for("an incident", lambda: site.run("incidents")[0]["id"])
    site.run("source", "add", "kept", "--preset", "github", "--stored", "--tenant", tenant)
    return [
        "",
        f"messages?subject={subject}*",
        f"messages?q={subject}-ill&state=pending",
        f"messages/{failed['id']}",
        f"actions/erase?id={failed['id']}",
        f"endpoints?q={tenant}",
        f"endpoints/{endpoint['id']}",
        f"endpoints/{endpoint['id']}/recover",
        "endpoints/new",
        "sources",
        "sources/till",
        f"sources/till/refused/{refused['id']}",
        "sources/till/recover",
        "sources/till/discard",
        "handlers/app/pause",
        "handlers/app/resume",
        "handlers/app/backfill",
        "add-source",
        "add-source?preset=stripe",
        "sources/kept",
        "sources/kept/rotate",
        "sources/kept/remove",
        "tenants",
        "catalogue",
        "incidents",
        "incidents/closed",
        f"incidents/{incident}/mute",
        "nodes",
        f"nodes/{node['id']}/forget",
        "audit",
        "nowhere",
        "sign-in",
    ]


@pytest.mark.parametrize(("colours", "width"), [("light", 1280), ("dark", 320)])
def test_every_screen_passes_axe_and_fits(
    console: Console, screens: list[str], colours: Literal["light", "dark"], width: int
) -> None:
    page, faults = console.page, {}
    page.emulate_media(color_scheme=colours, reduced_motion="reduce")
    page.set_viewport_size({"width": width, "height": 800})
    for path in screens:
        console.open(path)
        faults[path] = faults_of(page, width)
    assert {path: found for path, found in faults.items() if found} == {}


def test_a_failure_is_found_and_replayed_by_keyboard(site: Site, console: Console) -> None:
    message, page = site.receive("now.a", unique(), fails=True), console.page

    def tab_to(name: str) -> None:
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == name:
                return
        pytest.fail(f"the Tab key does not reach {name}")

    def enter() -> None:
        with page.expect_navigation():
            page.keyboard.press("Enter")
        console.settle()

    console.open()
    page.keyboard.press("/")
    page.keyboard.type(message["event_id"])
    enter()
    page.keyboard.press("j")
    enter()
    tab_to("Skip to the content")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    for name in ["Replay…", "Replay 1 message"]:
        tab_to(name)
        enter()
    console.says("Replayed 1 message")


@pytest.mark.parametrize("width", [1280, 320])
def test_the_focus_stays_in_sight_and_on_its_control(
    site: Site, console: Console, width: int
) -> None:
    kind, page = unique("now."), console.page
    lines = ({"event_id": unique(), "event_type": kind, "payload": 1} for _ in range(30))
    site.run("ingest", "--source", "shop", text="\n".join(map(json.dumps, lines)))
    site.receive(kind, unique(), fails=True)
    page.set_viewport_size({"width": width, "height": 600})
    console.open(f"messages?type={kind}")
    console.rows().last.get_by_role("link").focus()
    is_in_sight = """() => {
        const { x, y, height } = document.activeElement.getBoundingClientRect();
        return document.activeElement.contains(document.elementFromPoint(x + 2, y + height / 2));
    }"""
    for _ in range(25):
        page.keyboard.press("k")
        assert page.evaluate(is_in_sight)

    console.open(f"messages?type={kind}&state=failed")
    group = page.get_by_role("region", name="By last error").get_by_role(
        "link", name="answered 500"
    )
    group.focus()
    for _ in range(2):
        site.receive(kind, unique("status-418-"), fails=True)
    console.keep_updating()
    console.says("2 messages")
    expect(group).to_be_focused()


def test_a_phone_shows_details_before_long_content(console: Console, screens: list[str]) -> None:
    console.page.set_viewport_size({"width": 320, "height": 600})
    console.open()
    for link in console.page.locator(".top nav a").all():
        expect(link).to_be_in_viewport(ratio=1)
    for path, long_content in [(screens[3], "#payload"), (screens[6], "#recent")]:
        console.open(path)
        details, rest = (
            console.page.locator(one).bounding_box() for one in ("#about", long_content)
        )
        assert details and rest and details["y"] < rest["y"]
