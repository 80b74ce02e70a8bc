"""How good predictions are."""

import numpy as np

Z_SCORE = 2.0  # a difference is clear at this many standard errors


def error_of(scores: np.ndarray, y: np.ndarray) -> float:
    """The percentage of wrong labels where `y` holds class indices, and the RMSE where it holds values."""
    if y.dtype.kind == "f":
        return float(np.sqrt(np.mean(np.square(scores - y, dtype=np.float64))))
    return float(100 * np.count_nonzero(scores.argmax(axis=1) != y) / len(y))


def sample_losses(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each sample, 1 if the label is wrong, or the squared error."""
    return np.square(scores - y).mean(axis=1) if y.ndim > 1 else (scores.argmax(axis=1) != y).astype(float)


def is_clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """A paired test. For labels it is McNemar's."""
    gains = others - losses
    return bool(gains.sum() > Z_SCORE * np.sqrt(np.square(gains).sum()))


def confusion_of(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Counts, [true class, predicted class]."""
    classes = scores.shape[1]
    return np.bincount(y * classes + scores.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
