"""Lays out messages, rows and outputs for reading. It knows OpenAI's, Anthropic's and Inspect's shapes of a message.

Nothing is shortened here, and what is not understood is shown as JSON.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pacecar.core.terminal import one_line
from pacecar.llm.rows import QUESTIONS, find, split_reasoning

_SHORT_ARGUMENT = 80  # characters. A longer one is shown below its call
_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[\w+/=]+", re.ASCII)
_USUAL_ENDS = ("stop", "tool_calls", "end_turn", "tool_use")


@dataclass
class Block:
    kind: Literal["text", "data", "reasoning", "image", "call", "result"]
    text: str = ""  # an image's is a data URL
    label: str = ""
    inner: list[Block] = field(default_factory=list)  # a call's long arguments and its result; a result's content
    call_id: str = ""
    failed: bool = False


@dataclass
class Turn:
    role: str  # or the name of a row's field
    blocks: list[Block]
    about: list[str] = field(default_factory=list)
    is_message: bool = True


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, dict) and "role" in turn for turn in value)


def turns(messages: list[dict[str, Any]]) -> list[Turn]:
    """Return a turn for each message. A tool's result goes with its call, and not in a turn of its own."""
    found, unanswered = [], dict[str, list[Block]]()
    for message in messages:
        own = []
        for block in (blocks := list(_blocks(message))):
            if block.kind == "result" and unanswered.get(block.call_id):
                unanswered[block.call_id].pop(0).inner.append(block)
            else:
                own.append(block)
        if calls := [block for block in own if block.kind == "call"]:
            unanswered = {one.call_id: [call for call in calls if call.call_id == one.call_id] for one in calls}
        if own or not blocks:
            found.append(Turn(str(message.get("role")), own, _about(message)))
    return found


def parts(value: Any) -> list[Turn]:
    """Split a row or an output into its fields, and a conversation into its turns."""
    if is_chat(value) or (is_chat([value]) and value.keys() & {"content", "tool_calls"}):
        return turns(value if isinstance(value, list) else [value])
    fields = value.items() if isinstance(value, dict) and value else [("", value)]
    return [
        part
        for key, item in fields
        for part in (turns(item) if is_chat(item) else [Turn(key, _field(item), is_message=False)])
    ]


def abridged(value: Any) -> str:
    """Put a value on one line: a conversation's last words, a row's question, or else its fields other than its id."""
    question = find(value, QUESTIONS)
    shown = value if question is None else question
    laid_out = parts(shown[-1:] if is_chat(shown) else shown)
    blocks = (block for part in laid_out if part.role != "id" for block in part.blocks)
    words = (block.text or " ".join(one.text for one in block.inner) for block in blocks if _has_words(block))
    return one_line(" · ".join(words), 240)


def _has_words(block: Block) -> bool:
    return block.kind not in ("reasoning", "image")


def _field(value: Any) -> list[Block]:
    if not isinstance(value, str):
        return [_data(value)]
    return [Block("image", value)] if _IMAGE.fullmatch(value) else list(_thought_and_text(value))


def _data(value: Any, label: str = "") -> Block:
    text = json.dumps(value, ensure_ascii=False)
    return Block(
        "data", text if len(text) <= _SHORT_ARGUMENT else json.dumps(value, ensure_ascii=False, indent=2), label
    )


def _thought_and_text(text: str) -> Iterator[Block]:
    thought, answer = split_reasoning(text)
    yield from [Block("reasoning", thought)] if thought else []
    yield from [Block("text", answer)] if answer else []


def _blocks(message: dict[str, Any]) -> Iterator[Block]:
    content = message.get("content")
    if message.get("role") in ("tool", "function"):
        yield _result(content or message.get("error"), message.get("tool_call_id"), bool(message.get("error")))
        return
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        yield Block("reasoning", reasoning if isinstance(reasoning, str) else _data(reasoning).text)
    thinks = message.get("role") == "assistant" and isinstance(content, str)
    yield from _thought_and_text(str(content)) if thinks else _content(content)
    if refusal := message.get("refusal"):
        yield Block("text", str(refusal), "refusal")
    calls = message.get("tool_calls") or message.get("function_call") or []
    yield from map(_call, calls if isinstance(calls, list) else [calls])


def _content(content: Any) -> Iterator[Block]:
    for part in content if isinstance(content, list) else [] if content in (None, "") else [content]:
        yield _part(part) if isinstance(part, dict) else Block("text", part) if isinstance(part, str) else _data(part)


def _part(part: dict[str, Any]) -> Block:
    kind = str(part.get("type", ""))
    if kind in ("thinking", "reasoning") and isinstance(thought := part.get(kind), str):
        return Block("reasoning", thought)
    if isinstance(part.get("text"), str):
        return Block("text", part["text"])
    if kind == "tool_use":
        return _call(part)
    if kind == "tool_result":
        return _result(part.get("content"), part.get("tool_use_id"), bool(part.get("is_error")))
    source = part.get("image_url") or part.get("image") or part.get("source")
    if isinstance(source, dict):
        source = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
    # An image at an address stays text, so that opening a page asks nothing of another server.
    return Block("image", source) if isinstance(source, str) and _IMAGE.fullmatch(source) else _data(part, kind)


def _call(call: Any) -> Block:
    if not isinstance(call, dict):
        return _data(call, "call")
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = function.get("name") or call.get("function"), function.get("arguments") or call.get("input") or {}
    given = _parsed(arguments)
    if not isinstance(given, dict):
        return Block("call", f"{name}({arguments})", call_id=str(call.get("id") or ""))
    shown, long = [], []
    for key, value in given.items():
        text = json.dumps(value, ensure_ascii=False)
        if len(text) > _SHORT_ARGUMENT or (isinstance(value, str) and "\n" in value):
            long.append(Block("data", value, key) if isinstance(value, str) else _data(value, key))
            text = "…"
        shown.append(f"{key}={text}")
    return Block("call", f"{name}({', '.join(shown)})", inner=long, call_id=str(call.get("id") or ""))


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _result(content: Any, call_id: Any, failed: bool) -> Block:
    parsed = _parsed(content) if isinstance(content, str) else None
    inner = [_data(parsed)] if isinstance(parsed, dict | list) else list(_content(content))
    failed = failed or (isinstance(content, str) and content.startswith("Error: "))  # as an `Agent` words it
    return Block("result", inner=inner, call_id=str(call_id or ""), failed=failed)


def _about(message: dict[str, Any]) -> list[str]:
    usage = message["usage"] if isinstance(message.get("usage"), dict) else {}
    known = {key: value for key, value in usage.items() if isinstance(value, int | float)}
    split = [
        f"{known[key]:,} {word}" for key, word in (("input_tokens", "in"), ("output_tokens", "out")) if key in known
    ]
    tokens = f"tokens: {', '.join(split)}" if split else f"{known['tokens']:,} tokens" if "tokens" in known else None
    ended = message.get("finish_reason")
    about = [
        message.get("name"),
        message.get("model"),
        tokens,
        ended and ended not in _USUAL_ENDS and f"ended by {ended}",
    ]
    return [str(words) for words in about if words]
