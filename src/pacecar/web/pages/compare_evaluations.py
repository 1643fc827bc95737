"""Two evaluations, or two steps of loops, paired by row as `pacecar compare` pairs them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pacecar.analysis import statistics
from pacecar.evals import comparison, scores, steps, transcripts
from pacecar.evals.comparison import Pair
from pacecar.evals.sample_index import SampleIndex
from pacecar.web import paging
from pacecar.web.batch_source import FolderSource
from pacecar.web.pages import evaluation
from pacecar.web.query import Missing, Query

_LISTS = ("regressed", "improved", "unchanged", "unpaired")
_ABOUT_THE_SCORE = ("score", "stderr", "interval.low", "interval.high")


@dataclass
class Side:
    """Each is read under its own lock, and never both at once, so that two requests cannot wait for each other."""

    letter: str
    index: SampleIndex
    step: int | None
    steps: list[int]
    figures: dict[str, Any]
    partial: bool

    def means(self, scorer: str) -> dict[str, float | None]:
        with self.index.view.lock:
            values = {key: self.index.values(scorer, places) for key, places in self.index.by_key.items()}
        return {key: statistics.mean(own) if own else None for key, own in values.items()}


def side(source: FolderSource, letter: str, query: Query) -> Side:
    step = evaluation.find_step(source, query, f"step_{letter}")
    index, numbers = source.samples(step), list(steps.numbered(source.view))
    figures = step.metrics or evaluation.figures_so_far(index)
    return Side(letter, index, step.number, numbers, figures, not step.metrics)


def section(a: Side, b: Side, query: Query) -> dict[str, Any]:
    with a.index.view.lock:
        scorers = [name for name in evaluation.scorers_of(a.index) if name in b.index.columns]
    scorer = query.choice("scorer", ["score", *scorers]) or "score"
    first, second = a.means(scorer), b.means(scorer)
    pairs = [Pair(key, first.get(key), second.get(key)) for key in first | second]
    shares = a.index.are_shares(scorer) and b.index.are_shares(scorer)
    result = comparison.of_pairs(pairs, shares)
    unlike = comparison.unlike_scores(*(plans := [one.index.view.plan for one in (a, b)]))
    firsts = {name for plan in plans if plan.eval_config for name in plan.eval_config.scorers[:1]}
    directed = not unlike and scorer in ("score", *firsts)
    lists = {
        "regressed": result.regressed if result else [],
        "improved": result.improved if result else [],
        "unchanged": [pair for pair in pairs if pair.a is not None and pair.a == pair.b],
        "unpaired": result.unpaired if result else pairs,
    }
    only = query.choice("only", _LISTS) or next((name for name in _LISTS if lists[name]), _LISTS[0])
    asked = query.text("pair")
    if (pair := next((pair for pair in pairs if pair.row == asked), None)) is None and asked:
        raise Missing("Neither evaluation has that row.")
    view = paging.around(lists[only], pair, query)
    rows: dict[str, Any] = {
        "scorer": scorer,
        "steps": [a.step, b.step],
        "counts": {name: len(lists[name]) for name in _LISTS},
    }
    for key in ("difference", "stderr", "interval", "n"):
        rows[key] = getattr(result, key, None)
    rows["listed"] = [_listed(one, a, b) for one in view.shown]
    return {
        "rows": rows,
        "evaluations": (a, b),
        "verdict": result and comparison.verdict(result, directed),
        "directed": directed,
        "unlike": unlike if scorer == "score" else None,
        "tiles": [
            one.figures if scorer == "score" else _figures(own, shares) for one, own in ((a, first), (b, second))
        ],
        "how_rows_pair": comparison.HOW_ROWS_PAIR,
        "scorers": scorers,
        "shares": shares,
        "figures": other_figures([a.figures, b.figures]),
        "only": only,
        "page": view.number,
        "more": view.more,
        "opened": pair
        and {
            "key": pair.row,
            "before": view.before and view.before.row,
            "after": view.after and view.after.row,
            "sides": [_sample(one, pair, scorer, query) for one in (a, b)],
        },
    }


def _figures(means: dict[str, float | None], shares: bool) -> dict[str, float]:
    """Return a scorer's mean over the rows and its interval, under the names that the score's have."""
    if not (known := [mean for mean in means.values() if mean is not None]):
        return {}
    found = statistics.estimate(known, (0, 1) if shares else None)
    return {"score": found.mean, "interval.low": found.low, "interval.high": found.high}


def other_figures(sides: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Return each side's metrics, less those that are shown with the score and those of slices."""
    in_slices = tuple(f"{name}." for figures in sides for name in scores.by_slice(figures))
    names = dict.fromkeys(name for figures in sides for name in figures if name not in _ABOUT_THE_SCORE)
    return {name: [figures.get(name) for figures in sides] for name in names if not name.startswith(in_slices)}


def _listed(pair: Pair, *sides: Side) -> dict[str, Any]:
    index = next(one.index for one in sides if pair.row in one.index.by_key)
    with index.view.lock:
        one, task = index.task(index.by_key[pair.row][0])
        row = one.place(task)[0]
        label, stored = index.view.inputs.label(row), transcripts.stored_row(index.view, row)
    return {"key": pair.row, "row": label, "input": stored, "a": pair.a, "b": pair.b}


def _sample(side: Side, pair: Pair, scorer: str, query: Query) -> dict[str, Any] | None:
    """Return the row's sample that was asked for, or else its best or its worst, so that the two show the change."""
    with side.index.view.lock:
        if not (own := evaluation.siblings(side.index, side.index.by_key.get(pair.row, ()), scorer)):
            return None
        best = ((pair.b or 0) < (pair.a or 0)) == (side.letter == "a")
        ranks = {task: math.inf if score is None else -score if best else score for task, score in own.items()}
        asked = query.number(f"sample_{side.letter}", -1, 0)
        task = asked if asked in own else min(ranks, key=ranks.__getitem__)
        scorers = evaluation.scorers_of(side.index)
        return {"sample": side.index.sample(side.index.place(task)), "siblings": own, "scorers": scorers}
