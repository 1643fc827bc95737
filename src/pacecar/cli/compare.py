"""The command `compare`, for two batches in history or two evaluations."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError, working_folder

if TYPE_CHECKING:
    from pacecar.evals.comparison import Comparison
    from pacecar.evals.evaluation import Evaluation

_MAX_ROWS = 10


@click.command()
@click.argument("a", shell_complete=arguments.complete_batch)
@click.argument("b", required=False, shell_complete=arguments.complete_batch)
@click.option("--name", metavar="NAME", help="Which suite, for a branch or a commit. Default: B's latest.")
@click.option("--check", is_flag=True, help="Exit 1 if B is worse beyond the noise, and 2 if that cannot be told.")
@arguments.as_json
def compare(a: str, b: str | None, name: str | None, check: bool, as_json: bool) -> None:
    """Show how batch B differs from batch A.

    NAME~1 is the batch before the latest of that name. A branch or a commit means its latest batch. Two evaluations are
    paired by row, and either may be a file of samples, as `Evaluation.write`, eval-protocol, Inspect or lm-eval writes
    it. The name of an evaluation of several rollouts, alone, compares each with the first.
    """
    from pacecar.analysis import row_files
    from pacecar.history import comparing, reports
    from pacecar.store import home, siblings

    if b is None and check:
        raise ConfigError("--check takes two sides: pacecar compare A B --check")
    if b is None:
        _compare_several(a, as_json)
        return
    for side in (a, b):
        if several := home.find_several(side):
            raise siblings.NameOfSeveral(side, several.values())
    if row_files.is_file_name(a) or row_files.is_file_name(b):
        _compare_evaluations(a, b, check, as_json)
        return
    with arguments.open_history(a, b) as history:
        sides = comparing.find_pair(history, a, b, name, _commit_of)
        here = {header.folder.id for header in home.headers()}
        by_row = all(side.kind == "evaluation" and side.id in here for side in sides)
        report = None if by_row else reports.compare_batches(history, *sides)
    if report is None:
        _compare_evaluations(sides[0].id, sides[1].id, check, as_json)
        return
    if as_json:
        arguments.print_json(report)
    else:
        from pacecar.cli import history_display

        arguments.print_lines(history_display.comparison(report))
    if check:
        _check(report)


def _commit_of(reference: str) -> str | None:
    from pacecar.automation.checkouts.git import Repository

    with contextlib.suppress(ConfigError):
        return Repository(working_folder()).resolve(reference)
    return None


def _check(report: dict[str, Any]) -> None:
    from pacecar.cli.history_display import NO_NOISE

    pairs = report["tasks"]
    gated = {f"{key} of {task}": pair["noise"][key] for task, pair in pairs.items() for key in pair["gated"]}
    worse = [
        f"{task} no longer passes" for task, pair in pairs.items() if pair["state"][0] == "passed" != pair["state"][1]
    ]
    worse += [f"{task}, which A lacks, has failed" for task in report["failed_only_b"]]
    if worse := worse + [f"{what} is worse" for what, noise in gated.items() if noise == "worse"]:
        arguments.note(f"The check fails: {'; '.join(worse[:_MAX_ROWS])}.")
        sys.exit(1)
    if not gated:
        raise ConfigError("--check has nothing to judge. Give a job a gate with `better`, which says what is worse.")
    if unjudged := [what for what, noise in gated.items() if noise is None]:
        raise ConfigError(f"--check cannot judge {unjudged[0]}, whose noise is not known: {NO_NOISE}")


def _compare_several(name: str, as_json: bool) -> None:
    from pacecar.cli import subjects
    from pacecar.evals import comparison
    from pacecar.store import home

    several = subjects.find(name).whole if name == "last" or home.find_several(name) else None
    if several is None:
        raise ConfigError(f"{name!r} names no evaluation of several rollouts. Give two batches: pacecar compare A B")
    evaluations = several.evaluation
    if not as_json:
        arguments.print_text(repr(evaluations))
        return
    rows, (first, *others) = evaluations.table(), evaluations.values()
    for row, other in zip(rows[1:], others, strict=True):
        with contextlib.suppress(ConfigError):  # they have no scored row in common
            row["against_first"] = comparison.compare(first, other).json()
    arguments.print_json({"name": name, "evaluations": rows})


def _compare_evaluations(a: str, b: str, check: bool, as_json: bool) -> None:
    from pacecar.core.evals import COMPLETENESS_GATES
    from pacecar.evals import api

    first, second = api.evaluation_of(a), api.evaluation_of(b)
    comparison = api.compare(first, second)
    if as_json:
        arguments.print_json({"a": first.metrics, "b": second.metrics, **comparison.json()})
    else:
        _show_evaluations(first, second, comparison)
    if not check:
        return
    if comparison.interval[1] < 0:
        sys.exit(1)
    for side in (second, first):  # the rows that are left may be the easy ones
        for gate in side.gates:
            if gate.status != "pass" and gate.gate.startswith(COMPLETENESS_GATES):
                raise ConfigError(f"--check cannot judge {side.name}, which is not complete: {gate.message}.")


def _show_evaluations(first: Evaluation, second: Evaluation, comparison: Comparison) -> None:
    from pacecar.client.submit.functions import label_of
    from pacecar.evals import scores
    from pacecar.evals.comparison import verdict

    sides = {"A": first, "B": second}
    arguments.print_table([label, side.name, scores.describe(side.metrics)] for label, side in sides.items())
    print(f"\nB - A: {comparison}\n{verdict(comparison)}.")
    for title, pairs in (("Regressed", comparison.regressed), ("Improved", comparison.improved)):
        if pairs:
            print(f"\n{title}:")
            rows = [[f"{pair.a:.3g} -> {pair.b:.3g}", label_of(pair.row)] for pair in pairs[:_MAX_ROWS]]
            arguments.print_table(rows, indent="  ")
            print(f"  and {len(pairs) - _MAX_ROWS:,} more: see --json\n" * bool(pairs[_MAX_ROWS:]), end="")
