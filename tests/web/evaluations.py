"""Runs the evaluations that test_evaluation_pages.py reads. Its model is a function behind a server on loopback."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import pacecar
from pacecar.llm import Agent, Chat, Judge, last_number

scripted = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "llm/scripted.py")))
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TAGS = "<img src=x onerror=alert(1)>"


def calculate(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


def model(body):
    """The old model multiplies wrongly in rows 0 and 1, and the new one in rows 1 to 4."""
    question = body["messages"][-1]["content"]
    if body["model"] == "judge":
        right = re.search(r"<reference>\n(\d+)\n.*is \1\.", question, re.S)
        return f"The response {'matches' if right else 'misses'} the reference.\nScore: {0.9 if right else 0.1}"
    if results := scripted.results(body):
        return f"<think>The tool has answered, so I need only repeat it.</think>The product is {results[-1]}."
    a, b = map(int, re.findall(r"\d+", question))
    slips = b - 10 in (range(2) if body["model"] == "old" else range(1, 5))
    return [scripted.call("calculate", a=a, b=b + slips)]


def agents():
    rows = [
        {"id": f"q{n}", "question": f"What is 1234 times {10 + n}?", "answer": 1234 * (10 + n)}
        | {"subject": ("algebra", "geometry")[n // 6], "level": n % 3}
        for n in range(12)
    ]
    with pytest.MonkeyPatch.context() as patch, scripted.serving(patch) as server:
        server.answer = model
        for name in ("old", "new"):
            agent = Agent(Chat(name, system="End with the number.", prices=(100, 200)), tools=[calculate])
            score = {"exact": last_number, "judge": Judge(Chat("judge", prices=(100, 200)))}
            pacecar.evaluate(rows, agent, score, samples=2, name=name, by="subject", budget={"cost": 2})


def conversations():
    """Outputs that are conversations, as a rollout with a client of its own returns them."""
    call = {"id": "c", "function": {"name": "run", "arguments": json.dumps({"code": "x = 1\nprint(x)"})}}
    blocks = [
        {"type": "thinking", "thinking": "A private thought."},
        {"type": "text", "text": TAGS},
        {"type": "tool_use", "id": "t", "name": "look_up", "input": {"city": "Paris"}},
    ]
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    elsewhere = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/cat.png"}}
    outputs = {
        "many": [{"role": ("user", "assistant")[n % 2], "content": f"Message {n + 1}."} for n in range(242)],
        "long": [{"role": "assistant", "content": "word " * 5600 + "the very end"}],
        "blocks": [
            {"role": "user", "content": [{"type": "text", "text": "What is this?"}, picture, elsewhere]},
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Sunny"}]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "Error: NameError"},
        ],
        "odd": [{"role": None, "content": 5, "tool_calls": [None, {"function": 3}], "usage": "much"}],
    }
    pacecar.evaluate([{"id": key} for key in outputs], lambda row: outputs[row["id"]], lambda *_: 0, name="talks")


def rewards():
    """Scores from -60 to 59, over three pages."""
    rows = [{"id": f"r{n}", "n": n} for n in range(120)]
    score = {"reward": lambda row, output: output * 7 % 120 - 60, "length": lambda row, output: 500 - output}
    pacecar.evaluate(rows, lambda row: row["n"], score, name="rewards")


def loop():
    """Step 2 fails, for its errors and for its gate."""
    for step in range(4):

        def rollout(row, step=step):
            print(f"rolling out {row['id']}")
            return 1 / 0 if step == 2 and row["id"] < 2 else step != 2 and row["id"] < 6 + step

        rows = [{"id": n} for n in range(10)]
        pacecar.evaluate(rows, rollout, lambda row, output: output, name="loop", step=step, gates=["score >= 0.5"])


if __name__ == "__main__":
    for run in (agents, conversations, rewards, loop):
        run()
