"""Nothing that a person did in a page is lost: drafts, another's note, and the place that they were reading."""

import contextlib
import json

import pytest
from dashboard import Place, server_of_place  # noqa: F401 (a fixture)
from helpers import until
from tabs import button, chromium_browser, expect, refresh, signed_in_page, tab  # noqa: F401 (fixtures)

pytestmark = pytest.mark.browser

ERRORS = {"first": "KeyError", "second": "OSError", "third": "TypeError", "fourth": "ValueError"}
SUITE = json.dumps({"jobs": {job: {"run": f"echo '{error}: no'; exit 1"} for job, error in ERRORS.items()}})


@pytest.fixture(scope="module")
def place(browser, tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("keeping"))) as place:
        place.cli("wait", place.start("red", SUITE), status=1)
        yield place


def saved(place, job):
    return json.loads(place.cli("triage", "red", job, "--json"))["failures"][0]["triage"]


def save(page, form):
    with page.expect_response("**/do/triage"):
        button(form, "Save triage").click()
    expect(button(form, "Save triage")).to_be_enabled()


def test_a_draft_in_the_grid_outlasts_a_click_outside_back_and_a_reload(page, place):
    page.goto("grid?name=red")
    cell, details = page.locator('[data-task="first"] > i'), page.get_by_role("dialog")
    note = details.get_by_label("Note")
    cell.click()
    details.locator("summary").click()
    note.fill("half a thought")
    details.get_by_label("Mute its alerts").check()
    for leave in (lambda: page.locator("footer").click(position={"x": 5, "y": 5}), page.go_back):
        leave()
        expect(details).to_be_hidden()
        cell.click()
        expect(note).to_be_visible()
        expect(note).to_have_value("half a thought")
    details.get_by_role("link", name="Log").click()
    page.go_back()
    page.reload()
    expect(details.get_by_label("Mute its alerts")).to_be_checked()
    expect(details.locator(".draft")).to_be_visible()
    assert saved(place, "first") is None

    button(details, "Discard it").click()
    expect(note).to_have_value("")
    page.reload()
    expect(note).to_have_value("")


def test_a_draft_outlasts_another_forms_save_and_the_next_night(page, place):
    page.goto("triage?name=red")
    first, second = (page.locator("li", has_text=ERRORS[job]) for job in ("first", "second"))
    for form, words in ((first, "not yet"), (second, "done")):
        form.locator("summary").click()
        form.get_by_label("Note").fill(words)
    save(page, second)
    expect(second.locator("summary")).to_contain_text("done")
    expect(second.locator(".draft")).to_be_hidden()
    first.get_by_label("Note").press("Home")
    place.cli("wait", place.start("red", SUITE), status=1)
    refresh(page)
    expect(first).to_contain_text("2 runs")
    page.keyboard.type("still ")
    expect(first.get_by_label("Note")).to_have_value("still not yet")


def test_two_people_who_save_one_triage_both_keep_their_words(browser, page, place, server):
    with tab(browser, server.base) as other:
        other.goto(server.url)
        for one in (page, other):
            one.goto("task?batch=red&task=third")
        other.get_by_label("Label").fill("bad config")
        page.get_by_label("Note").fill("It began with the new image.")
        save(page, page)
        save(other, other)
        expect(other.get_by_label("Note")).to_have_value("It began with the new image.")

        refresh(page)
        for one, label, line in ((page, "driver", "It is the driver."), (other, "node", "Only on node 7.")):
            one.get_by_label("Label").fill(label)
            one.get_by_label("Note").fill(f"It began with the new image.\n{line}")
        save(page, page)
        refresh(other)
        save(other, other)
        expect(other.locator("#toast")).to_contain_text("what someone else had saved")
    lines = ["It began with the new image.", "It is the driver.", "Only on node 7.", "Earlier label: driver"]
    assert (saved(place, "third")["label"], saved(place, "third")["note"].splitlines()) == ("node", lines)

    refresh(page)
    page.get_by_label("Note").fill("")  # whoever has seen the whole note may clear it
    save(page, page)
    assert saved(place, "third")["note"] is None


@contextlib.contextmanager
def talking(place, name):
    """A task that prints what it is told to. Gives a function that tells it, and waits until the log has that."""

    def say(*numbers):
        with open(place.work / name, "a") as file:
            file.write("".join(f"line {number}\n" for number in numbers))
        until(lambda: place.cli("logs", name, status=None).endswith(f"line {numbers[-1]}"), "the lines")

    place.write(name, "")
    place.start(name, json.dumps({"jobs": {"talk": {"run": f"exec tail -s 0.05 -n +1 -f {name}"}}}))
    try:
        yield say
    finally:
        place.cli("cancel", name)


def scroll(box, top):
    return box.evaluate("(box, top) => ((box.scrollTop = top), box.scrollTop)", top)


def test_a_running_log_follows_only_a_reader_at_its_end(page, place):
    with talking(place, "short") as say:
        say(*range(1, 101))
        page.goto("task?batch=short")
        say(101)
        expect(page.locator("#L101")).to_be_in_viewport()
        top = scroll(log := page.locator("#log"), 600)
        say(*range(102, 201))
        expect(page.locator("#L200")).to_be_attached()
        assert log.evaluate("(log) => log.scrollTop") == top == 600

        say(*range(201, 1501))  # more than a page shows, so that its first lines would go
        expect(page.locator("#log-tools")).to_contain_text("1,500 lines")
        expect(page.locator("#L35")).to_be_in_viewport()
        scroll(log, 10**6)
        expect(page.locator("#L1500")).to_be_in_viewport()


def test_search_hits_and_a_selection_stay_where_they_are(page, place):
    with talking(place, "hits") as say:
        say(*range(1, 101))
        page.goto("task?batch=hits&q=line")
        for count, top in ((101, 600), (102, 10**6)):
            top = scroll(log := page.locator("#log"), top)
            say(count)
            expect(page.locator(f"#L{count}")).to_be_attached()
            assert log.evaluate("(log) => log.scrollTop") == top > 0
        page.locator("#L99 > span").select_text()
        say(103)
        expect(page.locator("#L103")).to_be_attached()
        assert page.evaluate("getSelection().toString()") == "line 99"


def test_a_long_turn_stays_open_and_scrolled_while_samples_arrive(page, place):
    place.write(
        "quiz.py",
        """
        import asyncio, os, pacecar
        async def rollout(row):
            while row["id"] == "late" and not os.path.exists("go-late"):
                await asyncio.sleep(0.02)
            return "\\n".join(f"{row['id']} thought {number}" for number in range(60))
        rows = [{"id": "late"}, {"id": "early"}]
        pacecar.evaluate(rows, rollout, lambda row, output: 1, name="quiz", display=False)
    """,
    )
    place.start("asking", "jobs: {ask: {run: python quiz.py}}")
    try:
        until(lambda: "quiz" in place.cli("ls"), "the evaluation")
        page.goto("batch?id=quiz")
        sample = page.locator("details.sample", has_text="early thought")
        sample.locator("summary").first.click()
        turn = sample.locator(".turn", has_text="early thought 59")
        assert scroll(turn, 400) == 400
    finally:
        place.write("go-late", "")
    expect(page.locator("h1")).to_contain_text("passed")
    expect(page.locator("#samples")).to_contain_text("late thought")
    assert turn.evaluate("(turn) => [turn.checkVisibility(), turn.scrollTop]") == [True, 400]
    place.cli("wait", "asking")


def test_a_ticked_run_stays_ticked_when_a_new_one_comes_above_it(page, place):
    page.goto("job?name=red&task=fourth")
    boxes = page.locator("#runs input")
    count, value = boxes.count(), boxes.first.get_attribute("value")
    boxes.first.check()
    place.cli("wait", place.start("red", SUITE), status=1)
    refresh(page)
    expect(boxes).to_have_count(count + 1)
    expect(page.locator("#runs input:checked")).to_have_value(value)
    expect(page.locator("#runs input:checked")).to_be_focused()


def test_a_patched_region_is_the_fresh_one(page):
    """Whatever moves, comes or goes, with keys that repeat and text between the elements."""
    differing = page.evaluate("""() => {
        let seed = 1;
        const pick = (count) => (seed = (seed * 16807) % 2147483647) % count;
        const one = (depth) => {
            const tag = ["p", "div", "b"][pick(3)];
            const key = ["", ` data-key="${pick(4)}"`, ` class="c${pick(2)}"`][pick(3)];
            return pick(4) && depth ? `<x-${tag}${key}>${many(depth - 1)}</x-${tag}>` : `text ${pick(3)}`;
        };
        const many = (depth) => Array.from({length: pick(6)}, () => one(depth)).join("");
        const made = (innerHTML) => Object.assign(document.createElement("div"), {innerHTML});
        const shown = made("");
        return Array.from({length: 500}, () => many(3)).filter((html) => {
            patch(shown, made(html), {hold: () => false});
            return !shown.isEqualNode(made(html));
        });
    }""")
    assert differing == []
