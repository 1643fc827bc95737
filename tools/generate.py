"""Writes what is generated from the declarations of options. Run it with `make generate`; a test holds it current.

- `docs/suite.schema.json`, the JSON Schema of a suite file.
- `src/pacecar/client/keywords.py`, from which editors and type checkers know each keyword of `map` and the like.
- In the docs, the table after each `<!-- options: MODULE:CLASS [key ...][, MODULE:CLASS ...] -->`. It lists the keys
  that follow a class's name, or else all the options that the class itself declares.
"""

import json
import pkgutil
import re
import textwrap
from pathlib import Path

from pacecar.client.submit.maps import MapOptions, MapSearchOptions
from pacecar.client.submit.options import RunOptions
from pacecar.client.suite import keys
from pacecar.core import settings
from pacecar.evals.options import EvalOptions

ROOT = Path(__file__).resolve().parent.parent
TABLE = re.compile(r"(?m)^(<!-- options: (.+?) -->\n)(?:\|.*\n)*")
UNITS = {settings.DURATION.accepts: "duration", settings.SIZE.accepts: "size"}
JSON_TYPES = {"string": "text", "array": "list", "object": "mapping"}
HEAD = '''"""The keyword arguments of `map`, `run` and `evaluate`, for editors and type checkers.

`make generate` writes this file from the options' declarations. Change those, and not this.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

import pacecar
'''


def typed_dict(name, base, options):
    lines = [f"\n\nclass {name}({base}, total=False):"]
    for key, option in options.items():
        doc = "\n    ".join(textwrap.wrap(option.doc, 110))
        lines += [f"    {key}: {option.parser.accepts} | None".replace("'", '"'), f'    """{doc}"""']
    return "\n".join(lines) + "\n"


def keywords():
    of_map, of_run, of_eval = (dict(kind.declared()) for kind in (MapOptions, RunOptions, EvalOptions))
    del of_run["select"]  # a parameter of its own
    tasks = {key: option for key, option in of_map.items() if of_run.get(key) == option}
    common = {key: option for key, option in tasks.items() if of_eval.get(key) == option}
    classes = [
        ("_Common", "TypedDict", common, {}),
        ("_Tasks", "_Common", tasks, common),
        ("MapKeywords", "_Tasks", of_map, tasks),
        ("SearchKeywords", "MapKeywords", dict(MapSearchOptions.declared()), of_map),
        ("RunKeywords", "_Tasks", of_run, tasks),
        ("EvalKeywords", "_Common", of_eval, common),
    ]
    return HEAD + "".join(
        typed_dict(name, base, {key: option for key, option in options.items() if key not in inherited})
        for name, base, options, inherited in classes
    )


def listed_options(marker):
    """Return the declarations that a table's marker names, by key."""
    options = {}
    for part in marker.split(","):
        name, *chosen = part.split()
        kind = pkgutil.resolve_name(f"pacecar.{name}")
        own = [key for key, option in kind.declared().items() if option.attribute in kind.__annotations__]
        options |= {key: kind.declared()[key] for key in chosen or own}
    return options


def schema_types(schema):
    """Return the types that a JSON Schema allows, in words that suit both YAML and Python."""
    if "enum" in schema:
        return [f"`{choice}`" for choice in schema["enum"]]
    if forms := schema.get("anyOf"):
        if forms[0].get("items") == forms[1]:  # a list, for which one item alone will do
            return ["list"]
        return [name for form in forms for name in schema_types(form)]
    names = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return [JSON_TYPES.get(name, name) for name in names if name != "number" or len(names) == 1]  # text may be digits


def type_name(parser):
    if parser is settings.DATE:
        return "date"
    if parser.accepts in UNITS:
        names = [UNITS[parser.accepts]]
    elif parser.schema:
        names = schema_types(parser.schema)
    else:  # only Python can give it. GitHub and MkDocs disagree on how to escape a `|` in a table, so there is none.
        names = [f"`{name}`" for name in parser.accepts.split(" | ")]
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last


def table(match):
    rows = (
        f"| `{key}` | {type_name(option.parser)} | {option.doc.removesuffix('.')} |\n"
        for key, option in listed_options(match[2]).items()
    )
    return f"{match[1]}| Option | Type | Meaning |\n|---|---|---|\n{''.join(rows)}"


def files():
    """Return what each generated file should hold."""
    return {
        ROOT / "docs/suite.schema.json": json.dumps(keys.schema(), indent=2) + "\n",
        ROOT / "src/pacecar/client/keywords.py": keywords(),
        **{page: TABLE.sub(table, page.read_text()) for page in ROOT.glob("docs/**/*.md")},
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
