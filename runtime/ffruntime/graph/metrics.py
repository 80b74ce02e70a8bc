"""How good predictions are."""

import numpy as np


def error_of(scores: np.ndarray, y: np.ndarray) -> float:
    """The percentage of wrong labels where `y` holds class indices, and the RMSE where it holds values."""
    if y.dtype.kind == "f":
        return float(np.sqrt(np.mean(np.square(scores - y, dtype=np.float64))))
    return float(100 * np.count_nonzero(scores.argmax(axis=1) != y) / len(y))


def confusion_of(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Counts, [true class, predicted class]."""
    classes = scores.shape[1]
    return np.bincount(y * classes + scores.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
