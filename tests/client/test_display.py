"""What a person sees: in a real terminal, in a log, and in a real notebook kernel."""

import re
import shutil
import subprocess
import tempfile

import pytest
from helpers import AWAIT, cli, go, status, suite, until, write

import pacecar
from pacecar.client.display import progress, summary
from pacecar.web import rendering


class Terminal:
    def __init__(self, socket):
        self.tmux = ["tmux", "-u", "-S", socket, "-f", "/dev/null"]

    def do(self, *arguments):
        return subprocess.run([*self.tmux, *map(str, arguments)], capture_output=True, text=True).stdout

    def start(self, command, width=100):
        self.do("new", "-d", "-x", width, "-y", 24, "sh", "-c", f"LC_ALL=C.UTF-8 {command}; echo exit=$?; sleep 1000")

    def screen(self, *flags):
        return self.do("capture-pane", "-p", "-S", "-", *flags).rstrip()

    def showing(self, pattern):
        return until(lambda: re.search(pattern, text := self.screen(), re.DOTALL) and text, repr(pattern))


@pytest.fixture
def terminal():
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        yield (terminal := Terminal(f"{folder}/socket"))
        terminal.do("kill-server")


@pytest.fixture
def noisy_suite():
    write("train.py", f"""
        import os, subprocess, pacecar
        print("\\x1b[2J\\x1b[H[/bold] noise\\n" * 500)
        pacecar.log(loss=0.25)
        pacecar.progress(40, 100, "\\x1b[2J[red]warm\\nup")
        subprocess.run({AWAIT!r}, shell=True)
    """)  # fmt: skip
    suite("""
        name: nightly
        workers: 3
        jobs:
          train: {run: python train.py, matrix: {learning_rate: [1e-3, 1e-4]}}
          broken: {run: "echo 'no [such] file' >&2; exit 3"}
          report: {run: "true", needs: train}
    """)


def test_live_display_then_summary(terminal, noisy_suite):
    terminal.start("pacecar run")
    screen = terminal.showing(r"broken failed.*1/4.*40/100.*40/100[^\n]*up")
    assert "broken failed (code): exit 3: no [such] file" in screen
    assert "1 failed, 2 running, 1 waiting" in screen
    assert "loss=0.25  [red]warm up" in screen
    assert len(screen.splitlines()) == 6
    assert "\x1b[3" in terminal.screen("-e")
    go()
    screen = terminal.showing("exit=1")
    assert ("40/100" in screen, "noise" in screen) == (False, False)
    assert re.search(r"nightly failed in \S+: 3 passed, 1 failed", screen)
    assert f"pacecar logs {status()['id']} 2" in screen


def test_a_narrow_window_without_colour(terminal, noisy_suite):
    terminal.start("NO_COLOR=1 pacecar run -k train", width=36)
    screen = terminal.showing(r"40/100.*40/100")
    assert all(ending in screen for ending in ("1e-3]", "1e-4]"))
    assert len(screen.splitlines()) <= 6
    assert "\x1b" not in terminal.screen("-e")
    terminal.do("send-keys", "C-c")
    until(lambda: status()["state"] == "cancelled")


def test_closing_the_terminal_leaves_the_batch_running(terminal, noisy_suite):
    terminal.start("pacecar run -k train")
    terminal.showing("40/100")
    terminal.do("kill-server")
    go()
    cli("wait", "last")


def test_a_map_shows_its_bar_and_an_inline_tasks_prints_stay_out_of_it(terminal):
    write("job.py", """
        import os, time, pacecar
        def work(x):
            while not os.path.exists("go"):
                print("chatter")
                pacecar.progress(3, 9)
                pacecar.log(loss=1)
                time.sleep(0.01)
        print(pacecar.map(work, [1, 2], pool="inline").results())
    """)  # fmt: skip
    terminal.start("python job.py")
    terminal.showing(r"0/2.*3/9")
    go()
    screen = terminal.showing("exit=0")
    assert ("chatter" in screen, "work passed" in screen, "[None, None]" in screen) == (False, True, True)


def test_without_a_terminal_lines_are_plain_and_few():
    suite(f"jobs: {{job: {{run: 'sleep 0.02; echo noise; exit 1', matrix: {{n: {list(range(100))}}}}}}}")
    done = cli("run", status=1)
    said = done.stdout + done.stderr
    assert not re.search("[\x1b\r]", said)
    assert len(said.splitlines()) < 25
    assert "100 tasks: exit 1: noise\n    such as job[n=0], which failed (code): exit 1: noise" in done.stdout


def test_a_notebook_kernel(tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel()
    client, shown = manager.blocking_client(), []
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        for cell in (
            "import pacecar, time\nSCALE = 3\ndef train(x):\n    time.sleep(1)\n    return x * SCALE",
            "batch = pacecar.map(train, ['<b>'])\nbatch.results()",
            "batch",
            "def broken(x):\n    assert x > 1\nfailed = pacecar.map(broken, [0, 1])\nfailed.wait()",
            "failed",
        ):
            assert client.execute_interactive(cell, output_hook=shown.append, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    data = {
        kind: [m["content"]["data"] for m in shown if m["msg_type"] == kind]
        for kind in ("execute_result", "update_display_data")
    }
    results, table, status, failed = data["execute_result"]
    assert (status["text/plain"].count("\n"), "'passed': False" in status["text/plain"]) == (0, True)
    assert ("2 tasks: AssertionError" in failed["text/html"], "resume=True" in failed["text/html"]) == (True, True)
    assert "    assert x > 1\n" in pacecar.load("broken")[0].logs()
    assert results["text/plain"] == "['<b><b><b>']"
    assert ("<table>" in table["text/html"], "&lt;b&gt;" in table["text/html"]) == (True, True)
    assert "train: 1 passed" in [update["text/plain"] for update in data["update_display_data"]]
    assert pacecar.load("train").status()["passed"]


def test_a_row_has_its_broken_gates_first_and_no_message_twice():
    judged = [("pass", "loss is 2"), ("pass", "acc is 0.8 in a.csv"), ("fail", "acc is 0.8 in a.csv, which is worse")]
    said = summary.gate_messages([{"status": status, "message": message} for status, message in judged])
    assert said == ["acc is 0.8 in a.csv, which is worse", "loss is 2"]


def test_a_failure_is_summarised_once_however_short_the_wait(capfd):
    batch = pacecar.map(lambda n: 1 / n, [0, 0], name="quick")
    until(lambda: batch.status()["state"] == "finished")
    batch.wait()
    with pytest.raises(pacecar.ConfigError, match="No task passed, so none is the best: 2 failed"):
        batch.best("loss", "lower")
    said = capfd.readouterr().err
    assert (said.count("quick failed in"), "ZeroDivisionError" in said) == (1, True)
    batch.retry().wait()
    assert capfd.readouterr().err.count("quick failed in") == 1

    pacecar.map(lambda n: 1 / n, [0], display=False).wait()
    passed = pacecar.map(lambda n: 1 / n, [1])
    until(lambda: passed.status()["state"] == "finished")
    passed.wait()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("value", "in_terminal", "on_page"),
    [
        (2**60 + 1, "1152921504606846977", "1,152,921,504,606,846,977"),
        (1234567890123.0, "1234567890123", "1,234,567,890,123"),
        (3.2e21, "3.2e+21", "3.2e+21"),  # a float this large does not know its last digits
    ],
)
def test_a_whole_number_keeps_the_digits_that_are_known(value, in_terminal, on_page):
    assert (progress.number(value), rendering.number(value)) == (in_terminal, on_page)
