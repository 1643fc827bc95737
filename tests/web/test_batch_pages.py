"""Batches, tasks and their comparisons in Chromium: what each says must be true, and nothing is hidden in silence."""

import contextlib
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from dashboard import Place, server_of_place  # noqa: F401 (a fixture)
from helpers import batch_processes, commit, git, role_of, start_cli, until
from tabs import button, chromium_browser, expect, signed_in_page  # noqa: F401 (fixtures)

pytestmark = pytest.mark.browser

SWEEP = """
    import pacecar
    class Model:
        def __reduce__(self):
            return open, ("unpickled", "w")
    def train(n):
        for step in range(3):
            pacecar.log({f"m{column:02}": n + step + column for column in range(14)}, step=step)
        pacecar.log(m00=0.99996 + n * 0.00003 if n < 2 else 0.5)
        return {"best": 100 - n, "tag": f"<b>{n}</b>", "curve": list(range(50)), "model": Model()}
    pacecar.map(train, range(22), name="sweep", workers=1).wait()
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("batches"))) as place:
        place.python(SWEEP)
        yield place


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def start(place, name, **jobs):
    return place.start(name, json.dumps({"workers": 2, "jobs": jobs}))


def logs(**values):
    return f"echo '{json.dumps(values)}' >> $PACECAR_EVENTS"


def waits(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def forget_folder(place, server, name):
    batch = server.json(f"batch?id={name}")["batch"]["id"]
    place.cli("history")
    shutil.rmtree(place.top / "home/batches" / batch)
    return batch


def downloaded(page):
    with page.expect_download() as download:
        link(page, "Download").click()
    return Path(download.value.path()).read_text()


def column(page, name):
    at = [text.strip() for text in page.locator("#tasks th").all_inner_texts()].index(name)
    return [text.strip() for text in page.locator(f"#tasks td:nth-child({at + 1})").all_inner_texts()]


def test_hidden_columns_are_counted_and_can_be_chosen(page, place):
    page.goto("batch?id=sweep")
    heads, chooser = page.locator("#tasks thead"), page.locator("#columns > summary")
    expect(chooser).to_have_text("Columns: 16 of 18")
    expect(heads).not_to_contain_text("m13")
    chooser.click()
    page.get_by_role("switch", name="m13").click()
    expect(page.get_by_label("Chart: m13")).to_be_attached()
    page.get_by_role("switch", name="m01").click()
    expect(heads).not_to_contain_text("m01")
    page.reload()
    assert column(page, "m13")[:2] == ["15", "16"]
    expect(page.get_by_label("Chart: m01")).to_have_count(0)
    assert ">m13</th>" in place.cli("report", "sweep")


def test_a_maps_results_are_shown_and_nothing_is_unpickled(page, place, server):
    page.goto("batch?id=sweep")
    assert (column(page, "tag")[0], column(page, "model")[0]) == ("<b>0</b>", f"<{open.__module__}.open>")
    link(page, "best").click()
    expect(page.locator("#tasks td.task").first).to_have_text("21 (21)")
    link(page, "21 (21)").click()
    expect(page.locator("#result")).to_contain_text(re.compile(r"best\s*79.*48,\s+49", re.S))
    assert server.json("task?batch=sweep&index=1")["result"]["value"]["curve"] == list(range(50))
    assert not (place.work / "unpickled").exists()


def test_close_numbers_get_the_digits_that_tell_them_apart(page, server):
    page.goto("batch?id=sweep")
    assert column(page, "m00")[:3] == ["0.99996", "0.99999", "0.5"]
    page.goto("compare?run=sweep:0&run=sweep:1")
    expect(page.locator("tr", has_text="m00").locator("td")).to_have_text(["0.99996", "0.99999"])


def test_twenty_curves_differ_and_are_named_in_a_page_and_in_a_report(browser, page, place):
    look = "(all) => all.map((one) => getComputedStyle(one).stroke + getComputedStyle(one).strokeDasharray)"
    key = "(all) => all.map((one) => getComputedStyle(one).background)"

    def check(page, lines):
        expect(lines).to_have_count(20)
        assert len(set(lines.evaluate_all(look))) == 20
        expect(page.locator(".legend.lines")).to_contain_text(re.compile(r"0 \(0\).*19 \(19\).*Only the first 20"))
        assert len(set(page.locator(".legend .line-key").evaluate_all(key))) == 20

    page.goto("batch?id=sweep")
    page.get_by_label("Chart: m01").scroll_into_view_if_needed()
    check(page, page.get_by_label("Chart: m01").locator(".js-line"))
    with browser.new_page() as report:
        report.set_content(place.cli("report", "sweep"))
        check(report, report.get_by_label("m01").locator("polyline"))


def test_runs_are_compared_with_the_earlier_one_by_their_gated_statistic(page, place):
    for slow in (100, 128):
        run = "; ".join(logs(latency=value) for value in (slow, slow, 50))
        place.cli("wait", start(place, "speed", serve={"run": run, "gates": ["p50(latency) < 200"]}))
    page.goto("job?name=speed&task=serve")
    for box in page.locator("#runs").get_by_role("checkbox").all():
        box.check()
    button(page, "Compare selected").click()
    gated = page.locator("tr", has_text="p50(latency)").locator("td")
    expect(gated).to_have_text(["100", "128 +28.0%"])
    expect(page.locator('[data-part="Times"] .large')).to_have_count(0)
    link(page, "Make this the base").click()
    expect(gated).to_have_text(["128", "100 -21.9%"])


def test_a_batch_whose_gates_are_learning_is_not_plainly_passed(page, place, server):
    batch = start(place, "young", job={"run": logs(ms=1), "gates": [{"metric": "ms", "better": "lower"}]})
    words = "but 1 gate judged nothing"
    assert words in place.cli("wait", batch)
    assert words in place.cli("report", batch)
    for has_folder in (True, False):
        page.goto("batches")
        expect(page.locator("tr", has=link(page, "young"))).to_contain_text(words)
        link(page, "young").click()
        expect(page.locator("h1")).to_contain_text(words)
        link(page, "job").click()
        expect(page.locator("h1")).to_contain_text("1 gate learning")
        if has_folder:
            forget_folder(place, server, "young")


def test_the_grid_and_the_overview_mark_a_pass_whose_gates_are_learning(page, place, server):
    gated = {"run": logs(ms=1), "gates": [{"metric": "ms", "better": "lower"}]}
    place.cli("wait", start(place, "fresh", gated=gated, plain={"run": "true"}))
    until(lambda: server.json("grid?name=fresh")["rows"][0]["marks"] == ["learning"])
    page.goto("grid?name=fresh")
    expect(page.locator("[data-task=gated] > i")).to_have_class("learning")
    expect(page.locator("[data-task=plain] > i")).to_have_class("passed")
    expect(link(page.locator("#tabs"), "learning fresh")).to_be_visible()
    page.locator("[data-task=gated] > i").click()
    expect(page.locator("#details")).to_contain_text("1 gate learning")
    assert server.json("job?name=fresh&task=gated")["last"]["mark"] == "learning"
    assert server.json("job?name=fresh&task=plain")["last"]["mark"] == "passed"
    page.goto("overview")
    expect(page.locator("#suites li", has=link(page, "fresh")).locator(".strip .learning")).to_have_count(1)


def test_run_again_offers_todays_command(page, place):
    batch = start(place, "mended", job={"run": "exit 3"})
    place.cli("wait", batch, status=1)
    place.write("mended.yaml", json.dumps({"jobs": {"job": {"run": ["echo", "it is mended"]}}}))
    page.goto(f"again?batch={batch}&index=0")
    expect(page.get_by_label("Command")).to_have_value("echo 'it is mended'")
    expect(page.locator("#ran")).to_contain_text("exit 3")
    button(page, "Run").click()
    expect(page.locator("#log")).to_contain_text("it is mended")
    place.write("mended.yaml", "jobs: {other: {run: 'true'}}")
    page.goto(f"again?batch={batch}&index=0")
    expect(page.locator("main .notice.bad")).to_contain_text("The jobs are: other")


def test_an_orphaned_batchs_task_is_neither_running_nor_live(page, place):
    batch = start(place, "left", job={"run": f"echo begun; {waits('go-left')}"})
    page.goto(f"task?batch={batch}&index=0")
    expect(page.locator("#log-tools")).to_contain_text("live")
    (supervisor,) = (
        one for one in batch_processes(place.top) if role_of(one) == "supervisor" and batch in str(one.cmdline())
    )
    os.kill(supervisor.pid, signal.SIGKILL)
    try:
        expect(page.locator("h1")).to_contain_text("orphaned")
        expect(page.locator("#head")).to_contain_text(f"pacecar resume {batch}")
        expect(page.locator("#log-tools")).not_to_contain_text("live")
        expect(page.locator("main .mark.running")).to_have_count(0)
        page.goto(f"batch?id={batch}")
        expect(page.locator("main")).not_to_contain_text("running")
    finally:
        place.write("go-left", "")
        place.cli("resume", batch)


def test_a_filters_chip_stays_at_zero_and_pruned_tasks_are_counted(page, place):
    batch = start(place, "trimmed", job={"run": waits("go-trimmed-$n"), "matrix": {"n": [1, 2]}})
    page.goto(f"batch?id={batch}")
    link(page, "2 running").click()
    place.cli("prune", batch, "job[n=2]")
    place.write("go-trimmed-1", "")
    expect(page.locator("#counts [aria-current]")).to_have_text("0 running")
    link(page, "0 running").click()
    expect(page.locator("#tasks tbody tr")).to_contain_text(["passed", "pruned"])
    page.goto("batches")
    expect(page.locator("tr", has=link(page, "trimmed"))).to_contain_text("1 passed, 1 pruned")


def test_history_has_the_log_of_a_failed_call_and_offers_no_empty_one(page, place, server):
    place.python("import pacecar; pacecar.map(lambda n: print('trying', n) or 1 / n, [0, 1], name='calls').wait()")
    batch = forget_folder(place, server, "calls")
    page.goto(f"task?batch={batch}&index=0")
    assert re.search("trying 0.*ZeroDivisionError", downloaded(page), re.S)
    page.goto(f"task?batch={batch}&index=1")
    expect(page.locator("#log")).to_contain_text("History has no log")
    expect(link(page, "Download")).to_have_count(0)
    assert server.ask(f"download/log?batch={batch}&index=1").status == 404


def test_a_search_finds_a_progress_bar_and_says_which_lines_it_could_not_search(page, place, server):
    batch = start(place, "wordy", job={"run": f"seq -f '%070g' 20000; printf '\\repoch 3: 40%%'; {waits('go-wordy')}"})
    page.goto(f"task?batch={batch}&index=0&q=epoch")
    expect(page.locator("#log .hit")).to_have_count(1)
    expect(page.locator("#log-tools")).to_contain_text("1 match in 20,001 lines")
    place.write("go-wordy", "")
    place.cli("wait", batch)
    forget_folder(place, server, "wordy")
    page.goto(f"task?batch={batch}&index=0&q=010000")
    kept = sum(not line.startswith("[pacecar") for line in downloaded(page).splitlines())
    words = f"0 matches in {kept:,} lines. History did not keep {20_001 - kept:,} more"
    expect(page.locator("#log-tools")).to_contain_text(words)


def test_a_ranks_lines_and_curves(page, place):
    place.write(
        "rank.py",
        """
        import os, pacecar
        rank = int(os.environ["RANK"])
        print(f"[rank{rank}]: hello from {rank}")
        for step in range(3):
            pacecar.log(loss=10 * rank + step, step=step)
        """,
    )
    batch = start(place, "ranks", job={"run": "for rank in 0 1 2; do RANK=$rank python rank.py; done"})
    place.cli("wait", batch)
    page.goto(f"task?batch={batch}&index=0")
    expect(page.locator(".legend.lines span")).to_have_text(["rank 0", "rank 1", "rank 2"])
    link(page, "Rank 2").click()
    expect(page.locator("#log > div")).to_have_text([re.compile("hello from 2")])
    expect(page.locator("tr", has_text="loss").locator("td").nth(1)).to_have_text("22")
    assert downloaded(page).strip() == place.cli("logs", batch, "--rank", 2)
    page.get_by_label("Search the log").fill("hello")
    expect(page.locator("#log .hit")).to_have_count(1)


def test_a_pull_requests_check(page, place, server):
    run = 'echo "{\\"loss\\": $(( $(cat level) * (100 + PACECAR_SEED) ))}" >> $PACECAR_EVENTS'
    run += f"; [ $PACECAR_SEED != 2 ] || {waits(place.work / 'go-pair')}"
    job = {"run": run, "gates": [{"metric": "loss", "better": "lower"}]}
    Path("pacecar.yaml").write_text(json.dumps({"name": "pr", "jobs": {"train": job}}))
    Path("level").write_text("10")
    commit("base")
    git("switch", "-c", "work")
    Path("level").write_text("12")
    with start_cli("run", "--against", "main", "--json", env=place.options["env"]) as command:
        try:
            until(lambda: server.json("batches?q=(branch)")["batches"], "the branch's batch")
            page.goto("batches")
            link(page, "pr (branch)").click()
            expect(page.locator("h1")).to_contain_text("being compared with main")
        finally:
            place.write("go-pair", "")
        printed = json.loads(command.communicate()[0])
    expect(page.locator("h1")).to_have_text("pr worse than main")
    cells = ["worse", "train", "loss", "1030", "1236", "+20.0%", "+20.0% to +20.0%", "5", "base · branch"]
    expect(page.locator("#gates td")).to_have_text(cells)
    assert server.json(page.url[len(server.base) :])["check"] == printed | {"state": "finished"}
    link(page.locator("#gates"), "base").click()
    expect(page.locator("#attempts li")).to_have_count(6)
    for path in ("batches", "./"):
        page.goto(path)
        expect(page.locator("tr", has=link(page, "pr (branch)"))).to_contain_text("worse than main")
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0
