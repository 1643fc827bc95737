"""Likely mistakes in a job's command. A shell can do anything, so they are only warned of."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from pacecar.core.errors import nearest
from pacecar.suite.jobs import Draft


def of_job(draft: Draft, cwd: str) -> Iterator[str]:
    values = draft.values
    text = values["run"] if isinstance(values["run"], str) else " ".join(values["run"])
    for name in dict.fromkeys([*next(iter(draft.tasks.values())), *values["vars"]]):
        forms = rf"\$\{{\{{ *\w+\.{name} *\}}\}}|(?<!\$)\{{{name}\}}|\$\{{?{name.upper()}\b\}}?"
        own = name.upper() in (*os.environ, *values.get("env", ()), *values["vars"]) or f"{name.upper()}=" in text
        if not re.search(rf"""\$\{{?{name}\b|["']{name}["']""", text) and not own and (slip := re.search(forms, text)):
            yield f"{draft.name}: {slip[0]} is not replaced. Write ${{{name}}}."
    script = re.match(r"(?:python[\d.]*|bash|sh) +([\w./-]+\.(?:py|sh))(?: |$)", text.strip())
    elsewhere = values.keys() & {"needs", "image", "ready"}  # any of which may bring it
    if script and not elsewhere and not os.path.exists(os.path.join(cwd, script[1])):
        close = nearest(script[1], os.listdir(cwd), 1)
        yield f"{draft.name}: there is no {script[1]} in {cwd}." + "".join(f" Did you mean {one}?" for one in close)
