"""A deleted folder, a home that cannot be written, an endless generator, and text that a terminal would act on."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import PACECAR, cli, ended, python, suite, until, write

import pacecar
from pacecar.core import logouts

ESCAPE = "\x1b]0;title\x07\x1b[31mred\x9b2J"


def test_a_deleted_working_folder_is_named(tmp_path, monkeypatch):
    Path.cwd().rmdir()
    for submit in (lambda: pacecar.map(abs, [1]), lambda: pacecar.evaluate([{}], len, None)):
        with pytest.raises(pacecar.ConfigError, match="The working folder has been deleted"):
            submit()
    done = subprocess.run([*PACECAR, "run", "--", "true"], capture_output=True, text=True)
    assert (done.returncode, "The working folder has been deleted" in done.stderr) == (2, True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.root
@pytest.mark.parametrize(
    ("used", "command"), [(False, "history"), (False, "queue"), (True, "rm last"), (True, "gc --older-than 0s")]
)
def test_a_read_only_home_is_named(home, used, command):
    if os.geteuid():
        pytest.skip("it needs root")
    cli("run", "--", "true") if used else home.mkdir()
    script = f'mount --bind -o ro {home} {home} && exec "$@" {command}'
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *PACECAR], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1)
    assert "Read-only file system" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("iterables.MAX_BYTES = 64 << 20", "inputs take over 64 MiB of memory"),
        ("resource.setrlimit(resource.RLIMIT_AS, (400 << 20,) * 2)", "inputs take all the memory"),
    ],
)
def test_an_endless_generator_is_refused(setting, message):
    script = f"""
        import itertools, os, resource, pacecar
        from pacecar.client.submit import iterables
        submit = pacecar.map
        {setting}
        submit(len, (os.urandom(1000) for _ in itertools.count()))
    """
    assert message in python(script, status=1).stderr.splitlines()[-1]


@pytest.mark.slow
def test_escape_sequences_in_params_and_imported_names_reach_no_terminal_or_file():
    def task(config):
        pacecar.log({"loss": 1, f"m{ESCAPE}": 2})
        pacecar.params({f"k{ESCAPE}": ESCAPE})
        return ESCAPE

    batches = [ended(pacecar.map(task, [{"p": ESCAPE + end}, {"p": "b"}], name="odd")) for end in "ab"]
    rows = [
        {"date": f"2025-01-0{day}", "name": f"n{ESCAPE}", "task": f"t{ESCAPE}", f"m{ESCAPE}": day} for day in (1, 2)
    ]
    suite(json.dumps({"jobs": {"a": {"run": "true", "vars": {"v": ESCAPE}, "matrix": {"m": [ESCAPE]}}}}))
    commands = [
        ["import", write("past.jsonl", "\n".join(map(json.dumps, rows)))],
        ["history"],
        ["history", f"n{ESCAPE}"],
        ["history", f"n{ESCAPE}", f"t{ESCAPE}"],
        ["history", "n"],
        ["export", "--csv"],
        ["tasks", "odd", "--csv"],
        ["tasks", "odd"],
        ["tasks", "odd", "--sort", "m"],
        ["status", "odd"],
        ["best", "odd", "loss", "--lower"],
        ["compare", *(batch.id for batch in batches)],
        ["report", "odd"],
        ["run", "--dry-run"],
        ["run"],
    ]
    said = {" ".join(map(str, command)): cli(*command, status=None) for command in commands}
    assert [name for name, done in said.items() if "Usage:" in done.stderr] == []
    assert [name for name, done in said.items() if {"\x1b", "\x07", "\x9b"} & set(done.stdout + done.stderr)] == []


@pytest.mark.root
@pytest.mark.parametrize(
    ("settings", "kills"),
    [
        ("KillUserProcesses=yes", True),
        ("KillUserProcesses=no", False),
        ("KillUserProcesses=yes\nKillExcludeUsers=ada", False),
    ],
)
def test_doctor_asks_the_real_logind_whether_a_logout_ends_batches(tmp_path, monkeypatch, settings, kills):
    if os.geteuid() or not os.path.exists("/lib/systemd/systemd-logind"):
        pytest.skip("it needs root and systemd")
    bus = f"unix:abstract=pacecar-test-{os.urandom(4).hex()}"
    rules = '<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>'
    write("bus.conf", f'<busconfig><listen>{bus}</listen><policy context="default">{rules}</policy></busconfig>')
    write("etc/logind.conf", f"[Login]\nNAutoVTs=0\nReserveVT=0\n{settings}\n")
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", bus)
    monkeypatch.setenv("LOGNAME", "ada")
    script = """
        mount -t tmpfs none /run; mkdir /run/systemd; mount --bind etc /etc/systemd
        dbus-daemon --config-file=bus.conf --fork && /lib/systemd/systemd-logind
    """
    with subprocess.Popen(["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]) as logind:
        try:
            until(
                lambda: (
                    subprocess.run(["busctl", "status", "org.freedesktop.login1"], capture_output=True).returncode == 0
                )
            )
            assert logouts.kills_processes() == kills
            assert ("will end your batches when you log out" in cli("doctor").stdout) == kills
        finally:
            logind.kill()
