"""The dashboard in Chromium. The tests share a server and a history, so each changes only what is its own."""

import contextlib
import http.server
import json
import re
import shutil
import threading
from pathlib import Path
from urllib.parse import urlencode

import pytest
from dashboard import Place, invented, server_of_place, serving  # noqa: F401 (a fixture)
from helpers import cli, until
from playwright import sync_api

from pacecar.history.model import key_of

pytestmark = pytest.mark.browser
expect = sync_api.expect
expect.set_options(timeout=30_000)

TAGS = '<img src=x onerror=alert(1)><a href="https://example.com/">link</a>'
# A page refreshes every second or few. Here it does so sooner.
HURRY = "{const own = setTimeout; window.setTimeout = (work, ms) => own(work, ms >= 1000 && ms <= 10000 ? ms / 3 : ms)}"
TRAIN = """
    import os, pathlib, sys, time, pacecar
    lr = float(os.environ["lr"])
    pacecar.params(optimizer="adamw", warmup=int(1 / lr))
    print("\\x1b[32mready\\x1b[0m")
    for step in range(5):
        pacecar.log({"loss": lr + 1 / (step + 1)}, step=step)
    pacecar.progress(3, 4)
    with pacecar.phase("eval"):
        (pacecar.output_dir() / "model.txt").write_text("weights")
    while str(lr) == sys.argv[2] and not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
    if lr > 1 and not os.path.exists(sys.argv[1]):
        raise ValueError(f"it diverged at step {lr:.0f}")
"""


def sweep(values, go="never", waits="none"):
    return f"{{workers: 2, jobs: {{train: {{run: python train.py {go} {waits}, matrix: {{lr: {values}}}}}}}}}"


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed; tests/install.sh installs it")
    return {"executable_path": program, "args": invented.CHROMIUM_FLAGS}


@pytest.fixture(scope="module")
def place(chromium, tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("pages"))) as place:
        place.write("train.py", TRAIN)
        place.ended = place.start("ended", sweep([0.1, 0.5, 2]))
        place.seed(nights=24)
        place.cli("wait", "ended", status=1)
        yield place


@pytest.fixture(scope="module")
def tab(chromium, place, server):
    """With a profile on disk, where Chromium keeps Plotly compiled."""
    with (
        sync_api.sync_playwright() as playwright,
        playwright.chromium.launch_persistent_context(
            place.top / "profile", base_url=server.base, **chromium
        ) as context,
    ):
        context.add_init_script(HURRY)
        page, problems = context.pages[0], []
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else problems.append(box.dismiss()))
        page.on("request", lambda sent: re.match("http://127.0.0.1|file:", sent.url) or problems.append(sent.url))
        page.goto(server.url)
        assert page.url == server.base
        yield page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    page.set_viewport_size({"width": 1280, "height": 720})
    yield page
    seen, problems[:] = problems[:], []
    assert seen == []


def cell(page, task, nights_ago):
    return page.locator(f'.row[data-task="{task}"] > i').nth(nights_ago)


def drawn(chart):
    chart.scroll_into_view_if_needed()
    expect(chart.locator(".trace").first).to_be_attached()
    return chart.evaluate("(chart) => ({data: chart.data, layout: chart.layout})")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_overview(page, place, server):
    place.start("busy", sweep([0.1], "go-busy", 0.1))
    page.goto("./")
    failing = page.locator("#failing li", has_text="llama-7b[mode=finetune]")
    expect(failing).to_contain_text(re.compile(r"CUDA out of memory.*Since \w+ \w+ \d+ · 3 runs.*\w{7} → \w{7}", re.S))
    expect(page.locator("#flaky")).to_contain_text("dlrm")
    expect(page.locator("#stale")).to_contain_text("transformer-xl")
    expect(page.locator("main .notice")).to_contain_text("data missed its run")
    expect(page.locator("#running")).to_contain_text(re.compile("busy.*3/4", re.S))
    assert server.json("grid?name=busy")["rows"][0]["marks"] == ["running"]
    place.write("go-busy", "")
    expect(page.locator("#running")).not_to_contain_text("busy")
    assert not page.evaluate("'Plotly' in window")


def test_grid(page):
    page.set_viewport_size({"width": 800, "height": 560})
    page.goto("grid?name=nightly")
    cells = [("prepare", 0), ("prepare", 14), ("mask-rcnn", 0), ("gpt2[gpus=8]", 11), ("dlrm", 5), ("dlrm", 2)]
    cells = [cell(page, *where) for where in (*cells, ("resnet50[precision=bf16]", 0))]
    marks = [one.get_attribute("class").split()[0] for one in cells]
    assert marks == ["passed", "missed", "timeout", "infrastructure", "failed", "flaky", "regression"]
    shape = "(cell) => getComputedStyle(cell).backgroundImage + getComputedStyle(cell).outlineStyle"
    assert len({one.evaluate(shape) for one in cells}) == len(cells)  # apart without their colours
    size = cells[0].bounding_box()
    assert size["width"] == size["height"]

    head, name = page.locator(".row.head > a").last, page.locator(".row > .label").last
    before = head.bounding_box()["y"], name.bounding_box()["x"]
    assert all(page.locator("#frame").evaluate("(it) => (it.scrollTo(999, 999), [it.scrollLeft, it.scrollTop])"))
    assert (head.bounding_box()["y"], name.bounding_box()["x"]) == before

    rows = page.locator(".row[data-task]")
    expect(rows).to_have_count(23)
    page.get_by_label("Inactive jobs").check()
    expect(rows.last).to_contain_text("transformer-xl")
    page.get_by_label("Search tasks").press_sequentially("RESNET")
    expect(rows).to_have_count(2)
    page.get_by_label("Columns", exact=True).select_option("day")
    expect(page).to_have_url(re.compile(r"\?name=nightly&q=RESNET&by=day&inactive=1$"))
    page.locator(".tabs a", has_text="inference").click()
    other = cell(page, "export-onnx", 0).bounding_box()
    assert (other["width"], other["height"]) == (size["width"], size["height"])
    page.go_back()
    expect(rows).to_have_count(2)
    page.go_back()
    page.go_back()
    expect(rows).to_have_count(24)
    expect(page.get_by_label("Search tasks")).to_have_value("")


def test_a_cell(page):
    page.goto("grid?name=inference")
    details, failed = page.get_by_role("dialog"), cell(page, "export-onnx", 1)
    colours = "(cells) => cells.map((cell) => ['background', 'opacity'].map((key) => getComputedStyle(cell)[key]))"
    before = page.locator(".row > i").evaluate_all(colours)
    assert "is invalid for input" in failed.get_attribute("title")
    failed.click()
    expect(details).to_contain_text("is invalid for input")
    assert page.locator(".row > i").evaluate_all(colours) == before
    page.locator("footer").click(position={"x": 5, "y": 5})
    expect(details).to_be_hidden()
    page.go_back()
    expect(details).to_be_visible()
    page.reload()
    expect(link(details, "CI run ↗")).to_have_attribute("href", "https://ci.example.com/runs/899")
    page.keyboard.press("Escape")
    expect(details).to_be_hidden()
    assert page.locator(".row > i").evaluate_all(colours) == before

    expect(failed).to_be_focused()
    for key in ("ArrowUp", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(details).to_contain_text(re.compile(r"serve\[batch=256\].*passed.*accuracy is", re.S))
    link(details, "Log").click()
    expect(page.locator("#log")).to_contain_text("step  1190")


def test_a_jobs_history(page, place):
    page.goto("job?" + urlencode({"name": "nightly", "task": "resnet50[precision=bf16]"}))
    cards = page.locator(".course")
    assert cards.evaluate_all("(all) => all.map((one) => one.dataset.measure)")[:7] == [
        *("p50(examples_per_sec)", "step_time", "loss", "accuracy", "time.total", "time.run", "time.startup")
    ]
    expect(cards.first).to_contain_text(re.compile(r"out of bounds.*p50 .*p95 .*p99 .*Shifted -1\d\.\d%", re.S))
    chart = drawn(cards.first.locator(".chart"))
    low, high, line = chart["data"]
    assert line["x"] == sorted(line["x"])
    assert line["y"][-1] < low["y"][-1] < line["y"][0] < high["y"][-1]
    assert [note["text"] for note in chart["layout"]["annotations"]] == ["ac3478d"]  # the commit of five nights ago
    page.get_by_label("Statistic of each run").select_option("p99")
    expect(page.locator('[data-measure="p99(step_time)"]')).to_be_visible()
    page.go_back()

    page.get_by_label("Why it is acceptable").fill("a larger model")
    button(page, "Accept this level").click()
    expect(cards.first).to_contain_text(re.compile("accepted .*: a larger model"))
    expect(button(page, "Accept this level")).to_have_count(0)
    assert "a larger model" in place.cli("history", "nightly", "resnet50[precision=bf16]", "--json")
    button(page, "Undo").click()
    expect(button(page, "Accept this level")).to_have_count(1)
    expect(cards.first).not_to_contain_text("a larger model")

    cards.first.locator(".point").last.click(force=True)
    expect(page).to_have_url(re.compile(rf"task\?batch={invented.batch_id('nightly', 0)}&index=11$"))
    expect(page.locator(".gates")).to_contain_text("which is worse")


def test_a_live_batch(page, place):
    page.goto(f"batch?id={place.start('sweep', sweep([2, 3, 0.5, 0.1], 'go-sweep', 0.1))}")
    expect(page.locator("#counts")).to_contain_text(re.compile(r"1 running\s+1 passed\s+2 failed"))
    expect(page.locator("#tasks tr", has_text="lr=0.1")).to_contain_text("3/4")
    expect(page.locator("#failures li")).to_have_text([re.compile("diverged at step.*2 tasks", re.S)])
    for part in ("queued", "startup", "run", "eval"):
        expect(page.locator(f".timeline .t-{part}").first).to_be_attached()
    names = page.locator("#tasks td.task")
    link(page, "loss").click()
    expect(names).to_have_text([f"train[lr={lr}]" for lr in (0.1, 0.5, 2, 3)])
    link(page, "loss").click()
    expect(names.first).to_have_text("train[lr=3]")
    assert len(drawn(page.locator(".chart"))["data"]) == 4
    names.first.hover()
    expect(page.locator(".trace.faint")).to_have_count(3)

    button(page, "Cancel").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    place.write("go-sweep", "")
    button(page, "Retry what did not pass").click()
    expect(page.locator("h1")).to_contain_text("passed")


def test_a_live_search(page, place):
    place.write(
        "trial.py",
        """
        import os, time, pacecar
        trial = int(os.environ["PACECAR_TASK"][-2])
        for step in range(3):
            pacecar.log(loss=[5, 4, 1, 6, 3][trial] - step / 10, step=step)
        while trial in (2, 4) and not os.path.exists(f"go-trial-{trial}"):
            time.sleep(0.02)
        """,
    )
    space = {"lr": "loguniform(1e-5, 1e-1)", "layers": "int(2, 8)", "act": ["<b>relu</b>"]}
    job = {"run": "python trial.py", "search": {"space": space, "trials": 5, "minimize": "loss"}}
    batch = place.start("hunt", json.dumps({"workers": 1, "jobs": {"train": job}}))
    page.goto(f"batch?id={batch}")
    expect(page.locator(".search")).to_contain_text(re.compile(r"Best so far\s*train\[trial=1]\s*loss\s*3\.8"))
    expect(page.locator("#tasks tr", has_text="trial=2")).to_contain_text("0.8")
    place.cli("prune", batch, "train[trial=2]")
    place.write("go-trial-4", "")
    expect(page.locator("h1")).to_contain_text("passed")
    expect(page.locator("#tasks tr", has=page.locator(".pill"))).to_contain_text("train[trial=4]")

    page.reload()
    stairs, *dots = drawn(page.get_by_label("Chart: Best loss so far"))["data"]
    assert (stairs["y"], stairs["x"]) == ([4.8, 4.8, 3.8, 3.8, 2.8, 2.8], sorted(stairs["x"]))
    assert [one["y"] for one in dots] == [[0.8], [4.8, 3.8, 5.8], [2.8]]
    axes = [drawn(page.get_by_label(f"Chart: loss by {key}"))["layout"]["xaxis"] for key in space]
    assert [axis["type"] for axis in axes] == ["log", "linear", "linear"]
    expect(page.get_by_label("Chart: loss by act").locator(".xtick")).to_have_text(space["act"])
    curves = drawn(page.get_by_label("Chart: loss", exact=True))["data"]
    assert ([one["meta"] for one in curves if one["opacity"] < 1], len(curves)) == ([["train[trial=2]"]], 5)
    page.locator("#counts a", has_text="pruned").click()
    expect(page.locator("#tasks td.task")).to_have_text(["train[trial=2]"])

    link(page.locator(".search"), "train[trial=4]").click()
    link(page, "History").click()
    expect(page.locator("h1")).to_contain_text("train")


def test_an_evaluation(page, place):
    place.python(f"""
        import pacecar
        def rollout(row):
            return {{"b": range(2), "c": {TAGS!r}}}.get(row["id"], row["answer"]) if row["id"] != "d" else 1 / 0
        rows = [dict(id=name, question=f"What is {{name}}?", answer=name.upper()) for name in "abcde"]
        pacecar.evaluate(rows, rollout, lambda row, output: output == row["answer"], name="quiz", max_errors=1)
    """)
    page.goto("batch?id=quiz")
    expect(page.locator("#score")).to_contain_text(re.compile(r"0\.5.*95% interval: 0\.15 to 0\.85", re.S))
    samples = page.locator(".sample")
    expect(samples).to_contain_text(
        ["What is a?", re.compile(r"a pickled value of \d+ bytes"), TAGS, "ZeroDivision", "E"]
    )
    samples.first.locator("summary").click()
    expect(samples.first.locator(".opened")).to_contain_text(re.compile("rollout.*eval.*Rollout 1.*Score 1", re.S))
    link(page, "Below 1 2").click()
    expect(samples).to_have_count(2)
    link(page, "No score 1").click()
    expect(samples).to_have_count(1)


def test_a_loops_curve(page, place):
    place.python("""
        import pacecar
        for step in range(3):
            pacecar.evaluate([0], abs, lambda *_: step / 4, name="climb", step=step)
    """)
    page.goto("job?name=climb&task=evaluation")
    expect(page.locator("#loop-1")).to_contain_text("score by step")
    expect(page.locator("#loop-1 .scatterlayer .trace")).to_have_count(1)


def test_a_task(page, place):
    place.write(
        "talk.py",
        """
        import os, time
        exec(open("train.py").read())
        if os.environ["PACECAR_ATTEMPT"] == "1":
            print(*range(1500), "torch.OutOfMemoryError: CUDA out of memory", *["NCCL INFO Abort"] * 900, sep="\\n")
            raise SystemExit(1)
        print(*range(100), sep="\\n")
        while not os.path.exists("go-talk"):
            time.sleep(0.02)
        print("the last word")
        """,
    )
    batch = place.start("talk", "jobs: {talk: {run: python talk.py a b, vars: {lr: 0.5}, retries: 1, backoff: 0.01}}")
    # A page that was opened at the first attempt's reason keeps that log in view.
    until(lambda: len(json.loads(place.cli("tasks", batch, "--json"))["attempts"]) == 2, "the second attempt")
    page.goto(f"task?batch={batch}&index=0")
    expect(page.locator("#attempts li")).to_have_count(2)
    expect(page.locator("#log .c2")).to_have_text("ready")
    expect(page.locator("#L101")).to_be_in_viewport()
    place.write("go-talk", "")
    expect(page.get_by_text("the last word")).to_be_in_viewport()
    expect(page.locator("h1")).to_contain_text("passed on a retry")
    expect(page.locator("#params")).to_contain_text("adamw")
    assert drawn(page.locator(".chart"))["data"][0]["y"][0] == 1.5
    with page.expect_download() as download:
        link(page, "model.txt").click()
    assert Path(download.value.path()).read_text() == "weights"

    link(page, "Attempt 1").click()
    expect(page.locator("#log .reason")).to_have_text("1502torch.OutOfMemoryError: CUDA out of memory")
    expect(page.locator("#log .reason")).to_be_in_viewport()
    page.get_by_label("Search the log").fill("READY")
    expect(page.locator("#log .hit")).to_have_count(1)
    link(page, "1").click()
    expect(page.locator("#L1.target")).to_be_in_viewport()
    with page.expect_download() as download:
        link(page, "Download").click()
    assert Path(download.value.path()).read_text().strip() == place.cli("logs", batch, "--attempt", 1)


def test_compare(page, place):
    page.goto(f"batch?id={place.ended}")
    expect(button(page, "Compare selected")).to_be_disabled()
    for lr in (0.1, 0.5):
        page.get_by_label(f"Compare train[lr={lr}]").check()
    button(page, "Compare selected").click()
    expect(page).to_have_url(re.compile(r"compare\?run=\w+%3A0&run=\w+%3A1$"))
    differing = page.locator('[data-part="Hyperparameters that differ"] tr:not(.group)')
    expect(differing).to_have_text(["lr0.10.5", "warmup102"])
    assert len(drawn(page.locator(".chart"))["data"]) == 2

    page.goto(f"compare?job={key_of('nightly', 'resnet50[precision=bf16]')}")
    page.get_by_label("Job").select_option(label="resnet50[precision=fp32]")
    button(page, "Add").click()
    expect(differing).to_have_text(["precisionbf16fp32", "lr0.00040.0003"])
    page.goto("batches?q=nightly")
    for nights_ago in (0, 7):
        page.get_by_label(f"Compare {invented.batch_id('nightly', nights_ago)}").check()
    button(page, "Compare two").click()
    expect(page.locator(".group.task").first).to_contain_text(re.compile("finetune.*passed.*failed", re.S))


def test_triage(page, place):
    page.goto("grid?name=nightly")
    cell(page, "mask-rcnn", 0).click()
    details = page.get_by_role("dialog")
    details.locator("summary").click()
    for field, text in {"Label": "<b>slow</b>", "Note": TAGS, "Issue": "https://example.com/7"}.items():
        details.get_by_label(field, exact=True).fill(text)
    button(page, "Save triage").click()
    expect(page.locator('[data-task="mask-rcnn"] > .triaged')).to_have_count(2)
    expect(details.locator("summary")).to_contain_text("<b>slow</b>")
    assert "https://example.com/7" in place.cli("triage", "nightly", "mask-rcnn")

    page.goto("triage?name=nightly")
    said = page.locator("li", has_text="mask-rcnn")
    expect(said).to_contain_text(TAGS)
    expect(said.get_by_role("link", name="issue")).to_have_attribute("href", "https://example.com/7")
    flakes, failures = drawn(page.locator(".chart"))["data"]
    assert (len(flakes["x"]), round(flakes["y"][-3]), round(failures["y"][-1])) == (23, 4, 17)


def test_run_again(page, place, server):
    page.goto(f"task?batch={place.ended}&index=2")
    link(page, "Run again").click()
    box = page.get_by_label("Command")
    expect(box).to_have_value("python train.py never none")
    box.fill(command := 'echo "again with $lr"; until [ -e go-again ]; do sleep 0.02; done; echo over')
    button(page, "Run").click()
    expect(page.locator("#log")).to_contain_text("again with 2")
    place.write("go-again", "")
    expect(page.locator("#log")).to_contain_text("over")
    expect(page.locator("#outcome")).to_contain_text("passed")
    expect(box).to_have_value(command)
    batch = server.json(f"batch?id={page.url.rpartition('run=')[2]}")["batch"]
    assert (batch["oneshot"], batch["counts"]["passed"]) == (True, 1)


def test_queues(page, place):
    jobs = "{wait: {run: 'until [ -e go-queue ]; do sleep 0.02; done', matrix: {n: [1, 2, 3]}}}"
    place.start("crowd", f"{{workers: 1, jobs: {jobs}}}")
    page.goto("queues")
    expect(page.locator("#waiting tr", has_text="crowd").locator("td")).to_contain_text(["local", "wait", "2"])
    place.write("go-queue", "")
    p50, p95 = drawn(page.locator('[data-pool="a100"] .chart'))["data"]
    assert len(p50["x"]) == 23
    assert all(low < high for low, high in zip(p50["y"], p95["y"], strict=True))
    page.get_by_label("How many days").select_option("7")
    page.wait_for_function("() => document.querySelector('[data-pool=a100] .chart').data.at(0).x.length <= 7")


def test_what_a_task_says_stays_text(page, place):
    place.python(f"""
        import pacecar
        def work(text):
            print(text)
            pacecar.params(**{{text: text}})
            for step in range(3):
                pacecar.log({{text: step * len(text), "loss": step * len(text)}}, step=step)
            (pacecar.output_dir() / "<img src=x>.html").write_text(text)
            raise ValueError(text)
        pacecar.map(work, ['<a href="x">y</a>', {TAGS!r}], name="tags", labels={{"by": {TAGS!r}}}).wait()
    """)
    place.cli("report", "tags", "-o", "report.html")
    report = (place.work / "report.html").as_uri()
    for path in (report, "task?batch=tags&index=1", "batch?id=tags"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(TAGS)
        expect(page.locator("main img, a[href^='https://example.com'], a[href='x']")).to_have_count(0)
    drawn(chart := page.get_by_label("Chart: loss"))
    chart.evaluate("(chart) => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 1}])")
    expect(chart.locator(".hovertext")).to_contain_text('<a href="x">y</a>')
    expect(chart.locator("a")).to_have_count(0)


def test_themes_and_a_narrow_window(page):
    page.set_viewport_size({"width": 380, "height": 700})
    for path in ("./", "grid?name=nightly", "batches"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 380, path
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_behind_a_proxy_that_strips_its_prefix_and_from_an_empty_home(page):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"])) if self.command == "POST" else None
            headers = {name: value for name, value in self.headers.items() if name not in ("Host", "Accept-Encoding")}
            outside.extend([self.path] * (not self.path.startswith("/user/ann/")))
            answer = server.ask(self.path.removeprefix("/user/ann/"), body, token=False, **headers)
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.text.encode())

        do_POST = do_GET

    outside = []
    with serving() as server, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{proxy.server_port}/user/ann/?token={server.token}")
            expect(page.locator(".welcome")).to_contain_text("pacecar run -- python train.py")
            cli("run", "--name", "first", "--", "sh", "-c", "exit 3", status=1)
            link(page, "first").click()
            page.locator("#tasks .name").click()
            page.get_by_label("Label").fill("seen")
            button(page, "Save triage").click()
            expect(page.locator("#head")).to_contain_text("seen")
            assert outside == []
            page.goto("about:blank")
        finally:
            proxy.shutdown()
