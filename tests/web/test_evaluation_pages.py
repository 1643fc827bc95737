"""Evaluations and RL loops in Chromium: their samples, transcripts, steps and comparisons."""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from dashboard import Place, server_of_place  # noqa: F401 (a fixture)
from helpers import cli, until
from tabs import button, chromium_browser, expect, signed_in_page  # noqa: F401 (fixtures)

from pacecar.core.folder import Folder
from pacecar.store.batch_view import BatchView
from pacecar.store.home import read_header

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("evaluations"))) as place:
        subprocess.run([sys.executable, Path(__file__).with_name("evaluations.py")], check=True, **place.options)
        yield place


@contextlib.contextmanager
def running(place, name, script):
    """The script may call `wait(name)`, which lasts until that file exists."""
    start = """
        import asyncio, os, pacecar
        async def wait(name):
            while not os.path.exists(name):
                await asyncio.sleep(0.02)"""
    with subprocess.Popen([sys.executable, place.write(f"{name}.py", start + script)], **place.options) as process:
        try:
            until(lambda: name in place.cli("ls", "--json"), "the batch")
            yield process
        finally:
            process.kill()


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def row_names(page):
    return page.locator("summary.entry a")


def test_two_evaluations_are_paired_by_row_as_the_command_pairs_them(page, place, server):
    page.goto("batches")
    for name in ("new", "old"):
        page.locator("tr", has=link(page, name)).get_by_role("checkbox").check()
    button(page, "Compare two").click()
    said, rows = (
        json.loads(place.cli("compare", "old", "new", "--json")),
        server.json(page.url[len(server.base) :])["rows"],
    )
    assert [rows[key] for key in ("difference", "interval", "n")] == [said["difference"], said["interval"], 12]
    low, high = said["interval"]
    expect(page.locator("#difference")).to_contain_text(
        re.compile(rf"old.*0\.8333.*new.*-0\.1667 That is within the noise.*{low:.3g} to \+{high:.3g}", re.S)
    )
    expect(page.locator("#rows .chips a")).to_have_text(["Regressed 3", "Improved 1", "Unchanged 8", "Unpaired 0"])
    expect(page.locator("main")).not_to_contain_text("stderr")
    expect(page.locator(".delta.large")).to_have_count(0)

    expect(row_names(page)).to_have_text([pair["row"]["id"] for pair in said["regressed"]])
    link(page, "q2").click()
    sides = page.locator(".side-by-side > div")
    expect(sides).to_contain_text(["calculate(a=1234, b=12)", "calculate(a=1234, b=13)"])
    assert sides.first.bounding_box()["y"] == sides.last.bounding_box()["y"]
    page.keyboard.press("j")
    expect(sides.last).to_contain_text("calculate(a=1234, b=14)")
    page.reload()
    expect(sides.last).to_contain_text("The response misses the reference")

    link(page, "judge").click()
    expect(page.locator("#difference")).to_contain_text("-0.1333")
    link(page, "Swap A and B").click()
    expect(page.locator("#difference")).to_contain_text("+0.1333")


def test_a_comparison_says_when_no_rows_pair_and_which_steps_it_takes(page, place):
    page.goto("compare?batch=old&batch=loop")
    expect(page.locator("#difference")).to_contain_text(re.compile("loop, step 3.*no scored row in common", re.S))
    expect(page.locator("#rows [aria-current]")).to_have_text("Unpaired 22")

    place.python("import pacecar; pacecar.evaluate([{'id': 0}], len, None, name='unscored')")
    page.goto("compare?batch=unscored&batch=loop")
    expect(page.locator("#rows [aria-current]")).to_have_text("Unpaired 10")

    page.goto("batch?id=loop")
    link(page, "Compare with step 2").click()
    expect(page.locator("#difference")).to_contain_text(re.compile(r"step 2.*step 3.*\+0\.875 B is better", re.S))
    page.get_by_label("Step of A").select_option("0")
    button(page, "Compare these steps").click()
    expect(page.locator("#difference")).to_contain_text(re.compile(r"step 0.*step 3.*\+0\.3 ", re.S))


def test_a_transcript_reads_as_a_conversation_and_has_an_address(page):
    page.goto("batch?id=new")
    link(page, "q2").first.click()
    expect(page).to_have_url(re.compile(r"sample=4$"))
    page.reload()
    opened = page.locator(".opened")
    expect(opened).to_be_in_viewport()
    expect(opened.locator(".message:not(.field) .who b")).to_have_text(["system", "user", "assistant", "assistant"])
    expect(opened.locator(".call")).to_have_text(re.compile(r"^calculate\(a=1234, b=13\)\s*result\s*16042\s*$"))
    expect(opened.locator(".from-assistant").last).to_contain_text(re.compile("10 in, 4 out.*product is 16042", re.S))
    expect(opened.locator(".reasoning > p")).to_be_hidden()
    opened.locator(".reasoning > summary").click()
    expect(opened.locator(".reasoning > p")).to_be_visible()
    expect(opened.locator(".verdicts")).to_contain_text(re.compile(r"exact 0.*judge 0\.1.*misses the reference", re.S))
    expect(opened.locator("aside")).to_contain_text(re.compile(r"answer\s*14808.*tokens\s*28.*rollout\s*\d", re.S))

    opened.get_by_role("link", name="#1").click()
    expect(page).to_have_url(re.compile(r"sample=5$"))
    link(opened, "Score 1").click()
    link(page, "Its sample").click()
    expect(page.locator("#open-sample-5")).to_be_visible()
    page.keyboard.press("Escape")
    expect(opened).to_have_count(0)


def test_nothing_is_cut_from_a_conversation(page, place):
    page.goto("batch?id=talks")
    expect(page.locator("summary.entry").first).to_contain_text("Message 242.")
    assert page.locator(".listing").evaluate("(list) => list.scrollWidth - list.clientWidth") == 0
    link(page, "many").click()
    expect(page.locator(".opened .message:not(.field)")).to_have_count(242)
    link(page, "↓ Next").click()
    expect(page.locator(".opened .from-assistant .turn")).to_have_text(["word " * 5600 + "the very end"])
    assert "202 turns more, which the dashboard shows" in place.cli("report", "talks")


def test_content_blocks_are_shown_for_what_they_are_and_text_stays_text(page):
    page.goto("batch?id=talks&sample=2")
    opened = page.locator(".opened")
    expect(opened.locator(".reasoning")).to_contain_text("A private thought.")
    expect(opened.locator(".call")).to_have_text(
        [re.compile(r'look_up\(city="Paris"\)\s*result\s*Sunny'), re.compile(r"x = 1\s+print\(x\)\s*error\s*Error")]
    )
    assert opened.locator("img").evaluate_all("(all) => all.map((one) => one.naturalWidth)") == [1]
    expect(opened).to_contain_text(re.compile(r"cat\.png.*<img src=x onerror=alert\(1\)>", re.S))
    page.keyboard.press("j")
    expect(opened.locator(".from-tool")).to_contain_text(["5"])


def test_samples_are_searched_sliced_and_counted(page, server):
    page.goto("batch?id=new")
    expect(page.locator("#score")).to_contain_text(re.compile(r"± 0\.14 standard error"))
    filters = page.locator("#filters a")
    expect(filters).to_have_text(["All 24", "Below 1 8", "Score of 1 16", "No score 0"])
    expect(page.locator("#slices tbody tr")).to_contain_text([re.compile(r"algebra\s*0\.3333"), "geometry"])
    found = server.json("batch?id=new")
    assert found["slices"]["algebra"]["interval.low"] == found["figures"]["subject.algebra.interval.low"]

    link(page, "level").click()  # a key that the evaluation was not asked to slice by
    link(page.locator("#slices table"), "1").click()
    expect(filters).to_have_text(["All 8", "Below 1 4", "Score of 1 4", "No score 0", "level = 1 ×"])  # noqa: RUF001
    page.get_by_label("Search the samples").fill("MISSES the")  # in the judge's reason
    expect(row_names(page)).to_have_text(["q1", "q1", "q4", "q4"])
    page.get_by_label("Search the samples").fill("18510")  # in a tool's result
    expect(row_names(page)).to_have_text(["q4", "q4"])
    assert [server.json(f"batch?id=new&q={words}")["count"] for words in ("q1", "q11", "q1", "q")] == [6, 2, 6, 24]


def test_samples_sort_by_any_scorer_on_any_scale(page):
    page.goto("batch?id=rewards")
    expect(page.locator("#filters a")).to_have_text(["All 120", "Below the mean 60", "At or above it 60", "No score 0"])
    scores = page.locator("summary.entry > :nth-child(4)")
    link(page, "reward").click()
    expect(scores).to_have_text([str(score) for score in range(-60, -10)])
    expect(page.locator(".score.failing, .score.passing")).to_have_count(0)
    row_names(page).last.click()
    link(page, "↓ Next").click()  # to the next page
    expect(scores.first).to_have_text("-10")
    link(page, "length").click()
    link(page, "↑ length").click()
    expect(row_names(page).first).to_have_text("r0")


def test_the_running_score_is_of_rows_and_after_a_cancel_every_sample_without_one_is_listed(page, place):
    script = """
        async def rollout(row, sample):
            if (row["id"], sample) > (1, 0):
                await wait("never")
            return row["id"] == 0
        rows = [{"id": n, "half": n // 10} for n in range(20)]
        pacecar.evaluate(rows, rollout, lambda row, output: output, samples=4, name="halted", by="half")
    """
    with running(place, "halted", script) as process:
        page.goto("batch?id=halted")
        # Four samples of one row are right, and one of another is wrong.
        expect(page.locator("#score")).to_contain_text(re.compile(r"Score so far\s*0\.5 .*Samples scored\s*5", re.S))
        expect(page.locator("#filters")).to_contain_text("Not ended 75")
        expect(page.locator("#slices td:nth-child(2)")).to_have_text(["0.5", "\N{EN DASH}"])
        view = BatchView(read_header(Folder(Path(json.loads(place.cli("status", "halted", "--json"))["folder"]))))
        assert view.kind.running_score(view)() == "score 0.5"  # as the terminal's display has it
        process.send_signal(signal.SIGINT)
        expect(page.locator("h1")).to_contain_text("cancelled")
    expect(page.locator("#score")).to_contain_text(re.compile(r"Score\s*0\.5 .*Without a score\s*75", re.S))
    link(page, "No score 75").click()
    link(page, "Next →").click()
    expect(row_names(page)).to_have_count(25)


def test_the_list_shows_scores(page):
    page.goto("batches")
    expect(page.locator("tr", has=link(page, "talks")).locator(".result")).to_have_text(
        re.compile(r"Score 0 \(0 to 0\.\d")
    )
    expect(page.locator("tr", has=link(page, "talks")).locator(".meter")).to_have_count(0)


def test_spend_is_shown_against_the_budget(page, server):
    spent = server.json("batch?id=new")["figures"]["spent.cost"]
    page.goto("batch?id=new")
    expect(page.locator(".budget")).to_contain_text(re.compile(rf"{spent:.4g}\s*{spent / 2:.0%} of a budget of 2"))


def test_a_step_has_its_own_verdict_gates_and_failures(page):
    page.goto("batches")
    expect(page.locator("tr", has=link(page, "loop"))).to_contain_text("passed at its last step")
    page.goto("batch?id=loop")
    expect(page.locator("h1")).to_contain_text("passed at its last step")
    expect(page.locator("#failures")).to_have_count(0)
    link(page, "Step 2: failed").click()
    expect(page.locator("h1")).to_contain_text("step 2 failed")
    expect(page.locator("#summary .gates")).to_contain_text(re.compile("2 of 10 samples.*score is 0, needs", re.S))
    expect(page.locator("#failures li")).to_have_text([re.compile("ZeroDivisionError.*2 tasks", re.S)])
    row_names(page).first.click()
    expect(page.locator(".opened")).to_contain_text("ZeroDivisionError")
    page.goto(page.url.replace("step=2&", ""))  # a sample's address needs no step
    link(page, "No score 2").click()
    expect(row_names(page)).to_have_text(["0", "1"])
    page.get_by_label("Go to step").fill("1")
    button(page, "Go").click()
    expect(page.locator("#score")).to_contain_text(re.compile(r"at step 1\s*0\.7 "))
    expect(page.locator("h1")).to_contain_text("step 1 passed")


def test_a_loop_is_followed_between_its_steps(page, place):
    script = """
        for step in range(2):
            pacecar.evaluate([0], abs, lambda *_: step / 2, name="pausing", step=step)
            asyncio.run(wait(f"go-step-{step}"))
    """
    with running(place, "pausing", script):
        page.goto("batches")
        expect(page.locator("tr", has=link(page, "pausing"))).to_contain_text("between steps")
        link(page, "pausing").click()
        expect(page.locator("h1")).to_contain_text("between steps")
        expect(page.locator("body")).to_have_attribute("data-refresh", "1.5")
        place.write("go-step-0", "")
        expect(page.locator("#score")).to_contain_text(re.compile(r"at step 1\s*0\.5"))
        place.write("go-step-1", "")
        expect(page.locator("h1")).to_contain_text("passed")


def test_a_step_that_begins_after_a_pause_is_listed_as_running_and_history_says_which_step_it_has(page, place, server):
    script = """
        async def rollout(row):
            await wait(f"end-{step}")
        open("end-0", "w").close()
        for step in range(2):
            pacecar.evaluate([0], rollout, lambda *_: step, name="resting", step=step)
            asyncio.run(wait("begin-1"))
    """
    with running(place, "resting", script):
        page.goto("batches")
        expect(row := page.locator("tr", has=link(page, "resting"))).to_contain_text("between steps")
        place.write("begin-1", "")
        expect(row).to_contain_text("running")
        place.write("end-1", "")
        expect(row).to_contain_text("passed")
    batch = server.json("batch?id=resting")["batch"]["id"]
    place.cli("rm", batch)
    page.goto(f"batch?id={batch}&step=0")
    expect(page.locator("main .notice", has_text="are those of its last step")).to_be_visible()


def test_a_comparison_shows_the_chosen_scorer_and_calls_only_a_like_score_better(page, place):
    place.python("""
        import pacecar
        def scorers(**values):
            return {name: lambda row, output, value=value: value + row / 1000 for name, value in values.items()}
        pacecar.evaluate(range(12), abs, scorers(acc=0.5, toxicity=0.1), name="polite")
        pacecar.evaluate(range(12), abs, scorers(acc=0.5, toxicity=0.9), name="rude")
        pacecar.evaluate(range(12), abs, scorers(rating=3, acc=0.5), name="rated")
    """)
    page.goto("compare?batch=polite&batch=rude&scorer=toxicity")
    expect(page.locator("#difference b")).to_contain_text(["0.1055 toxicity", "0.9055 toxicity", "B is higher"])
    expect(page.locator("#difference .good")).to_have_count(0)
    page.goto("compare?batch=polite&batch=rated")
    expect(page.locator("main .notice")).to_contain_text("A's score is acc and B's is rating")
    expect(page.locator("#difference .said")).to_have_text("B is higher")
    assert "A's score is `acc` and B's is `rating`" in cli("compare", "polite", "rated", **place.options).stderr


def test_history_keeps_the_log_of_each_kind_of_failure_and_says_that_rows_cannot_pair(page, place, server):
    place.python("""
        import pacecar
        def rollout(row):
            print(f"asking about {row}")
            return {}["key"] if row == 0 else 1 / 0 if row < 3 else row
        pacecar.evaluate(range(4), rollout, lambda row, output: 1, name="gone")
    """)
    batch = server.json("batch?id=gone")["batch"]["id"]
    place.cli("history")
    shutil.rmtree(place.top / "home/batches" / batch)
    page.goto(f"batch?id={batch}")
    expect(page.locator("#failures .log")).to_contain_text(["asking about 1", "asking about 0"])
    with page.expect_download() as download:
        link(page, "Download").last.click()
    assert re.search("asking about 0.*KeyError", Path(download.value.path()).read_text(), re.S)
    page.goto("compare?batch=old&batch=gone")
    expect(page.locator("main .notice")).to_contain_text("Their rows cannot be paired")


def test_pages_fit_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 700})
    for path in ("batch?id=new&sample=4", "batch?id=loop&step=2", "compare?batch=old&batch=new&pair=id:q2", "batches"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 380, path
