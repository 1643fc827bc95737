"""The rules of health, and of short names, on their own."""

import pytest

from pacecar.history import health, short_names
from pacecar.history.model import NO_REASON, Run

DAY = 86400


def health_of(nights):
    """A letter for each night: `.` passed, `~` passed on a retry, `s` skipped, and a capital names an error.

    `X` is an imported failure without a reason.
    """
    runs = [Run("", 0, "n", "t", "", at * DAY, "passed", commit=f"c{at}") for at in range(len(nights))]
    for run, letter in zip(runs, nights, strict=True):
        run.state = "failed" if letter.isupper() else "skipped" if letter == "s" else "passed"
        run.signature, run.retried = letter if letter.isupper() else None, letter == "~"
        run.reason = NO_REASON if letter == "X" else run.reason
    return health.of_runs(runs, len(nights) * DAY).json()


@pytest.mark.parametrize(
    ("nights", "facts", "blamed"),
    [
        (".A.A.....A", ["failing", "flaky"], None),
        (".~.......A", ["failing", "flaky"], None),
        (".A.A.....B", ["failing", "flaky"], "c9"),  # no flake has failed like this
        (".X.X.....B", ["failing", "flaky"], None),
        (".A.A...AAA", ["failing", "flaky"], "c7"),  # too many in a row for chance
        ("..AAAB", ["failing"], "c5"),
        ("..AABA", ["failing"], "c2"),  # one night's other error does not make the old one new
        ("..Assss", ["failing", "skipped"], "c2"),
    ],
)
def test_facts_and_the_commit_to_blame(nights, facts, blamed):
    found = health_of(nights)
    assert (found["facts"], found["error"]["first_bad_commit"]) == (facts, blamed)


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (
            60,
            [
                "train[data=wikipedia-english,lr=1e-4,net=models/vit-b]",
                "train[data=wikipedia-english,lr=1e-5,net=models/vit-l]",
            ],
        ),
        (36, ["train[…,lr=1e-4,net=models/vit-b]", "train[…,lr=1e-5,net=models/vit-l]"]),
        (24, ["train[…,lr=1e-4,net=…b]", "train[…,lr=1e-5,net=…l]"]),
        (16, ["train[1e-4,…b]", "train[1e-5,…l]"]),
    ],
)
def test_a_name_loses_what_its_jobs_tasks_share(width, expected):
    tasks = [f"train[data=wikipedia-english,lr=1e-{lr},net=models/vit-{net}]" for lr, net in ("4b", "5l")]
    short = short_names.shortened([*tasks, "x" * 99], width)
    assert ([short[task] for task in tasks], len(short["x" * 99])) == (expected, width)
