"""The docs mention everything, their links lead somewhere, and their examples run."""

import inspect
import os
import re
import shlex
import subprocess
import sys
import textwrap
from itertools import takewhile
from pathlib import Path

import click
import pytest
from helpers import ROOT, python, suite, write
from released import surface

import pacecar
from pacecar.cli.main import cli as commands
from pacecar.client.submit import config, gate_options, start, yaml_tree
from pacecar.client.submit.options import RunOptions
from pacecar.client.suite import compile, keys
from pacecar.store.home import home

pytestmark = pytest.mark.filterwarnings("ignore:.*there is no .*.py in")  # the examples name the reader's scripts

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
TEXT = "\n".join(page.read_text() for page in PAGES)
OPERATORS = tuple("|&;<>()")
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")


def blocks(language):
    """Each is named by its page and line. The fence may be indented, as in a list."""
    for page in PAGES:
        text = page.read_text()
        for block in FENCE.finditer(text):
            if block[1] == language:
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}")


def public(names):
    return [name for name in names if not name.startswith("_")]


NAMES = {group: kind.declared() for group, kind in surface.declarations().items()} | {
    "threshold gate key": gate_options.ThresholdOptions.declared(),
    "history gate key": gate_options.HistoryGateOptions.declared(),
}
# Where under docs/ each group of names belongs: `page` or `page#Section`. A name must be in the first column of a table
# there.
TASK_SETTINGS = "suites.md#Task settings"
PLACES = {
    "map option": ["python.md#Options", TASK_SETTINGS],
    "run option": ["python.md#Options", TASK_SETTINGS],
    "evaluate option": ["evaluations.md#Options", "python.md#Options", TASK_SETTINGS],
    "suite key": ["suites.md#Top-level keys", "nightly.md", "pull-requests.md"],
    "job key": ["suites.md#Job keys", TASK_SETTINGS, "nightly.md"],
    "search key": ["search.md"],
    "config key": ["pools.md#The configuration file"],
    "limits key": ["pools.md#Limits"],
    "smtp key": ["nightly.md#Recipients"],
    "service key": ["nightly.md#Recipients"],
    "rule key": ["failures.md#Your own rules"],
    "threshold gate key": ["gates.md"],
    "history gate key": ["history.md#Gates against history", "gates.md"],
    "local key": ["pools.md"],
    "inline key": ["pools.md"],
    **{
        f"{engine} key": [f"engines/{engine}.md", "clusters.md", "pools.md"]
        for engine in ("slurm", "kubernetes", "htcondor", "ray")
    },
}


def names_in(place):
    page, _, section = place.partition("#")
    text = (ROOT / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    text = " ".join(re.findall(r"(?m)^\| (.*?) \|", text))
    return {*re.findall(r"`(?:with )?(\w+)[`(]", text), *re.findall(r"(?m)^## (\w+)$", text)}


@pytest.mark.parametrize("group", NAMES)
def test_every_setting_is_documented(group):
    places = PLACES[group]
    assert set(NAMES[group]).difference(*map(names_in, places)) == set(), f"describe them in {' or '.join(places)}"


def test_a_setting_that_is_only_mentioned_or_is_on_another_page_is_noticed():
    places = (TASK_SETTINGS, "python.md#Options", "pools.md#Limits")
    assert ["timeout" in names_in(place) for place in places] == [True, False, False]


def test_the_reference_describes_every_public_name():
    listed = re.findall(r"(?m)^::: pacecar\.(\w+)$", (ROOT / "docs/reference/python.md").read_text())
    assert sorted(listed) == sorted([*pacecar.__all__, "llm"])
    described = {name: getattr(pacecar, name) for name in pacecar.__all__}
    for kind in (pacecar.Batch, pacecar.Task, pacecar.Evaluation):
        described |= {f"{kind.__name__}.{name}": vars(kind)[name] for name in public(vars(kind))}
    assert [name for name, one in described.items() if not inspect.getdoc(one)] == []


def test_every_command_and_flag_has_help_for_the_reference():
    for name, command in commands.commands.items():
        flags = [param for param in command.params if isinstance(param, click.Option) and not param.hidden]
        assert [one.name for one in (command, *flags) if not one.help] == [], name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor and path.parent.name != "reference":  # those anchors are generated, and `make docs` checks them
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def play(text):
    """Do what a page tells its reader to do, and yield each command, the output shown for it, and its process.

    A block whose first line is `# NAME.py` or `# NAME.yaml` is that file, or as a `diff` an edit to it. In a `console`
    block, the lines that start with `$` are commands.
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env |= {"PYTHONUNBUFFERED": "1"}
    for language, body in FENCE.findall(text):
        if language == "diff":
            path, lines = Path(FILE_NAME.match(body)[1]), body.splitlines(keepends=True)[1:]
            old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
        elif name := FILE_NAME.match(body):
            write(name[1], body)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body):
                streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
                yield command, shown, subprocess.run(["bash", "-c", command], env=env, text=True, **streams)


def steady_lines(output):
    """Return the lines, less what differs from run to run: ids, times, paths and padding."""
    output = re.sub(r"\b[0-9a-f]{10}\b|\d{4}-\d\d-\d\d( \d\d:\d\d)?|\b[\d.]+m?s\b|(?<![\w.])/[\w./-]+", "*", output)
    return [" ".join(line.split()) for line in output.splitlines() if line.strip() not in ("", "...")]


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda one: one.name)
def test_a_page_shows_what_its_commands_print(page):
    for command, shown, done in play(page.read_text()):
        printed = steady_lines(done.stdout)
        assert [line for line in steady_lines(shown) if line not in printed] == [], f"$ {command}\n{done.stdout}"
        assert shown or done.returncode == 0, f"$ {command}\n{done.stdout}"


def test_only_what_differs_from_run_to_run_is_overlooked():
    assert steady_lines("0123456789  took 1.5s in /a/b.py: 2 passed, loss=0.3\n...") == [
        "* took * in *: 2 passed, loss=0.3"
    ]


@pytest.mark.parametrize("code", [block for block in blocks("python") if not FILE_NAME.match(block.values[0])])
def test_python_examples(code):
    if "evaluation_test" in code:
        python(f"import pytest; raise SystemExit(pytest.main([{str(write('test_example.py', code))!r}]))")
    else:
        python(code)
    assert pacecar.load("last").status()["passed"]


def test_the_readmes_sweep_prints_what_it_says():
    sweep = next(body for language, body in FENCE.findall((ROOT / "README.md").read_text()) if language == "python")
    assert sweep.endswith(f"# {python(sweep).stdout}")


def load_yaml(text):
    """As config.yaml, a suite, a suite's top without jobs, or a job's keys. Another program's YAML is fenced `yml`."""
    top = yaml_tree.load(suite(text)).keys()
    if top <= config.ConfigFile.declared().keys():
        write(home() / "config.yaml", text)
    else:
        if "jobs" not in top and top <= keys.Suite.declared().keys():
            suite(text + "jobs: {job: {run: x}}")
        elif "jobs" not in top:
            suite("jobs:\n  job:\n" + textwrap.indent("run: x\n" * ("run" not in top) + text, "    "))
        start.check(compile.compile_suite(Path("pacecar.yaml"), RunOptions()).plan, tools=False)
    pools = config.Config(yaml_tree.load(Path("pacecar.yaml")).get("pools"))
    for name in pools.defined:  # a pool's values are read only when it is used
        pools.use(name)


@pytest.mark.parametrize("text", list(blocks("yaml")))
def test_yaml_examples(text, monkeypatch):
    for name in config.VARIABLE.findall(text):
        monkeypatch.setenv(name, "https://example.com")
    load_yaml(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jobs: {a: {run: x, gates: [loss =< 1]}}", "is not a gate"),
        ("jobs: {a: {run: x, pool: kubernetes}}", "needs an `image`"),
        ("timezone: Mars", "is not a time zone"),
        ("timout: 1h", "Did you mean 'timeout'"),
        ("pools: {p: {engine: slurm, time_limit: soon}}", "is not a duration"),
        ("smtp: {hots: x}", "Did you mean 'host'"),
    ],
)
def test_a_wrong_yaml_example_is_noticed(text, message):
    with pytest.raises(pacecar.ConfigError, match=message):
        load_yaml(text + "\n")


def parse_commands(script):
    """Has click parse each `pacecar ...` of a script, and runs none."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.shlex(re.sub(r" \d>", " >", line), posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for word in words:
            if word == "pacecar" and (arguments := list(takewhile(lambda one: not one.startswith(OPERATORS), words))):
                name, command, rest = commands.resolve_command(context := click.Context(commands), arguments)
                command.make_context(name, rest, context)


@pytest.mark.parametrize("script", list(blocks("sh")))
def test_shell_examples(script, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda _, value, *__: Path(value))  # their files are invented
    parse_commands(script)


@pytest.mark.parametrize(
    "script", ["pacecar rum", "A=1 pacecar run --smok # x", "pacecar files", "pacecar ls | cat && pacecar status a b"]
)
def test_a_wrong_shell_example_is_noticed(script):
    with pytest.raises(click.UsageError):
        parse_commands(script)


def unknown_words(text):
    """Synopses and commands inside sentences cannot be parsed, but their names and flags must exist."""
    for name, rest in re.findall(r"(?m)(?:^|`|: |&& )pacecar ([a-z]+)\b((?: (?!-- )[^\s`#]+)*)", text):
        if name not in commands.commands:
            yield name
            continue
        flags = {flag for param in commands.commands[name].params for flag in (*param.opts, *param.secondary_opts)}
        yield from set(re.findall(r"(?<=[ \[])--?[a-z][\w-]*", rest)) - flags - {"--help"}


def test_commands_that_are_mentioned_exist():
    assert list(unknown_words("`pacecar rum`\npacecar ls [-n N] [--al]")) == ["rum", "--al"]
    code = re.findall(r"(?s)```.*?```|`[^`]+`", TEXT)
    assert list(unknown_words("\n".join(code))) == []


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`((?:\w+/)+\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src/pacecar" / path).exists() and not (ROOT / path).exists()] == []
