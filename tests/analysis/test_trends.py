"""The rules of find_changes, judge and judge_by_mean, case by case."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacecar.analysis.trends import (
    Change,
    Judgement,
    changes,
    evidence,
    find_band,
    find_changes,
    judge,
    judge_by_mean,
    level,
)
from pacecar.core.errors import ConfigError


def nights(*stretches, sd=1.0, seed=0):
    """Normal noise around (level, count) pairs."""
    levels = np.concatenate([np.full(count, float(mean)) for mean, count in stretches])
    return np.random.default_rng(seed).normal(levels, sd).tolist()


def places(values):
    return [change.index for change in find_changes(values)]


def three_sd(history, value, better="lower"):
    return judge_by_mean(history, value, better, sd=3)


# find_changes


def test_the_shortcut_for_steady_series_changes_no_cut(monkeypatch):
    rng = np.random.default_rng(0)
    series = [
        np.array(nights(*zip(rng.normal(0, spread, 4), rng.integers(2, 30, 4), strict=True), seed=seed))
        for seed in range(100)
        for spread in (0, 0.7, 1.5)
    ]
    is_steady, answers = changes._is_steady, []
    monkeypatch.setattr(changes, "_is_steady", lambda *given: answers.append(is_steady(*given)))  # so it searches
    cuts = [changes.best_cuts(points, 1.0, 7.0) for points in series]
    assert not any(found for found, steady in zip(cuts, answers, strict=True) if steady)
    assert sum(answers) > 100
    assert sum(map(bool, cuts)) > 50


def test_a_change_has_its_place_and_size_as_plain_numbers():
    (change,) = find_changes(iter(np.array([1] * 5 + [2] * 5)))
    assert change == Change(index=5, before=1.0, after=2.0)
    assert list(map(type, change)) == [int, float, float]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (-1, 0), (0.002, 0.75), (1, 1e9), (1e-200, 0), (1e300, 0)])
def test_changes_do_not_depend_on_scale_or_sign(scale, offset):
    assert places([value * scale + offset for value in nights((100, 15), (90, 20), (100, 4))]) == [15, 35]


@pytest.mark.parametrize(
    "values",
    [[], [1], [1, 2], [None] * 9, [0] * 50, [0.1 + 0.2] * 9 + [0.3] * 9, [0, 1] * 20, range(50), nights((5, 500))],
)
def test_no_shift_is_no_change(values):
    assert find_changes(values) == []


@pytest.mark.parametrize("wild", [130, -1e6, 1e308])
@pytest.mark.parametrize("run", [slice(0, 2), slice(9, 10), slice(9, 13), slice(58, 60)])
def test_outliers_neither_make_nor_hide_a_change(run, wild):
    values = np.array(nights((100, 30), (108, 30)))
    values[run] = wild
    assert places(values) == [30]


def test_a_change_that_overshoots_at_first_is_placed_at_its_start():
    assert places(nights((100, 30), (160, 3), (120, 30))) == [30]


def test_a_level_must_last_longer_in_a_long_series():
    assert places(nights((100, 40), (200, 10), (100, 40))) == [40, 50]
    assert places(nights((100, 500), (200, 10), (100, 500))) == []


def test_a_slope_that_leaves_a_long_level_is_no_step():
    assert places(np.array(nights((100, 100))) + np.maximum(np.arange(100) - 80, 0)) == []


def test_missing_points_keep_their_index():
    assert places([1, None, 1, 1, math.inf, 1, math.nan, 2, 2, -math.inf, 2, 2]) == [7]


def test_a_large_change_does_not_hide_a_small_one():
    assert places([1] * 5 + [2] * 5 + [100] * 5) == [5, 10]


def test_each_change_in_a_long_series_is_found_once():
    lengths = [1749, 251, 1499, 4000, 100, 1750, 300, 2001, 50]
    assert places(nights(*((40 * i, n) for i, n in enumerate(lengths)))) == np.cumsum(lengths)[:-1].tolist()


# Baselines


@pytest.mark.parametrize("rule", [judge, three_sd])
@pytest.mark.parametrize("better", ["lower", "higher", "either"])
class TestEveryRule:
    @pytest.mark.parametrize("value", [0, 0.1, -0.7, 3, 1e-300, 1e300])
    def test_constant_history_passes_the_same_value(self, rule, better, value):
        assert rule([value] * 23, value, better).status == "pass"

    @pytest.mark.parametrize("mean", [-100, 0, 0.5, 100])
    def test_metrics_may_be_negative_or_cross_zero(self, rule, better, mean):
        statuses = [rule(nights((mean, 30)), mean + move, better).status for move in (-9, -1, 1, 9)]
        down, up = ("improved" if better == way else "regressed" for way in ("lower", "higher"))
        assert statuses == [down, "pass", "pass", up]

    @pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, None])
    @pytest.mark.parametrize("size", [0, 30])
    def test_a_value_that_is_not_finite_has_regressed(self, rule, better, value, size):
        assert rule([1.0] * size, value, better).status == "regressed"

    def test_too_little_history_is_learning(self, rule, better):
        assert rule([1, 2, math.nan, 1, None, 2], 99, better) == Judgement("learning", None, None)


@pytest.mark.parametrize(("better", "new"), [("lower", 90), ("higher", 110)])
@pytest.mark.parametrize("length", [5, 20, 150])
def test_falling_back_from_a_lasting_improvement_is_a_regression(better, new, length):
    history = nights((100, 50), (new, length))
    assert level(history, better) == pytest.approx(new, abs=1)
    assert [judge(history, value, better).status for value in (new, 100)] == ["pass", "regressed"]


@pytest.mark.parametrize("lucky", [1, 4])
def test_a_few_lucky_nights_are_not_the_level(lucky):
    assert judge(nights((100, 30), (80, lucky)), 100).status == "pass"
    assert judge(nights((100, 30), (80, lucky), (100, 10)), 100).status == "pass"


@pytest.mark.parametrize("better", ["lower", "either"])
def test_bad_weeks_stay_red_until_they_recover_even_in_a_raw_history(better):
    history = nights((100, 20), (108, 29))
    assert {judge(history[:n], 108, better).status for n in range(20, 50)} == {"regressed"}
    assert judge(history, 100, better).status == "pass"


def test_an_old_jump_in_a_raw_history_is_the_level():
    assert judge(nights((100, 30), (120, 30)), 120).status == "pass"
    assert judge(nights((100, 30), (120, 30)), 130).status == "regressed"
    assert judge(nights((100, 60), (120, 30)), 120).status == "regressed"


def test_steps_that_min_change_let_in_do_not_add_up_unseen():
    history = nights((100, 30), (108, 60))
    assert judge(history, 116, min_change=10).status == "regressed"
    assert level(history, min_change=10) == pytest.approx(100, abs=1)


def test_drift_in_a_raw_history_is_caught():
    assert judge(np.array(nights((100, 60))) + 0.15 * np.arange(60), 109).status == "regressed"


def test_outliers_do_not_widen_the_band():
    history = nights((100, 30))
    history[3] = history[17] = history[29] = 1e300
    assert judge(history, 106).status == "regressed"


def test_an_accepted_value_is_the_level_at_once():
    statuses = [judge([120], value, earlier=nights((100, 30))).status for value in (100, 123, 130)]
    assert statuses == ["improved", "pass", "regressed"]
    assert judge([], 120, earlier=nights((100, 30))).status == "learning"


def test_borrowed_noise_grows_with_the_level_and_then_gives_way():
    earlier = nights((100, 30))
    assert judge([1000], 1025, earlier=earlier).status == "pass"
    assert judge(nights((1000, 10)), 1025, earlier=earlier).status == "regressed"


@pytest.mark.parametrize("floor", [{"min_change": 20}, {"min_share": 0.2}])
def test_small_moves_can_be_let_pass(floor):
    assert judge([-100] * 30, -80, **floor) == ("pass", -120, -80)
    assert judge([-100] * 30, -79, **floor).status == "regressed"


@pytest.mark.parametrize(
    ("history", "passes", "regresses"),
    [
        ([0.95] * 30, 0.9499, 0.94),
        ([0.95] * 10, 0.94, 0.93),
        ([0.95] * 15 + [0.94] + [0.95] * 15, 0.94, 0.93),
        ([3] * 9 + [2] + [3] * 9 + [2] + [3] * 9, 2, 1),
        ([1.0] * 15 + [0.5] + [1.0] * 15, 1.0, 0.5),
        ([0] * 30, -1e-12, -1),
    ],
)
def test_noise_floors(history, passes, regresses):
    assert [judge(history, value, "higher").status for value in (passes, regresses)] == ["pass", "regressed"]


def test_the_classic_rules():
    history = [-12, -10, -8]
    assert judge_by_mean(history, -5, sd=2, min_history=3) == pytest.approx(("regressed", -14, -6))
    assert judge_by_mean(history, -12, percent=10, min_history=3) == pytest.approx(("improved", -11, -9))
    assert judge_by_mean(history, -7, sd=2, percent=10, min_history=3) == pytest.approx(("pass", -14, -6))
    assert judge_by_mean([10], 11, percent=10, min_history=1).status == "pass"
    assert judge_by_mean([10], 11, sd=3, min_history=1).status == "learning"


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda: judge([1], 1, "less"), "Use 'lower', 'higher' or 'either'"),
        (lambda: judge([1], 1, min_change=-1), "min_change .* 0 or more"),
        (lambda: judge([1], 1, min_share=math.nan), "min_share .* finite"),
        (lambda: judge([1], 1, min_history=0), "min_history .* 1 or more"),
        (lambda: judge([1], "1"), "value must be a number"),
        (lambda: judge(1, [1]), "history must be a list"),
        (lambda: judge_by_mean([1], 1), "Give sd .* or percent"),
        (lambda: find_changes([[1, 2]]), "each point of values must be a number"),
        (lambda: find_changes({0: 1.5}), "values must be a list"),
    ],
)
def test_bad_arguments_name_the_fix(call, fix):
    with pytest.raises(ConfigError, match=fix):
        call()


SERIES = st.lists(st.tuples(st.floats() | st.integers(-3, 3), st.integers(1, 8)), max_size=12).map(
    lambda runs: [value for value, count in runs for _ in range(count)]
)


@pytest.mark.filterwarnings("error")
@given(SERIES, SERIES, st.sampled_from(["lower", "higher", "either"]))
def test_any_floats_get_a_sane_answer(history, earlier, better):
    found = places(history)
    assert found == sorted(set(found))
    assert all(math.isfinite(history[index]) for index in found)
    if (current := level(history, better)) is not None:
        assert judge(history, current, better, min_history=1, earlier=earlier).status == "pass"
        _, low, high = judge_by_mean(history, 0, better, percent=5, min_history=1)
        assert low <= high


@pytest.mark.filterwarnings("error")
@given(SERIES, st.floats(allow_nan=False, allow_infinity=False), st.floats(-4, 4), st.floats(0, 5))
def test_evidence_is_bounded_and_never_refuses_the_level_or_min_change(history, value, held, min_change):
    band = find_band([1, 2, *history], "either", min_change=min_change)
    low, high, summed = evidence.weigh(band, value, "either", held, [])
    assert low <= band.level - min_change
    assert high >= band.level + min_change
    assert abs(summed) <= evidence.MAX_EVIDENCE
