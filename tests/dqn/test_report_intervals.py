import numpy as np
import pytest
from scipy import stats

from dqn.report import intervals


@pytest.mark.parametrize("count", [1, 3, 4, 5, 10, 11])
def test_the_iqm_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).normal(size=(3, count))
    assert intervals.iqm(*scores) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_every_environment_weighs_the_same():
    # Each of the two scores stands for three, so the middle half of twelve is 4, 5, 6, 10, 10, 10.
    few, many = np.array([10.0, 20]), np.arange(1.0, 7)
    assert intervals.iqm(few, many) == pytest.approx(45 / 6)
    assert intervals.mean(few, many) == (15 + 3.5) / 2


def test_resampling_stays_within_each_environment():
    assert intervals.bootstrap(intervals.iqm, [np.zeros(6), np.ones(6)]) == (0.5, 0.5, 0.5)


def test_the_interval_of_a_mean_is_close_to_students():
    scores = np.random.default_rng(0).normal(size=20)
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    assert intervals.bootstrap(intervals.mean, [scores])[1:] == pytest.approx(expected, abs=0.04)


def test_one_seed_has_no_interval():
    value, *ends = intervals.bootstrap(intervals.iqm, [np.array([3.0]), np.array([3.0, 3.0])])
    assert value == 3 and np.isnan(ends).all()


def test_a_profile_averages_the_environments_shares():
    strata = [np.array([1.0, 2, 3, 4]), np.array([2.0, 5])]
    assert intervals.profile(strata, np.array([0, 2, 4.5, 6])).value.tolist() == [
        1,
        7 / 8,
        1 / 4,
        0,
    ]


def test_improvement_is_the_mann_whitney_statistic_averaged_over_environments():
    ours, theirs = [np.array([1, 2, 2, 5]), np.array([0, 9])], [np.array([2, 3, 0]), np.array([1])]
    each = [
        stats.mannwhitneyu(x, y)[0] / len(x) / len(y) for x, y in zip(ours, theirs, strict=True)
    ]
    assert intervals.improvement(ours, theirs).value == pytest.approx(np.mean(each))


def test_a_clean_sweep_by_few_seeds_is_no_certainty():
    two, five = (intervals.improvement([np.arange(n) + 9], [np.arange(n)]) for n in (2, 5))
    assert (two.value, two.high, five.value) == (1, 1, 1)
    assert two.low < 0.5 < five.low < 0.7  # The exact test's p-values are 1/3 and 1/126.


@pytest.mark.parametrize(("envs", "seeds"), [(1, 5), (1, 12), (5, 3)])
def test_intervals_cover_the_truth_at_about_their_rate(envs, seeds):
    random, hits = np.random.default_rng(0), []
    offsets = np.arange(envs)[:, None] - (envs - 1) / 2  # symmetric, so the true IQM is 0
    true_p = stats.norm.cdf(0.5 / 2**0.5)
    for _ in range(400):
        ours, theirs = random.normal(size=(2, envs, seeds)) + offsets
        iqm = intervals.bootstrap(intervals.iqm, list(theirs))
        p = intervals.improvement(list(ours + 0.5), list(theirs))
        hits.append([iqm.low <= 0 <= iqm.high, p.low <= true_p <= p.high])
    assert np.mean(hits, axis=0) == pytest.approx([0.95, 0.95], abs=0.035)
