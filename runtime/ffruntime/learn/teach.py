"""Teaching a class, adding to it and forgetting it. Teaching takes one forward pass, and keeps only sums."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Union

import numpy as np

from ffruntime.base import limits
from ffruntime.bundle.files import Bundle
from ffruntime.data import Samples
from ffruntime.data.labels import UnknownLabels
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.task import Task
from ffruntime.graph.taught import ClassSpace, Clouds, DetectorSpace, Taught, teaching_tensors
from ffruntime.inputs.preprocess import name_key, quoted
from ffruntime.learn.context import LearningContext
from ffruntime.learn.samples import MOST_JUDGED

SAME_SCENE = 0.25  # the squared distance within which two samples count as one. Two of one class are 2 apart
TWIN = 1.5  # times the squared distance by which the mean of a few samples strays


def check_teachable(bundle: Bundle) -> None:
    if len(bundle.network.task.labels) < 2:
        raise OptionError("Only a classifier can be taught a class. Leave out --add-classes.")
    if not teaching_tensors(bundle.network):
        raise OptionError(
            "This model has no class statistics, so it cannot be taught a class. Train it again with this ffedge."
        )


def read_lessons(
    read: Callable[[Task], Samples], bundle: Bundle, add_classes: bool
) -> tuple[Samples, dict[str, Samples]]:
    """The samples of the trained classes, and apart from them those of each class that is taught, or is to be."""
    task, trained = bundle.task, len(bundle.manifest.task.labels)
    try:
        samples = read(task)
    except UnknownLabels as error:
        if not add_classes:
            raise DataError(
                f"{error}\nPass --add-classes if it is a new class, or --no-labels if the folders are clips."
            ) from None
        task = _with_labels(task, error.labels)
        samples = read(task)
    y = samples.y
    if y is None and add_classes:
        raise DataError("The data has no labels. Put a new class's samples in a folder of its name, inside DATA.")
    if y is None or len(task.labels) == trained:
        return samples, {}
    lessons = {task.labels[index]: samples.take(y == index) for index in np.unique(y[y >= trained])}
    return samples.take(y < trained), lessons


def _with_labels(task: Task, labels: list[str]) -> Task:
    new = {name_key(label): label for label in reversed(labels)}  # spellings of one name are one class
    if "" in new:
        raise DataError("A label is empty. Give every sample the name of its class.")
    limits.check(len(task.labels) + len(new), limits.CLASSES, "classes", "Check that the labels are classes.")
    return replace(task, labels=(*task.labels, *reversed(new.values())))


class Lesson:
    """The samples of one class, as a network sees them."""

    def __init__(self, context: LearningContext, network: Network, label: str, samples: Samples) -> None:
        rows = np.sort(np.random.default_rng(0).permutation(len(samples))[:MOST_JUDGED])
        tensors = context.features(network, samples.x, rows)
        self.label = label
        self._spaces = ClassSpace(network), DetectorSpace(network)
        self._points = [space.points(tensors) for space in self._spaces]
        whitened = self._spaces[0].whitened(self._points[0] - self._points[0].mean(axis=0))
        squares = np.square(whitened).sum(axis=1)
        self._weights = 1 / (squares[:, None] + squares - 2 * whitened @ whitened.T < SAME_SCENE).sum(axis=1)
        self._mean, self._spread = np.average(self._points[0], 0, self._weights), np.average(squares, 0, self._weights)

    def resembles(self, taught: Taught) -> bool:
        """Whether they lie nearer to the class that they are meant for than to a trained one, or to a mix of those."""
        row = taught.labels.index(self.label)
        own, others = taught.classes.means[row : row + 1], self._spaces[0].trained
        return bool(
            self._distances(own) - taught.mean_errors[row] < self._distances(np.vstack([others, 0 * own])).min()
        )

    def twins(self) -> list[str]:
        """The trained class that these might as well be samples of, if there is one."""
        space, count = self._spaces[0], self._weights.sum()
        distances = self._distances(space.trained)
        return [space.labels[distances.argmin()]] * bool(
            distances.min() * (count - 1) < TWIN * self._spread and count > 2
        )

    def _distances(self, means: np.ndarray) -> np.ndarray:
        return np.square(self._spaces[0].whitened(means - self._mean)).sum(axis=1)

    def added_to(self, network: Network) -> Network:
        blank = (Clouds(points[:0], np.zeros(0)) for points in self._points)
        old = Taught.of(network) or Taught((), np.zeros(0), *blank)
        labels = tuple(dict.fromkeys([*old.labels, self.label]))
        row, counts = labels.index(self.label), _padded(old.counts, len(labels))
        weights = np.append(counts[row], self._weights)
        clouds = (
            self._joined(*each, row, weights) for each in zip(self._spaces, self._points, (old.classes, old.detector))
        )
        counts[row] = weights.sum()
        return Taught(labels, counts, *clouds).stored_in(network)

    @staticmethod
    def _joined(
        space: Union[ClassSpace, DetectorSpace], points: np.ndarray, old: Clouds, row: int, weights: np.ndarray
    ) -> Clouds:
        """The class's mean so far is the first point, and weighs as much as all its samples."""
        means, scatters = (_padded(array, row + 1) for array in old)
        points = np.vstack([means[row], points])
        means[row] = np.average(points, 0, weights)
        scatters[row] += weights @ np.square(space.whitened(points - means[row])).sum(axis=1)
        return Clouds(means, scatters)


def without(network: Network, labels: Sequence[str]) -> tuple[Network, tuple[str, ...]]:
    """The network without these taught classes, and their names as it had them."""
    taught = Taught.of(network)
    known, gone = taught.labels if taught else (), set(map(name_key, labels))
    strangers = [label for label in labels if name_key(label) not in map(name_key, known)]
    if strangers or not labels or taught is None:
        raise OptionError(
            f"There is no taught class {quoted(strangers or [''])}, and only those can be forgotten. "
            + (f"The model was taught {quoted(known, 100)}." if known else "The model was taught none.")
        )
    rows = [row for row, label in enumerate(known) if name_key(label) not in gone]
    clouds = (Clouds(*(array[rows] for array in each)) for each in (taught.classes, taught.detector))
    rest = Taught(tuple(known[row] for row in rows), taught.counts[rows], *clouds)
    return rest.stored_in(network), tuple(label for label in known if label not in rest.labels)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    """A copy in float64, with at least so many rows."""
    return np.concatenate([array, np.zeros((max(length - len(array), 0), *array.shape[1:]))])
