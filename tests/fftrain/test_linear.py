"""Class statistics, held against scikit-learn."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from ffruntime.graph.class_statistics import ClassStatistics
from ffruntime.graph.ops.softmax import softmax
from fftrain.transfer.linear import discriminants, regressions


@pytest.fixture
def samples():
    random = np.random.default_rng(0)
    y = random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    return (random.normal(size=(3, 5))[y] + random.normal(size=(3000, 5)) @ random.normal(size=(5, 5)) + 20), y


def test_those_of_parts_add_up_to_those_of_the_whole(samples):
    x, y = samples
    first = y == 1
    parts = ClassStatistics.of(x[first], y[first], 3) + ClassStatistics.of(x[~first], y[~first], 3)
    means = np.stack([x[y == label].mean(axis=0) for label in range(3)])
    np.testing.assert_allclose(parts.means, means)
    np.testing.assert_allclose(parts.covariance, np.cov((x - means[y]).T, bias=True))


def test_without_shrinkage_the_discriminant_is_the_textbooks(samples):
    x, y = samples
    (readout,) = discriminants(ClassStatistics.of(x, y, 3), [0.0])
    np.testing.assert_allclose(softmax(readout(x)), LinearDiscriminantAnalysis().fit(x, y).predict_proba(x), atol=5e-3)


def test_without_shrinkage_the_regression_is_least_squares(samples):
    x, y = samples
    targets = np.c_[y, x[:, 0] - y]
    (readout,) = regressions(ClassStatistics.of_numbers(x, targets), 2, [0.0])
    np.testing.assert_allclose(readout(x), LinearRegression().fit(x, targets).predict(x), atol=1e-3)


def test_few_samples_a_dead_feature_and_an_absent_class_still_give_a_readout():
    random, y = np.random.default_rng(0), np.arange(220) % 2
    x = random.normal(size=(220, 100)) + y[:, None]
    x[:20, 0] = 0
    (readout,) = discriminants(ClassStatistics.of(x[:20], y[:20], 3), [0.3])
    assert np.mean(readout(x[20:]).argmax(axis=1) == y[20:]) > 0.9


def test_features_that_never_vary_give_the_priors():
    x, y = np.tile(np.float32([0.1, 1e3 / 3, 7.7]), (90, 1)), np.arange(90) // 60
    (readout,) = discriminants(ClassStatistics.of(x, y, 2), [1e-4])
    assert -np.diff(readout(x[:1])).item() == pytest.approx(np.log(2), abs=0.05)
