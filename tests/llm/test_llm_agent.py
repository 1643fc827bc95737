"""Agent and its typed functions, against a chat endpoint on loopback."""

import asyncio
import contextlib
import dataclasses
import pickle
import re
import threading
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import cloudpickle
import pytest
from helpers import ROOT, cli, python, write
from pydantic import Field
from scripted import call, results, serving

import pacecar
from pacecar import ConfigError
from pacecar.llm import Agent, Chat, exact, run_python


@pytest.fixture
def model(monkeypatch):
    with serving(monkeypatch) as model:
        yield model


def run(*tools, row="Go", **options):
    return asyncio.run(Agent(Chat("m"), tools, **options)(row))


def divide(a: int, b: int = 1) -> float:
    """Divide a by b."""
    return a / b


@dataclasses.dataclass
class Point:
    x: int


def test_an_episode_holds_only_the_row_the_replies_and_the_results(model):
    model.turns = [[call("divide", a=6, b=4)]]
    assert run(divide) == "1.5"
    properties = {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}}
    schema = {"type": "object", "properties": properties, "required": ["a"], "additionalProperties": False}
    function = {"name": "divide", "description": "Divide a by b.", "parameters": schema}
    assert model.bodies[-1] == {
        "model": "m",
        "tools": [{"type": "function", "function": function}],
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": None, "tool_calls": model.turns[0]},
            {"role": "tool", "tool_call_id": "id-divide", "content": "1.5"},
        ],
    }


def test_arguments_arrive_as_their_types(model):
    async def move(json: "list[Point]", title: Annotated[Literal["up"], Field(description="Where")], by, step=0):
        return {"to": Point(json[0].x + by + step), "way": title}

    model.turns = [[call("move", json=[{"x": 1}], title="up", by=2)]]
    assert run(partial(move, step=10)) == '{"to":{"x":13},"way":"up"}'
    shown = model.bodies[0]["tools"][0]["function"]["parameters"]["properties"]
    assert (list(shown), shown["title"]["description"]) == (["json", "title", "by"], "Where")


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (call("divide", a=1, b=0), "ZeroDivisionError: division by zero"),
        (call("divide", a="one"), "a: Input should be a valid integer"),
        (call("divide", c=1), "a: Field required; c: Extra"),
        (call("divide", ""), "a: Field required"),
        (call("divide", '{"a": 1'), 'not valid JSON.*{"a": 1'),
        (call("divide", "[1]"), "must be a JSON object"),
        (call("times", a=1), "no tool named 'times'. The tools are: divide"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(model, asked, told):
    model.turns = [[asked, call("divide", a=2)]]
    assert run(divide) == "2.0"
    assert re.match(f"Error: .*{told}", model.results[0])
    assert re.fullmatch("{.*}", model.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"])


def test_a_call_with_no_id_and_parsed_arguments(model):
    model.turns = [[{"function": {"name": "divide", "arguments": {"a": 2}}}]]
    assert run(divide) == "2.0"
    _, asked, result = model.bodies[1]["messages"]
    assert asked["tool_calls"] == [call("divide", a=2) | {"id": result["tool_call_id"]}]


def test_plain_tools_of_many_episodes_run_at_once(model):
    everyone = threading.Barrier(40)  # more than asyncio's own pool has threads

    def meet() -> str:
        everyone.wait(60)
        return "met"

    async def main():
        return await asyncio.gather(*(Agent(Chat("m"), [meet])("Go") for _ in range(40)))

    model.turns = [[call("meet")]]
    assert asyncio.run(main()) == ["met"] * 40


@pytest.mark.parametrize("limit", [{"max_turns": 3}, {"token_limit": 29}])
def test_a_limit_ends_the_episode_which_is_scored(model, limit):
    model.turns = [[call("divide", a=1), call("divide")]] * 9
    result = pacecar.evaluate(["Go"], Agent(Chat("m"), [divide], **limit), lambda row, output: output == "")
    assert (result.score, result.errors, len(model.bodies)) == (1, 0, 3)
    assert [result.metrics[name] for name in ("turns", "tool_calls", "tool_errors", "limit_reached")] == [3, 6, 3, 1]


def test_a_token_limit_that_cannot_be_counted(model):
    model.usage = None
    with pytest.raises(ConfigError, match="reports no usage"):
        run(token_limit=10)
    assert "tools" not in model.bodies[0]


def test_a_rows_own_tools_are_sent(model):
    own = [{"type": "function", "function": {"name": name, "description": "the row's"}} for name in ("divide", "x")]
    model.turns = [[call("divide", a=2)]]
    assert run(divide, run_python, row={"question": "Go", "tools": own}) == "2.0"
    assert model.bodies[0]["tools"][:2] == own
    assert [tool["function"]["name"] for tool in model.bodies[0]["tools"]] == ["divide", "x", "run_python"]


def test_context(model):
    events = []

    @contextlib.asynccontextmanager
    async def shelf(row):
        events.append("enter")
        yield [row]
        events.append("leave")

    def look(context: "NotImported") -> str:  # noqa: F821
        return context[0]

    model.turns = [[call("look", context=["forged"]), call("look")]]
    agent = Agent(Chat("m"), [look], context=shelf)
    assert (asyncio.run(agent("Go", context=["held"])), events) == ("held", [])
    assert (asyncio.run(agent("Go")), events) == ("Go", ["enter", "leave"])
    assert "context: Extra" in model.results[0]
    assert model.bodies[0]["tools"][0]["function"]["parameters"]["properties"] == {}
    with pytest.raises(ConfigError, match="look takes a context"):
        run(look)


def test_it_pickles_and_knows_what_decides_its_answers(model):
    def shift(point: "Point") -> int:
        return point.x + 1

    agent = Agent(Chat("m"), [shift, partial(run_python, timeout=1)])
    model.turns = [[call("shift", point={"x": 1})]]
    loaded = pickle.loads(cloudpickle.dumps(agent))
    assert asyncio.run(loaded("Go")) == "2"
    assert (repr(loaded), loaded._settings()) == (repr(agent), agent._settings())
    assert repr(agent).endswith("tools=['shift', 'run_python'], max_turns=50)")
    shift.__doc__ = "Shift it."
    others = [Agent(Chat("m"), agent.tools), Agent(Chat("m")), Agent(Chat("n")), Agent(Chat("m"), token_limit=9)]
    assert len({repr(one._settings()) for one in (agent, *others)}) == 5


@pytest.mark.slow
def test_a_scripts_own_types_reach_a_worker(model):
    model.turns = [[call("paint", box={"size": 1}, pen={"color": "red"})]]
    python("""
        from __future__ import annotations
        import dataclasses, enum, pydantic, pacecar
        from pacecar.llm import Agent, Chat

        class Color(enum.Enum):
            RED = "red"

        class Pen(pydantic.BaseModel):
            color: Color

        @dataclasses.dataclass
        class Box:
            size: int

        def paint(box: Box, pen: Pen):
            return f"{box.size} {pen.color.name}"

        pacecar.evaluate(["Go"], Agent(Chat("m"), [paint]), lambda row, output: 1, pool="local").check()
    """)
    assert model.results == ["1 RED"]


def takes_a_lock(lock: threading.Event): ...


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chat": "gpt"}, "takes a Chat"),
        ({"tools": divide}, "list of functions"),
        ({"tools": [{"type": "function"}]}, "a tool is a function"),
        ({"tools": [lambda: 1]}, "with a name"),
        ({"tools": [divide, divide]}, "two tools are named divide"),
        ({"tools": [takes_a_lock]}, "takes_a_lock cannot be a tool.*Event"),
        ({"max_turns": 0}, "above 0"),
        ({"context": contextlib.AsyncExitStack()}, "function of the row"),
    ],
)
def test_bad_settings(model, options, words):
    with pytest.raises(ConfigError, match=words):
        Agent(**{"chat": Chat("m"), **options})


def test_no_sandbox_fails_the_sample_and_the_model_is_not_told(model, monkeypatch, tmp_path):
    def wrapper(code: str) -> str:
        return run_python(code).stdout

    monkeypatch.setattr("shutil.which", lambda name: None)
    for tool in (run_python, wrapper):
        model.turns = [[call(tool.__name__, code="print(1)")]]
        with pytest.raises(ConfigError, match="allow_unsandboxed=True"):
            run(tool)
    assert [results(body) for body in model.bodies] == [[], []]


def test_the_model_cannot_set_the_sandboxs_options(model):
    model.turns = [[call("run_python", code="print(1)", allow_unsandboxed=True)]]
    assert "allow_unsandboxed: Extra" in run(run_python)
    assert list(model.bodies[0]["tools"][0]["function"]["parameters"]["properties"]) == ["code"]


def test_the_transcript_has_the_results_that_no_request_follows(model):
    model.turns = [[call("divide", "{"), call("divide", a=2)]] * 2
    result = pacecar.evaluate([{"question": "Go", "answer": "x"}], Agent(Chat("m"), [divide], max_turns=2), exact)
    assert [message["role"] for message in result.samples[0].messages] == ["user", *["assistant", "tool", "tool"] * 2]


EXAMPLES = re.findall(r"(?ms)^```py\n(.*?)^```$", (ROOT / "docs/agents.md").read_text())
SERVER = EXAMPLES.pop(2)


@pytest.mark.parametrize("number", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, len(EXAMPLES)))])
def test_the_how_to(model, number):
    arguments = {
        "multiply": {"a": 1234, "b": 5678},
        "take": {"item": "bolt"},
        "run_python": {"code": "print(1234*5678)"},
    }

    def answer(body):
        if "tools" not in body:
            return "def double(x):\n    return 2 * x"
        name = body["tools"][0]["function"]["name"]
        return f"It is {results(body)[0]}." if results(body) else [call(name, **arguments[name])]

    model.answer = answer
    write("server.py", SERVER)
    printed = python(EXAMPLES[number]).stdout
    assert pacecar.load("last").evaluation.score == 1
    assert number or printed.endswith("1.0 2.0 1.0\n")


@pytest.mark.parametrize("value", [None, "state"])
def test_an_evaluation_enters_the_context_once_and_holds_it_through_scoring(model, value):
    events = []

    @contextlib.asynccontextmanager
    async def held(row):
        events.append("enter")
        yield value
        events.append("leave")

    def look(context=None) -> str:
        return str(context)

    def score(row, output):
        events.append(output)
        return 1

    model.turns = [[call("look")]]
    pacecar.evaluate(["Go"], Agent(Chat("m"), [look], context=held), score)
    assert events == ["enter", str(value), "leave"]


def test_the_command_shows_what_a_whole_episode_spent_and_where_its_transcript_is(model):
    model.turns = [[call("divide", a=6, b=4)]]
    agent = Agent(Chat("m", prices=(1, 1)), [divide])
    result = pacecar.evaluate(["Go", "Again"], agent, lambda row, output: {"score": 1, "length": 3}, samples=2)
    sample = result.samples[0]
    assert f" tokens={sample.metrics['tokens']:.0f} " in cli("tasks", "last").stdout.splitlines()[1]
    assert "length=3" in result.summary()
    assert "tool_errors=0" in result.summary()
    path = re.search(r"its transcript is in (.+)\. To read", cli("logs", "last", 0).stderr)[1]
    assert len(Path(path).read_text().splitlines()) == len(sample.messages) == 4
