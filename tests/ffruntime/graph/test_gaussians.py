"""Distances against the textbook's, and thresholds against fresh samples."""

import numpy as np
import pytest

from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.gaussians import Gaussians, folds_of, out_of_fold_by_class, threshold


def correlated(count=2000, width=6):
    random = np.random.default_rng(0)
    y = np.arange(count) % 3
    return random.normal(size=(count, width)) @ random.normal(size=(width, width)) + 5 * y[:, None], y


def test_with_all_directions_the_distance_is_mahalanobis_and_with_none_it_uses_variances():
    x, y = correlated()
    statistics = ClassStatistics.of(x, y, 3)
    offsets, covariance = x[:20, None] - statistics.means, statistics.covariance
    for rank, matrix in (None, covariance), (0, np.diag(covariance.diagonal())):
        gaussians, inverse = Gaussians.of(statistics, rank, shrinkage=0, floor=np.zeros(6)), np.linalg.inv(matrix)
        np.testing.assert_allclose(gaussians.distances(x[:20]), (offsets @ inverse * offsets).sum(axis=2), rtol=2e-3)
        np.testing.assert_allclose(gaussians.solve(matrix), np.eye(6), atol=2e-3)
        np.testing.assert_allclose(x @ gaussians.whitening.T, gaussians.whitened(x), atol=2e-3)


def test_a_few_directions_hold_a_covariance_that_has_no_more():
    random, y = np.random.default_rng(0), np.zeros(5000, int)
    x = random.normal(size=(5000, 40)) + random.normal(size=(5000, 1)) * random.choice([-2, 2], 40)
    few, whole = (Gaussians.of(ClassStatistics.of(x, y, 1), rank) for rank in (1, None))
    assert few.directions.shape == (1, 40)
    np.testing.assert_allclose(few.distances(x), whole.distances(x), rtol=0.12)


def test_a_class_without_samples_is_never_the_nearest_and_dead_features_do_no_harm():
    x, y = correlated()
    x[:, 0] = 0
    distances = Gaussians.of(ClassStatistics.of(x, y, 4)).distances(x)
    assert np.isinf(distances[:, 3]).all() and np.isfinite(distances[:, :3]).all()


def test_folds_keep_groups_whole_and_every_class_outside_each_fold():
    groups = np.repeat(np.arange(9), 10)
    y = np.repeat([0, 1, 0, 1, 0, 0, 0, 0, 2], 10)
    folds = folds_of(y, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in range(8))
    assert all(set(y[folds != fold]) == {0, 1, 2} for fold in folds)


@pytest.mark.parametrize(
    ("groups", "each", "least", "most"),
    [(2000, 1, 0.004, 0.016), (20, 1, 0, 0.04), (4, 100, 0, 0.04), (30, 20, 0.002, 0.02)],
)
def test_new_groups_seldom_exceed_the_threshold_however_few_gave_it(groups, each, least, most):
    random, rates = np.random.default_rng(0), []

    def draw(count, size):
        own = np.repeat(random.normal(size=(count, 8)), size, axis=0)
        return own + random.normal(size=own.shape), np.zeros(len(own), int), np.repeat(np.arange(count), size)

    for _ in range(20):
        x, y, numbers = draw(groups, each)
        limit = threshold(out_of_fold_by_class(x, y, numbers, 1)[:, 0], numbers)
        rates.append(np.mean(Gaussians.of(ClassStatistics.of(x, y, 1)).distances(draw(2000, 1)[0]) > limit))
    assert least <= np.mean(rates) <= most


def test_fewer_directions_are_as_if_fewer_had_been_kept():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 20)) @ random.normal(size=(20, 20))
    statistics = ClassStatistics.of(x, np.arange(300) % 2, 2)
    cut, kept = Gaussians.of(statistics, 12).up_to(4), Gaussians.of(statistics, 4)
    np.testing.assert_allclose(cut.distances(x), kept.distances(x), rtol=1e-4)
