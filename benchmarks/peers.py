"""Whole processes of pacecar beside its peers, on 2 workers. Usage: peers.py [ray | WORDS OF A ROW]"""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness import PACECAR, Table, in_turns, typical

COMMANDS, FEW_CALLS = 2000, 5000


def calls(tool, count):
    return [sys.executable, Path(__file__).with_name("calls.py"), tool, count]


def beside(peer):
    """Fewer calls, for a peer that schedules each one."""
    theirs = peer, calls(peer.lower(), FEW_CALLS), 1
    return f"{FEW_CALLS:,} calls that print a line", calls("pacecar", FEW_CALLS), 5, [theirs]


def cases(folder):
    """Each is the work, our command, the rounds, and for each peer its title, its command and the target ratio."""
    (suite := folder / "pacecar.yaml").write_text(
        json.dumps({"workers": 2, "jobs": {"job": {"run": ["true", "${n}"], "matrix": {"n": list(range(COMMANDS))}}}})
    )
    (numbers := folder / "numbers").write_text("\n".join(map(str, range(COMMANDS))))
    bare = "`python -c pass`", [sys.executable, "-c", "pass"]
    yield (
        "50,000 calls that print a line",
        calls("pacecar", 50_000),
        7,
        [("joblib", calls("joblib", 50_000), 1.3), ("`ProcessPoolExecutor.map`", calls("executor", 50_000), 0.5)],
    )
    yield beside("Dask")
    xargs = ["sh", "-c", f"xargs -P2 -n1 true <{numbers}"]
    yield f"{COMMANDS:,} commands (`true N`)", [PACECAR, "run", suite], 7, [("`xargs -P2`", xargs, 1.4)]
    in_ci = ["env", "CI=1", PACECAR, "run", suite]
    yield "The same in CI, where the end waits for history", in_ci, 5, [("`xargs -P2`", xargs, 2)]
    yield "One call, start to result", calls("pacecar", 1), 15, [("joblib", calls("joblib", 1), 1.5)]
    yield "`import pacecar`", [sys.executable, "-c", "import pacecar"], 31, [(*bare, 2)]
    yield "`pacecar --help`", [PACECAR, "--help"], 31, [(*bare, 6)]


def measured(name, chosen):
    table = Table(name, "Work", "pacecar", "Peer", "Its time", "Ratio (range)", "Target")
    for work, command, rounds, peers in chosen:
        ours, *times = in_turns([command, *(peer[1] for peer in peers)], rounds)
        for (title, _, most), theirs in zip(peers, times, strict=True):
            table.add(work, typical(ours), title, typical(theirs), *table.ratio(ours, theirs, most))
    return table


def main(only):
    if only == "ray":
        if os.environ.get("TEST_ENGINE") != "ray":
            sys.exit(f"Ray needs the test cluster: tests/clusters/run.sh ray {sys.executable} {__file__} ray")
        return measured("peers-ray", [beside("Ray")]).publish()
    with tempfile.TemporaryDirectory() as folder:
        table = measured("peers", [case for case in cases(Path(folder)) if only in case[0]])
    return table.missed if only else table.publish()


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
