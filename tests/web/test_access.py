"""Tokens across restarts, read-only tokens, and the page that asks for a token."""

import os
import re
import stat
from urllib.parse import urlencode

import pytest
from dashboard import serving
from helpers import cli
from tabs import button, chromium_browser, expect, tab  # noqa: F401 (a fixture)

from pacecar.core.errors import ConfigError
from pacecar.web import tokens

GIVEN = "a-token-of-our-own-choosing"
TRIAGE = {"batch": "red", "label": "known"}


def fail():
    cli("run", "--name", "red", "--", "false", status=1)


def test_tokens_last_until_they_are_renewed_and_are_private(home):
    full, (reader,) = tokens.choose(False, False)
    assert (tokens.choose(False, False), tokens.choose(True, False)) == ((full, (reader,)), (reader, (full,)))
    assert (home / "dashboard/token").read_text() == f"{full}\n"
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("dashboard/*")} == {0o600}
    renewed = tokens.choose(False, True)
    assert len({full, reader, renewed.printed, *renewed.readers}) == 4


@pytest.mark.filterwarnings("ignore:.*token")
@pytest.mark.parametrize("spoil", [lambda path: path.chmod(0o644), lambda path: path.write_text("short")])
def test_a_token_that_others_could_read_or_guess_is_replaced(home, spoil):
    old = tokens.choose(False, False).printed
    spoil(home / "dashboard/token")
    assert tokens.choose(False, False).printed not in (old, "short")


@pytest.mark.filterwarnings("ignore:.*token")
def test_a_home_that_cannot_keep_tokens_gets_new_ones(home):
    home.mkdir()
    (home / "dashboard").write_text("in the way")
    assert tokens.choose(False, False) != tokens.choose(False, False)
    with pytest.raises(ConfigError, match="not changed"):
        tokens.choose(False, True)


@pytest.mark.filterwarnings("ignore:.*token")
def test_no_token_that_was_once_read_only_is_printed_for_actions(monkeypatch):
    def choose(given, read_only):
        monkeypatch.setenv("PACECAR_TOKEN", given)
        return tokens.choose(read_only, False)

    full, (reader,) = choose("", False)
    assert (choose(GIVEN, False), choose(GIVEN, True)) == ((GIVEN, ()), (GIVEN, ()))
    assert (choose(GIVEN, False), choose(reader, False)) == ((full, (GIVEN,)), (full, (reader,)))
    choose(full, True)
    assert choose("", False).printed != full


@pytest.mark.slow
def test_a_token_that_is_shared_as_read_only_stops_acting_on_a_dashboard_that_runs():
    fail()
    env = os.environ | {"PACECAR_TOKEN": GIVEN}
    with serving(env=env) as own:
        assert own.ask("do/triage", TRIAGE).status == 200
        with serving("--read-only", env=env):
            assert (own.ask("do/triage", TRIAGE).status, own.ask("api/overview").status) == (403, 200)


@pytest.mark.slow
def test_signing_in_leads_only_to_our_own_pages():
    with serving() as server:

        def sign_in(target, token=server.token, **headers):
            return server.ask("sign-in", urlencode({"token": token, "next": target}).encode(), False, **headers)

        for target in ("//example.com", "https://example.com", "../other", "\\\\example.com", "a\r\nb: c"):
            assert re.fullmatch(r"\./#key=\w+", sign_in(target).headers["location"]), target
        assert sign_in("api/grid?n=3").headers["location"] == "./api/grid?n=3"
        for refused, status in ((sign_in("", "wrong"), 401), (sign_in("", Origin="https://example.com"), 403)):
            assert (refused.status, refused.headers["set-cookie"]) == (status, None)
        assert "<b>" not in sign_in('"><b>', "wrong", Accept="text/html").text


@pytest.mark.browser
def test_a_pasted_address_asks_for_the_token_and_goes_on(browser):
    fail()
    with serving() as server, tab(browser, server.base) as page:
        address = "task?batch=red&index=0#triage"
        assert page.goto(address).status == 401
        page.get_by_label("Token").fill("not-the-token")
        button(page, "Continue").click()
        expect(page.get_by_role("alert")).to_contain_text("not this dashboard's token")
        page.get_by_label("Token").fill(server.url)
        button(page, "Continue").click()
        expect(page).to_have_url(server.base + address)
        page.get_by_label("Label").fill("known")
        button(page, "Save triage").click()
        expect(page.locator("#head")).to_contain_text("known")

        page.context.clear_cookies()
        page.goto("api/batch?id=red")
        expect(page.locator(".top")).to_have_css("height", "50px")  # so its style sheets were found from here too
        page.get_by_label("Token").fill(server.token)
        button(page, "Continue").click()
        expect(page).to_have_url(f"{server.base}api/batch?id=red")


@pytest.mark.browser
def test_open_tabs_outlast_a_restart_and_a_read_only_one_never_acts(browser):
    fail()
    with tab(browser, None) as owner, tab(browser, None) as reader:
        with serving("--read-only") as shared:
            reader.goto(shared.url)
        same_port = "--port", str(shared.port)
        with serving(*same_port) as first:
            owner.goto(first.url.replace("/?", "/task?batch=red&"))
            reader.goto(owner.url)
            expect(reader.locator(".mode")).to_have_text("Read-only")
            expect(reader.locator("[data-do]")).to_have_count(0)
            for action in ("triage", "accept", "cancel", "retry", "again"):
                assert shared.ask(f"do/{action}", TRIAGE).status == 403
                assert reader.request.post(f"{first.base}do/{action}", data=TRIAGE).status == 403
        with serving(*same_port) as second:
            assert second.url == first.url
            owner.get_by_label("Label").fill("known")
            button(owner, "Save triage").click()
            expect(owner.locator("#head")).to_contain_text("known")
        owner.get_by_label("Note").fill("a draft")
        with serving(*same_port, "--new-token") as third:
            assert (first.ask("api/overview").status, shared.ask("api/overview").status) == (401, 401)
            owner.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
            owner.get_by_label("Token").fill(third.token)
            button(owner, "Continue").click()
            expect(owner.get_by_label("Note")).to_have_value("a draft")
