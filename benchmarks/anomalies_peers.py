"""The usual anomaly detectors. Each learns from most of the normal samples, and takes its threshold from the rest."""

import pickle
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

MOST_PATCHES = 4000
HELD_OUT = 0.25

Scorer = Callable[[np.ndarray], np.ndarray]


class Peer(NamedTuple):
    scores: Scorer  # above 1 is an anomaly
    bytes: int


def isolation_forest(x: np.ndarray) -> tuple[Scorer, object]:
    forest = IsolationForest(random_state=0).fit(x.mean(axis=1))
    return lambda x: -forest.score_samples(x.mean(axis=1)), forest


def autoencoder(x: np.ndarray) -> tuple[Scorer, object]:
    network = MLPRegressor(hidden_layer_sizes=(64, 8, 64), max_iter=100, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(*[x.mean(axis=1)] * 2)
    weights = [array.astype(np.float32) for array in (*network.coefs_, *network.intercepts_)]
    return lambda x: np.square(network.predict(x.mean(axis=1)) - x.mean(axis=1)).mean(axis=1), weights


def nearest_patches(x: np.ndarray) -> tuple[Scorer, object]:
    """As PatchCore, but with a random share of the patches: a sample scores as its worst patch does."""
    bank = np.random.default_rng(0).permutation(x.reshape(-1, x.shape[2]))[:MOST_PATCHES]
    lengths = np.square(bank).sum(axis=1)

    def worst(patches: np.ndarray) -> float:
        return float(((lengths - 2 * patches @ bank.T).min(axis=1) + np.square(patches).sum(axis=1)).max())

    return lambda x: np.array([worst(patches) for patches in x]), bank


PEERS = {"isolation forest": isolation_forest, "autoencoder": autoencoder, "nearest patches": nearest_patches}


def fit_peer(name: str, x: np.ndarray) -> Peer:
    """`x` is [samples, patches, features], in order of time or of parts. A signal's sample is one patch."""
    mean, deviation = x.mean(axis=(0, 1)), x.std(axis=(0, 1))
    deviation = np.where(deviation > 0, deviation, 1)
    kept, held = np.split((x - mean) / deviation, [round((1 - HELD_OUT) * len(x))])
    scores, stored = PEERS[name](kept)
    threshold = np.quantile(scores(held), 0.99)
    return Peer(lambda x: scores((x - mean) / deviation) / threshold, len(pickle.dumps(stored)))
