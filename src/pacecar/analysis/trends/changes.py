"""Finds the lasting shifts in a series."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pacecar.analysis.trends.points import Points, as_points, in_units, median, step_noise, unit_of

MIN_LASTING = 5  # the fewest points of a level. At an end of a series, where it may go on, MIN_SEGMENT suffice
MIN_SEGMENT = 3
WINDOW, OVERLAP = 2000, 250
LEVELS = 64
# A segment is calm, or this many times as noisy. Without the second kind, a noisy period is cut into many levels.
NOISY_FACTOR = 5.0


class Change(NamedTuple):
    """A shift at `index`, the first point after it, between the medians of the segments on either side."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    before: float
    after: float


class Strictness(NamedTuple):
    scale: float  # differences smaller than this many standard deviations count for little
    penalty: float  # the log-likelihood that a cut must gain


# Long series wander, and offer more places to be wrong, so strictness grows with length up to LONG_SIZE points.
SHORT = Strictness(scale=1.0, penalty=6.0)
LONG = Strictness(scale=3.6, penalty=44.0)
LONG_SIZE = 1000


def find_changes(values: Iterable[float | None]) -> list[Change]:
    """Return the lasting shifts in a series, oldest first. Non-finite points are skipped but keep their index."""
    everything = as_points(values, "values")
    (places,) = np.nonzero(np.isfinite(everything))
    points = everything[places]
    if not (cuts := find_cuts(points)):
        return []
    levels = [median(segment) for segment in np.split(points, cuts)]
    return [Change(int(places[cut]), *levels[i : i + 2]) for i, cut in enumerate(cuts)]


def find_cuts(points: Points, long: Strictness = LONG) -> list[int]:
    """Return the indices of the shifts. Overlapping windows keep time linear and let noise vary along the series."""
    if len(points) < 2 * MIN_SEGMENT:
        return []
    share = min(len(points) / LONG_SIZE, 1)
    strictness = Strictness(*(low + (high - low) * share for low, high in zip(SHORT, long, strict=True)))
    cuts: list[int] = []
    start = 0
    while len(points) - start > WINDOW:
        found = _cuts_in_window(points[start : start + WINDOW], strictness)
        cuts += [start + cut for cut in found if cut < WINDOW - OVERLAP]
        start = max([start + WINDOW - 2 * OVERLAP, *cuts[-1:]])
    return cuts + [start + cut for cut in _cuts_in_window(points[start:], strictness)]


def _cuts_in_window(points: Points, strictness: Strictness) -> list[int]:
    points = in_units(points, unit_of(points))
    if len(points) < 2 * MIN_SEGMENT or not (scale := strictness.scale * step_noise(points)):
        return []
    edges = [0, *best_cuts(points, scale, strictness.penalty), len(points)]
    lasting = max(MIN_LASTING, math.isqrt(len(points)) // 2)  # what is a level in a month is a blip in three years

    def weigh(i: int) -> tuple[bool, float]:
        start, cut, end = edges[i : i + 3]
        before, after = points[start:cut], points[cut:end]
        needed = (lasting if start else MIN_SEGMENT, lasting if end < len(points) else MIN_SEGMENT)
        return _is_shift(before, after, scale, needed), abs(median(after) - median(before))

    # Dropping a cut joins two segments and so alters its neighbours: go one at a time, from the smallest false one.
    weights = [weigh(i) for i in range(len(edges) - 2)]
    while not all(real for real, _ in weights):
        weakest = weights.index(min(weights))
        del edges[weakest + 1], weights[weakest]
        for i in range(max(weakest - 1, 0), min(weakest + 1, len(weights))):
            weights[i] = weigh(i)
    return edges[1:-1]


def _is_shift(before: Points, after: Points, scale: float, needed: tuple[int, int]) -> bool:
    """Return whether two segments differ clearly, each keeps its side for `needed` points, and they form no slope."""
    old, new = median(before), median(after)
    error = scale * math.sqrt(1 / len(before) + 1 / len(after))
    # The scale is the whole series', so a noisy period must also stand clear of its own noise.
    own_noise = max(median(np.abs(before - old)), median(np.abs(after - new)))
    if abs(new - old) < max(4 * error, 2 * own_noise):
        return False
    if np.sum((before - old) / (new - old) < 0.5) < needed[0] or np.sum((after - old) / (new - old) > 0.5) < needed[1]:
        return False
    # As many points from each side, or a long flat segment would make a step of any slope that leaves it. But a few
    # noisy points fit a line as well as anything.
    size = max(min(len(before), len(after)), 2 * MIN_LASTING)
    return _is_step(before[-size:], after[:size])


def _is_step(before: Points, after: Points) -> bool:
    """Return whether two levels fit two runs of points at least as well as one line does."""
    old, new, both = median(before), median(after), np.concatenate([before, after])
    tilted = both - (new - old) / (len(both) / 2) * np.arange(len(both))
    return bool(np.abs(before - old).sum() + np.abs(after - new).sum() <= np.abs(tilted - median(tilted)).sum())


def best_cuts(points: Points, scale: float, penalty: float) -> list[int]:
    """Find the cuts that minimise the segments' cost plus `penalty` for each, by dynamic programming over levels."""
    cost = np.hstack([_costs(points, scale), _costs(points, scale * NOISY_FACTOR) + math.log(NOISY_FACTOR)])
    size, states = cost.shape
    total = np.zeros((size + 1, states))
    np.cumsum(cost, axis=0, out=total[1:])
    if _is_steady(total, penalty):
        return []

    # best[t] is the least cost of points[:t], and last[t] the state of its last segment. A segment that ends at t
    # starts at t - MIN_SEGMENT or before, so that many ends can be settled at once.
    best = np.full(size + 1, np.inf)
    best[0] = 0
    last = np.zeros(size + 1, dtype=np.intp)
    entry = np.full(states, np.inf)
    for first in range(MIN_SEGMENT, size + 1, MIN_SEGMENT):
        ends = slice(first, min(first + MIN_SEGMENT, size + 1))
        starts = slice(ends.start - MIN_SEGMENT, ends.stop - MIN_SEGMENT)
        entries = np.minimum(np.minimum.accumulate(best[starts, None] - total[starts]), entry)
        entry = entries[-1]
        costs = entries + total[ends]
        best[ends], last[ends] = costs.min(axis=1) + penalty, costs.argmin(axis=1)

    cuts = [size]
    while end := cuts[-1]:
        starts = slice(end - MIN_SEGMENT + 1)
        cuts.append(int(np.argmin(best[starts] - total[starts, last[end]])))
    return cuts[-2:0:-1]


def _is_steady(total: Points, penalty: float) -> bool:
    """Return True only if no cuts can pay for themselves. It settles most series, in a small part of the search's time.

    `total` has the running cost at each level. Beside the best single level, the first and last segments together must
    gain one penalty, or some segment between them must.
    """
    gain = total[:, total[-1].argmin(), None] - total
    at_the_ends = gain.max() + (gain[-1] - gain).max()
    return bool(max(at_the_ends, (gain - np.minimum.accumulate(gain)).max()) < penalty)


def _costs(points: Points, scale: float) -> Points:
    """Return each point's negative log-likelihood at each likely level, under Student's t (3) to forgive outliers."""
    scaled = (points - median(points)) / scale
    distance = scaled[:, None] - _likely_levels(scaled)
    cost: Points = 2 * np.log1p(distance * distance / 3)
    return cost


def _likely_levels(scaled: Points) -> Points:
    """Return the running medians, to half a unit. Of too many, keep the most common and some of every size."""
    medians = np.sort(sliding_window_view(scaled, MIN_SEGMENT), axis=1)[:, MIN_SEGMENT // 2]
    seen = np.sort(np.round(medians * 2) / 2)
    levels = np.unique(seen)
    if len(levels) <= LEVELS:
        return levels
    return np.union1d(seen[:: len(seen) // LEVELS], levels[:: len(levels) // LEVELS])
