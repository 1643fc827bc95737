"""Whole processes of pacecar beside its peers, on 2 workers."""

import json
import sys
import tempfile
from pathlib import Path

from harness import PACECAR, Table, in_turns, show

COMMANDS = 2000


def calls(tool, count):
    return [sys.executable, Path(__file__).with_name("calls.py"), tool, count]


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
        [("joblib", calls("joblib", 50_000), 2.5), ("`ProcessPoolExecutor.map`", calls("executor", 50_000), 0.5)],
    )
    xargs = ["sh", "-c", f"xargs -P2 -n1 true <{numbers}"]
    yield f"{COMMANDS:,} commands (`true N`)", [PACECAR, "run", suite], 7, [("`xargs -P2`", xargs, 2.5)]
    in_ci = ["env", "CI=1", PACECAR, "run", suite]
    yield "The same in CI, where the end waits for history", in_ci, 5, [("`xargs -P2`", xargs, None)]
    yield "One call, start to result", calls("pacecar", 1), 15, [("joblib", calls("joblib", 1), 1.5)]
    yield "`import pacecar`", [sys.executable, "-c", "import pacecar"], 31, [(*bare, 2)]
    yield "`pacecar --help`", [PACECAR, "--help"], 31, [(*bare, 6)]


def main(only):
    table = Table("peers", "Work", "pacecar", "Peer", "Its time", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as folder:
        for work, command, rounds, peers in (case for case in cases(Path(folder)) if only in case[0]):
            ours, *times = in_turns([command, *(peer[1] for peer in peers)], rounds)
            for (title, _, most), theirs in zip(peers, times, strict=True):
                target = table.target(f"at most {most}", ours / theirs <= most) if most else ""
                table.add(work, show(ours), title, show(theirs), f"{ours / theirs:.2f}", target)
    return table.missed if only else table.publish()


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
