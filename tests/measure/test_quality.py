import numpy as np
import pytest
from scipy import stats

from glmtool.measure.quality import ChunkScores, paired_difference, quality_of


def quality(divergences, domains=()):
    return quality_of([ChunkScores(row, *np.ones((3, len(row)))) for row in divergences], domains)


def test_the_error_is_the_spread_of_repeated_measurements():
    random, domains = np.random.default_rng(0), ["easy", "hard"] * 8
    levels = np.array([[1.0], [5.0]] * 8)
    drawn = (
        levels + random.normal(0, 0.3, (16, 1)) + random.normal(0, 1, (16, 60)) for _ in range(300)
    )
    runs = [quality(each, domains) for each in drawn]
    spread = np.std([run.kl_divergence for run in runs])
    assert np.mean([run.kl_divergence_error for run in runs]) == pytest.approx(spread, rel=0.12)
    by_domain = {each.name: each.kl_divergence for each in runs[0].domains}
    assert by_domain == pytest.approx({"easy": 1, "hard": 5}, abs=0.4)


@pytest.mark.parametrize(("gap", "within_noise"), [(0.0, True), (0.003, True), (0.02, False)])
def test_a_difference_is_a_paired_t_test(gap, within_noise):
    random = np.random.default_rng(1)
    first = random.uniform(0.1, 1, (8, 1)) * np.ones((8, 4))
    second = first - gap + random.normal(0, 0.01, (8, 1))
    theirs = stats.ttest_rel(first[:, 0], second[:, 0])
    ours = paired_difference(quality(first), quality(second))
    assert ours.kl_divergence / ours.kl_divergence_error == pytest.approx(theirs.statistic)
    assert ours.within_noise == (theirs.pvalue > 0.05) == within_noise


def test_one_chunk_shows_no_difference():
    low, high = quality([np.array([0.1, 0.2])]), quality([np.array([5.0, 5.2])])
    assert paired_difference(high, low).within_noise and low.kl_divergence_error > 0


@pytest.mark.parametrize(
    ("theirs", "too_short"), [([0.03, 0.15], True), ([0.0101, 0.0299], False), ([0.03], True)]
)
def test_noise_that_would_hide_a_large_difference_means_too_short_a_text(theirs, too_short):
    pair = ([np.full(2, each) for each in side] for side in ([0.01, 0.03][: len(theirs)], theirs))
    difference = paired_difference(*map(quality, pair))
    assert difference.within_noise and difference.too_short == too_short
