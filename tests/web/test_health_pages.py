"""What the overview, the grid, a job's page, the triage page and `pacecar history` say of real nights."""

import contextlib
import json
import re
import sqlite3
import time

import pytest
from dashboard import Place, server_of_place, serving  # noqa: F401 (a fixture)
from helpers import cli, commit, json_of, until
from tabs import button, chromium_browser, expect, refresh, signed_in_page, tab  # noqa: F401 (fixtures)

pytestmark = pytest.mark.browser

NIGHTS = 7
JOBS = {
    "shaky": {"run": "case $(cat night) in 1|3|6) echo 'OSError: the loader hung'; exit 1;; esac"},
    "changed": {"run": "sh changed.sh"},
    "prepare": {"run": "test $(cat night) -lt 2"},
    "train": {"run": "true", "needs": "prepare"},
    "slower": {"run": "sh slower.sh", "gates": [{"metric": "ms", "better": "lower"}]},
    "old": {"run": "echo 'KeyError: obsolete'; exit 1"},
}


def age(place, name, days):
    """Moves a name's history into the past."""
    with contextlib.closing(sqlite3.connect(place.top / "home/history.db")) as database, database:
        for table in ("batches", "runs"):
            database.execute(f"UPDATE {table} SET created = created - ? WHERE name = ?", (days * 86400, name))


def run(place, name, jobs, *flags, status=1):
    place.cli("run", place.write(f"{name}.yaml", json.dumps({"jobs": jobs})), *flags, status=status)


def day(ago, form="%a %b %-d"):
    return time.strftime(form, time.localtime(time.time() - ago * 86400))


@pytest.fixture(scope="module")
def place(browser, tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("health"))) as place, contextlib.chdir(place.work):
        place.write(
            "changed.sh",
            "case $(cat night) in [01]) exit;; 6) echo 'TypeError: new';; *) echo 'ValueError: old';; esac; exit 1",
        )
        place.write("slower.sh", """echo '{"ms": '$((10 + $(cat night) / 6 * 10))'}' >> "$PACECAR_EVENTS\"""")
        place.commits = []
        for night in range(NIGHTS):
            place.write("night", str(night))
            place.commits.append(commit()[:7])
            run(place, "nightly", {name: job for name, job in JOBS.items() if name != "old" or night < NIGHTS - 1})
            age(place, "nightly", night < NIGHTS - 1)
        for _ in range(2):
            run(place, "weekdays", {"first": {"run": "false"}, "second": {"run": "exit 2"}})
            age(place, "weekdays", 1)
        age(place, "weekdays", 2)
        yield place


def entry(page, section, task):
    return page.locator(f"#{section} li", has=page.get_by_role("link", name=task, exact=True))


def health_of(place, name):
    return {task["task"]: task["health"] for task in json.loads(place.cli("history", name, "--json"))["tasks"]}


def test_after_a_weekend_a_task_is_both_failing_and_stale(page, place, server):
    for task in ("first", "second"):
        expect(entry(page, "failing", task).locator(".pill")).to_have_text("stale")
        expect(entry(page, "stale", task)).to_contain_text("3 days ago")
    page.goto("grid?name=weekdays&only=failing")
    expect(page.locator(".row[data-task]")).to_have_count(2)
    assert re.search(r"first +failing since [\d-]+, stale since", place.cli("history", "weekdays"))
    assert "2 failing, 2 stale" in place.cli("history")
    assert 'pacecar_tasks{name="weekdays",health="failing"} 2' in server.ask("metrics").text


def test_on_the_night_that_a_flaky_job_fails_it_is_still_flaky_and_no_commit_is_blamed(page, place):
    expect(entry(page, "flaky", "shaky")).to_contain_text("29% of runs")
    expect(entry(page, "failing", "shaky")).to_contain_text("may be a flake")
    expect(entry(page, "failing", "shaky").locator("code")).to_have_count(0)
    page.goto("grid?name=nightly&only=flaky")
    expect(page.locator(".row[data-task] .pill")).to_have_text(["failing", "flaky"])
    first = place.cli("history", "nightly", "shaky").splitlines()[0]
    assert re.search(r"failing since [\d-]+, flaky \(29%\)  this may be a flake$", first)


def test_a_new_error_has_its_own_date_and_commits(page, place):
    before, now = place.commits[-2:]
    words = f"This error since {day(0)} · 1 run · {before} → {now} · failing since {day(4)}, for 5 runs"
    expect(entry(page, "failing", "changed")).to_contain_text(f"TypeError: new {words}")
    entry(page, "failing", "changed").locator(".name").click()
    expect(page.locator("#head .notice")).to_contain_text(words)
    first = place.cli("history", "nightly", "changed").splitlines()[0]
    assert re.search(rf"since {day(4, '%F')}  this error since {day(0, '%F')}  {before}\w+\.\.{now}", first)


def test_a_removed_job_is_not_failing(page, place):
    expect(page.locator("#removed")).to_contain_text("old")
    expect(page.locator("#failing")).not_to_contain_text("obsolete")
    page.goto("triage?name=nightly")
    expect(page.locator("section", has_text="obsolete").locator("h2")).to_contain_text("Seen before")
    page.goto("grid?name=nightly")
    expect(page.locator("#inactive")).to_have_text("1")
    assert health_of(place, "nightly")["old"]["facts"] == ["removed"]
    assert "obsolete" not in place.cli("triage", "nightly")


def test_a_job_that_a_run_only_left_out_is_still_failing(page, place):
    jobs = {"broken": {"run": "false"}, "fine": {"run": "true"}}
    run(place, "partly", jobs)
    run(place, "partly", jobs, "-k", "fine", status=0)
    page.reload()
    expect(entry(page, "failing", "broken")).to_be_visible()
    assert health_of(place, "partly")["broken"]["facts"] == ["failing"]


def test_a_job_that_was_skipped_for_its_needs_is_not_overdue(page, place):
    expect(entry(page, "failing", "prepare")).to_be_visible()
    expect(entry(page, "stale", "train")).to_have_count(0)
    page.goto("job?name=nightly&task=train")
    expect(page.locator("h1 .pill")).to_have_text("skipped")
    assert health_of(place, "nightly")["train"]["facts"] == ["skipped"]


def test_an_accepted_regression_needs_no_triage(page, place):
    def untriaged():
        page.goto("./")
        return int(page.locator(".tile.bad small").inner_text().split()[0])

    before = untriaged()
    page.goto("job?name=nightly&task=slower")
    page.get_by_label("Why it is acceptable").fill("a larger model")
    button(page, "Accept this level").click()
    expect(page.locator("#head .notice .pill")).to_have_text("accepted")
    assert untriaged() == before - 1
    page.goto("triage?name=nightly")
    expect(page.locator("li", has_text="slower").locator("summary")).to_have_text(re.compile("accepted a larger model"))
    page.goto("grid?name=nightly")
    page.locator('[data-task="slower"] > .triaged').click()
    expect(page.locator("#details summary")).to_contain_text("accepted")
    for command in ("history", "triage"):
        assert re.search(r"accepted by \w+: a larger model", place.cli(command, "nightly"))


def test_a_mistyped_suite_has_no_triage_page(page):
    assert page.goto("triage?name=nightli").status == 404
    expect(page.locator("#message")).to_contain_text("Did you mean 'nightly'?")


@pytest.mark.parametrize("view", ["grid", "triage"])
def test_a_page_stays_with_its_suite_and_its_tabs_follow_the_others(page, place, server, view):
    run(place, own := f"own-{view}", {"mine": {"run": "false"}})
    page.goto(view)
    jobs = {"theirs": {"run": f"until [ -e go-{view} ]; do sleep 0.02; done"}}
    place.start(other := f"other-{view}", json.dumps({"jobs": jobs}))
    mark = page.locator(".tabs a", has_text=other).locator(".mark")
    try:
        until(lambda: refresh(page) or mark.count(), "the other suite's tab")
        expect(mark).to_have_class("mark running")
    finally:
        place.write(f"go-{view}", "")
    place.cli("wait", other)
    refresh(page)
    expect(mark).to_have_class("mark passed")
    expect(page.locator(".tabs [aria-current]")).to_have_text(own)
    expect(page.locator("main")).to_contain_text("mine")
    expect(page.locator("main")).not_to_contain_text("theirs")


def test_long_names_in_the_grid_show_the_part_that_differs(page, place):
    models = [f"meta-llama/Llama-3.1-{size}-Instruct" for size in ("8B", "70B")]
    matrix = {"dataset": ["openwebtext-deduplicated"], "model": models, "precision": ["bfloat16"], "seed": [1, 2]}
    run(place, "wide", {"finetune": {"run": "test $seed = 1", "matrix": matrix}})
    for path in ("./", "triage?name=wide"):
        page.goto(path)
        expect(page.get_by_role("link", name=re.compile(r"^finetune\[…,model=.*70B.*,seed=2]$"))).to_be_visible()
    page.goto("grid?name=wide")
    names = page.locator(".row[data-task] > .label > a")
    expect(names).to_have_text([f"finetune[…,model=…{size}…,seed={seed}]" for size in ("8B", "70B") for seed in (1, 2)])
    expect(names.first).to_have_attribute("title", re.compile("openwebtext"))
    for width in (1280, 380):
        page.set_viewport_size({"width": width, "height": 700})
        assert names.evaluate_all("(all) => all.map((one) => one.scrollWidth - one.clientWidth)") == [0] * 4
    page.reload()
    expect(page.locator(".tabs [aria-current]")).to_be_in_viewport(ratio=0.9)
    assert "finetune[…,model=…70B…,seed=2]" in place.cli("history", "wide")


def test_a_failed_command_is_failing_and_has_a_grid(browser):
    with serving() as server, tab(browser, server.base) as page:
        page.goto(server.url.replace("/?", "/grid?"))
        expect(page.locator(".welcome")).to_contain_text("pacecar run -- python train.py")
        cli("run", "--", "python", "train.py", status=1)
        expect(page.locator('[data-task="train"] > .failed')).to_have_count(1)
        page.goto("./")
        expect(page.locator(".tile.bad b")).to_have_text("1")
        assert json_of("history")["names"][0]["health"] == {"failing": 1}

        cli("run", "--oneshot", "--", "python", "trial.py", status=1)
        refresh(page)
        expect(page.locator("#uncounted a")).to_have_text("trial")


def test_queue_figures_for_today_and_by_day(page, place):
    with contextlib.closing(sqlite3.connect(place.top / "home/history.db")) as database, database:
        database.execute(
            "UPDATE waits SET day = ? WHERE batch IN (SELECT batch FROM runs WHERE task = 'first')", (day(3, "%F"),)
        )
    page.goto("queues?days=7")
    page.get_by_text("Each day").click()
    rows = page.locator("tbody tr").evaluate_all("(all) => all.map((row) => row.innerText.trim().split('\\t'))")
    earlier, today, total = (line.split() for line in place.cli("queue").splitlines()[2:])
    assert rows == [["Today", *today[1:]], ["7 days", *total[1:]], today, earlier]


def test_waiting_tasks_are_listed_under_the_pool_that_a_retry_gave_them(page, place):
    pools = {"spare": {"engine": "local"}}
    job = {"run": "test -e retried && until [ -e go-moved ]; do sleep 0.02; done", "matrix": {"n": [1, 2, 3, 4]}}
    (place.top / "home/config.yaml").write_text(json.dumps({"pools": pools}))
    batch = place.start("moved", json.dumps({"workers": 1, "jobs": {"job": job}}))
    place.cli("wait", batch, status=1)
    place.write("retried", "")
    try:
        place.cli("retry", batch, "job[n=1]", "job[n=2]")
        place.cli("retry", batch, "job[n=3]", "job[n=4]", "--pool", "spare")
        page.goto("queues")
        rows = page.locator("#waiting tbody tr")
        expect(rows).to_have_text([re.compile(r"local\s*moved job\s*1"), re.compile(r"spare\s*moved job\s*2")])
    finally:
        place.cli("cancel", batch)
