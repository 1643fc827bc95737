"""Batches that live on a real SSH host, as their user sees them from a laptop."""

import json
import os
import sys
from pathlib import Path

import pytest
import ssh_host
from helpers import cli, commit, json_of, start_cli, status, suite, tasks, until, write
from web.dashboard import serving

import pacecar

pytestmark = pytest.mark.root

AWAIT = "until [ -e ~/go ]; do sleep 0.02; done"


def test_a_map_runs_there_with_the_working_folder(host, monkeypatch):
    write("local_module.py", "FACTOR = 3")
    write("data.txt", "from the laptop")
    monkeypatch.syspath_prepend(".")
    laptop = os.getcwd()

    def task(x):
        import local_module

        print("working on", x)
        pacecar.log(loss=1 / x)
        return x * local_module.FACTOR, Path("data.txt").read_text(), os.uname().nodename, os.path.exists(laptop)

    batch = pacecar.map(task, [1, 2], pool="box")
    assert batch.results() == [(3, "from the laptop", "gpubox", False), (6, "from the laptop", "gpubox", False)]
    assert (batch[1].logs(), batch[1].metrics.loss.last) == ("working on 2\n", 0.5)
    assert batch.status()["host"] == "gpubox"
    assert host.path(f".pacecar/batches/{batch.id}/ledgers/1.journal").exists()
    assert not (host.top / "homes/root").exists()


@pytest.mark.parametrize(
    ("user", "shell"), [("root", "bash"), ("fishy", "fish"), ("seashell", "tcsh"), ("switcher", "fish")]
)
def test_any_login_shell_works_and_gives_its_environment(host, user, shell):
    pool = host.pool(host=f"{user}@gpubox")
    assert pacecar.map(lambda name: os.environ[name], ["FROM_LOGIN"], pool=pool).results() == [shell]


def test_only_env_and_secrets_travel_and_a_secret_is_on_no_command_line_or_disk(host, home, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr3t-value-123")
    monkeypatch.setenv("PRIVATE", "stays here")
    run = f'module load cuda; echo "$TOKEN ${{#TOKEN}} $GIVEN ${{PRIVATE:-unset}}"; {AWAIT}'
    suite(f"jobs: {{a: {{run: '{run}', pool: box, env: {{GIVEN: yes}}, secrets: [TOKEN]}}}}")
    cli("run", "-d")
    until(lambda: "unset" in cli("logs", "last", "a").stdout)
    assert cli("logs", "last", "a").stdout == "loaded cuda\n*** 16 yes unset\n"
    for path in (*Path("/proc").glob("[0-9]*/cmdline"), *host.path(".pacecar").rglob("*"), *home.rglob("*")):
        if path.is_file():
            assert b"s3cr3t" not in _content(path), path


def _content(path):
    try:
        return path.read_bytes()
    except OSError:  # it has just gone
        return b""


def test_commands_share_one_login_and_open_no_port(host):
    config = write(host.top / "forwarding", f"LocalForward 8123 localhost:22\nInclude {host.top}/config")
    pool = host.pool(ssh_options=["-F", str(config)])
    before = host.logins()
    batch = pacecar.map(abs, [-1], pool=pool)
    cli("wait", batch.id, cold=True)
    cli("rm", batch.id, cold=True)
    assert host.logins() == before + 1
    assert host.listening_on_laptop() == ""
    assert not host.path(f".pacecar/batches/{batch.id}").exists()


def test_a_jump_host_applies_and_a_second_factor_is_asked_for_once(host, monkeypatch, tmp_path):
    asker = write(tmp_path / "ask", f"#!/bin/sh\necho asked >>{tmp_path}/prompts; echo {ssh_host.PASSWORD}\n")
    asker.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(asker))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    pool = host.pool(host="careful@127.0.0.1", ssh_options=[*host.options, "-J", "gpubox", "-oHostKeyAlias=10.78.0.1"])
    batch = pacecar.map(abs, [-1], pool=pool)
    cli("wait", batch.id, cold=True)
    cli("rm", batch.id, cold=True)
    assert (tmp_path / "prompts").read_text() == "asked\n"


def test_the_batch_outlives_the_laptop_and_is_followed_and_controlled_from_it(host):
    suite(f"""
        defaults: {{pool: box, cpus: 0.1}}
        jobs:
          talks: {{run: 'echo first; {AWAIT}; echo second'}}
          stuck: {{run: sleep 600}}
          flaky: {{run: 'test $PACECAR_ATTEMPT = 2'}}
    """)
    submitter = start_cli("run")
    until(lambda: cli("logs", "last", "talks", status=None).stdout == "first\n")
    submitter.kill()
    submitter.communicate()
    host.hang_up()

    follower = start_cli("logs", "last", "talks", "-f")
    assert follower.stdout.readline() == "first\n"
    host.path("go").touch()
    assert follower.communicate(timeout=60)[0] == "second\n"
    cli("cancel", "last", "stuck")
    cli("wait", "last", status=1)
    cli("retry", "last", "flaky")
    cli("wait", "last", status=None)
    assert {name: task["state"] for name, task in tasks().items()} == {
        "talks": "passed",
        "stuck": "cancelled",
        "flaky": "passed",
    }


def test_resume_runs_only_what_is_left_with_todays_code(host):
    def first(x):
        return 1 / x

    pacecar.map(first, [0, 2], pool="box", name="sweep").wait()
    again = pacecar.map(lambda x: -x, [0, 2, 4], pool="box", name="sweep", resume=True)
    assert again.results() == [0, 0.5, -4]
    with pytest.raises(pacecar.ConfigError, match=r"lives on gpubox:~/.pacecar, and cannot move"):
        pacecar.map(lambda x: -x, [0, 2, 4, 5], name="sweep", resume=True)


def test_an_orphan_is_known_by_its_host_and_resumed_from_the_laptop(host):
    suite(f"jobs: {{a: {{run: 'echo up; {AWAIT}', pool: box}}, b: {{run: 'true', pool: box, needs: a}}}}")
    cli("run", "-d")
    until(lambda: cli("logs", "last", "a").stdout)
    host.kill_supervisors()
    until(lambda: status()["state"] == "orphaned")
    assert status()["reason"] == "its supervisor has died"
    host.path("go").touch()
    cli("resume", "last")
    assert [len(task["attempts"]) for task in tasks().values()] == [1, 1]


def test_outputs_and_large_results_come_only_when_asked_for(host):
    def task(size):
        (folder := pacecar.output_dir() / "deep").mkdir()
        (folder / "model.bin").write_bytes(os.urandom(size))
        (folder / "empty").touch(0o755)
        (folder / "best.bin").symlink_to("model.bin")
        (folder / "passwords").symlink_to("/etc/passwd")
        (pacecar.checkpoint_dir() / "step").write_text("7")
        return os.urandom(size)

    before = host.traffic()[1]
    batch = pacecar.map(task, [5_000_000], pool="box")
    batch.wait()
    batch.table()
    assert host.traffic()[1] - before < 1_000_000
    assert len(batch.results()[0]) == 5_000_000
    with pytest.warns(UserWarning, match="deep/passwords is a link that leads out of the batch's folder"):
        folder = batch[0].output_dir / "deep"
    there = host.path(f".pacecar/batches/{batch.id}/outputs/0.1/deep/model.bin").read_bytes()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        "model.bin": there,
        "best.bin": there,
        "empty": b"",
    }
    assert os.access(folder / "empty", os.X_OK)
    assert host.traffic()[1] - before < 11_500_000
    assert (batch[0].checkpoint_dir / "step").read_text() == "7"
    host.cut()
    assert batch[0].output_dir == folder.parent


def test_the_dashboard_lists_files_there_fetches_only_a_download_and_says_when_it_is_stale(host):
    run = f"cd $PACECAR_OUTPUT_DIR; echo small >a.txt; head -c 5000000 /dev/zero >b.bin; echo up; {AWAIT}"
    suite(f"jobs: {{a: {{run: '{run}', pool: box}}}}")
    batch = pacecar.run()
    until(batch[0].logs)
    before = host.traffic()[1]
    with serving(cwd="..") as server:
        files = server.json(f"task?batch={batch.id}&index=0")["files"]
        assert files == [{"path": "a.txt", "size": 6}, {"path": "b.bin", "size": 5_000_000}]
        assert server.ask(f"download/file?batch={batch.id}&index=0&path=a.txt").text == "small\n"
        assert server.ask(f"download/file?batch={batch.id}&index=0&path=../../batch.json").status == 404
        assert host.traffic()[1] - before < 1_000_000
        host.cut()
        until(lambda: "this is as last seen" in server.ask(f"batch?id={batch.id}").text)
        assert "orphaned" not in server.ask(f"batch?id={batch.id}").text


def test_metric_files_are_read_there_while_they_grow_and_judged(host):
    suite(f"""
        jobs:
          train:
            run: |
              printf 'step,loss\\n1,0.9\\n' >$PACECAR_OUTPUT_DIR/metrics.csv; {AWAIT}
              echo 2,0.4 >>$PACECAR_OUTPUT_DIR/metrics.csv
            pool: box
            gates: [loss < 0.5]
    """)
    batch = pacecar.run("pacecar.yaml")
    until(lambda: batch[0].series("loss") == [(1, 0.9)])
    host.path("go").touch()
    assert batch.wait()["passed"]
    host.cut()
    assert tasks()["train"]["metrics"]["loss"]["last"] == 0.4
    assert not (Path(batch.status()["folder"]) / "outputs").exists()


def test_history_has_the_runs_and_what_is_accepted_here_counts_there(host):
    suite("""
        jobs:
          bench:
            run: echo "{\\"speed\\":$(cat speed)}" >$TEST_OUTPUT_JSON
            pool: box
            gates: [{metric: speed, better: higher, min_history: 3}]
    """)
    write("speed", "100")
    commit()
    cli("run", "--pool", "local")
    assert "by its own history, which has 0 of its 1 runs" in cli("run").stderr
    for speed in (101, 99):
        write("speed", str(speed))
        commit()
        cli("run")
    write("speed", "50")
    commit()
    cli("run", status=1)
    assert "bench" in cli("history", "work").stdout
    cli("accept", "work", "bench")
    cli("run")
    assert tasks()["bench"]["gates"][0]["status"] == "pass"
    cli("accept", "--undo", "work", "bench")
    cli("run", status=1)


@pytest.mark.parametrize("folder", ["src", "."])
def test_the_projects_own_code_outranks_an_old_copy_that_is_installed_there(host, folder):
    write(host.path("old/mylib.py"), "SPEED = 100")
    run = "mkdir away; cd away; python -c 'import mylib, pacecar; pacecar.log(speed=mylib.SPEED)'"
    job = {"run": f"export PYTHONPATH=$PYTHONPATH:~/old; {run}".replace("mkdir", "mkdir -p"), "pool": "box"}
    suite(json.dumps({"jobs": {"a": job | {"gates": [{"metric": "speed", "better": "higher"}]}}}))
    write("pyproject.toml", "")
    write(f"{folder}/mylib.py", "SPEED = 80")
    commit()
    write(f"{folder}/mylib.py", "SPEED = 40")
    assert "-50.0%" in cli("run", "--against", "main", "--repeat", 8, status=1).stdout
    (Path("scripts")).mkdir()
    assert "and not the rest of the project" in cli("run", "--pool", "box", "--", "true", cwd="scripts").stderr


def test_a_second_submission_sends_only_what_changed(host):
    for number in range(20):
        Path(f"data{number}.bin").write_bytes(os.urandom(500_000))
    write("run.sh", "#!/bin/sh\ncat data*.bin | wc -c; echo first").chmod(0o755)
    cli("run", "--pool", "box", "--", "./run.sh")
    write("run.sh", "#!/bin/sh\ncat data*.bin | wc -c; echo second")
    Path("data0.bin").unlink()
    before = host.traffic()[0]
    assert cli("run", "--pool", "box", "--", "./run.sh").stdout.startswith("9500000\nsecond\n")
    assert host.traffic()[0] - before < 100_000


def test_an_executor_a_search_and_an_evaluation_run_there(host):
    with pacecar.Executor(pool="box") as executor:
        assert executor.submit(len, os.urandom(1_000_000)).result() == 1_000_000
        assert executor.submit(lambda: os.uname().nodename).result() == "gpubox"

    search = pacecar.search(lambda params: params["x"], {"x": [3, 1, 2]}, minimize="result", sampler="grid", pool="box")
    assert search.best().params.x == 1

    rows = [{"n": number} for number in range(4)]
    done = pacecar.evaluate(rows, lambda row: "x" * 300_000 * row["n"], lambda row, out: len(out) > 0, pool="box")
    assert done.score == 0.75
    assert sorted(len(sample.output) for sample in done.samples) == [0, 300_000, 600_000, 900_000]


def test_doctor_checks_the_host_and_installs_this_version_there(host, home):
    checks = {check["name"]: check for check in json_of("doctor", "--pool", "box")["checks"]}
    assert [checks[name]["status"] for name in ("login", "remote", "scheduler", "task")] == ["ok"] * 4
    assert f"pacecar {pacecar.__version__} on Python" in checks["remote"]["message"]

    # The host reaches no package index, so its Python borrows the dependencies.
    import site

    host.run(f"cd {host.top}/homes/root && {sys.executable} -m venv --without-pip env")
    next(host.path("env").glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(site.getsitepackages()[0])
    pool = pacecar.core.strict_json.dumps(host.pool(python="~/env/bin/python"))
    suite(f"pools: {{bare: {pool}}}\njobs: {{a: {{run: 'true', pool: bare}}}}")
    offer = "pacecar doctor --pool bare --install"
    assert "/env/bin/python has no pacecar. To install this one" in cli("run", status=None).stderr
    assert offer in cli("doctor", "--pool", "bare", status=1).stdout
    assert "ran on bare" in cli(*offer.split()[1:]).stdout
    assert host.path("env/bin/pacecar").exists()
    cli("run")
