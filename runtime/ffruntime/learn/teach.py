"""Teaching a class, adding to it and forgetting it. Teaching takes one forward pass, and keeps only sums."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Union

import numpy as np

from ffruntime.base import limits
from ffruntime.bundle.files import Bundle
from ffruntime.data import Samples
from ffruntime.data.groups import find_groups
from ffruntime.data.labels import UnknownLabels
from ffruntime.errors import DataError, OptionError
from ffruntime.graph.network import Network
from ffruntime.graph.task import Task
from ffruntime.graph.taught import MARGIN, PRIOR_SPREAD, ClassSpace, Clouds, DetectorSpace, Taught, teaching_tensors
from ffruntime.inputs.preprocess import name_key, quoted
from ffruntime.learn.context import LearningContext
from ffruntime.learn.samples import MOST_JUDGED

SAME_SCENE = 0.25  # the squared distance within which two samples count as one. Two of one class are 2 apart
FEWEST_SCENES = 3  # a class with fewer is seldom recognised in another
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
        self.label, self._space, self._detector = label, ClassSpace(network), DetectorSpace(network)
        self._points, self._detected = self._space.points(tensors), self._detector.points(tensors)
        whitened = self._space.whitened(self._points).astype(np.float64)
        squares = np.square(whitened).sum(axis=1)
        alike = squares[:, None] + squares - 2 * whitened @ whitened.T < SAME_SCENE
        if network.preprocessing.kind == "image":  # a network may tell apart the frames of a shaken camera
            scenes = find_groups(Samples(samples.take(rows).x, None), "image", shaken=True)
            alike |= scenes[:, None] == scenes
        self._shares = 1 / alike.sum(axis=1)
        # The samples that lie furthest out are the least typical, and would otherwise rule the mean.
        self._weights = self._shares / np.maximum(squares, PRIOR_SPREAD)
        self._mean = np.average(self._points, 0, self._shares)

    def resembles(self, taught: Taught) -> bool:
        """Whether they lie nearer to the class that they are meant for than to a trained one, or to a mix of those."""
        row = taught.labels.index(self.label)
        own, *others = self._distances(np.vstack([taught.classes.means[row], self._space.trained, 0 * self._mean]))
        return bool(own - taught.mean_errors[row] < min(others))

    def doubts(self, network: Network) -> list[str]:
        """Why the class may go unrecognised, now that it has these samples."""
        taught = Taught.of(network)
        assert taught is not None
        name, scenes = quoted([self.label]), round(taught.counts.item(taught.labels.index(self.label)))
        found = [f"{name} is hard to tell from {quoted([twin])}." for twin in self._twins()]
        if (self._distances(self._space.silence()) * len(self._mean) ** 0.5 < MARGIN).any():
            found.append(f"The model cannot tell {name} from silence. Check the recordings, or train with this class.")
        elif scenes < min(FEWEST_SCENES, len(self._points) / 2):
            found.append(f"The samples of {name} are so alike that they count as {scenes}. Add more varied ones.")
        return found

    def _twins(self) -> list[str]:
        """The trained class that these might as well be samples of, if there is one."""
        distances, count = self._distances(self._space.trained), self._shares.sum()
        spread = np.average(self._distances(self._points), 0, self._shares)
        is_twin = count > 2 and distances.min() < TWIN * spread / (count - 1)
        return [self._space.labels[distances.argmin()]] if is_twin else []

    def added_to(self, network: Network) -> Network:
        none = np.zeros(0)
        blanks = (Clouds(none, points[:0], none) for points in (self._points, self._detected))
        old = Taught.of(network) or Taught((), none, *blanks)
        labels = tuple(dict.fromkeys([*old.labels, self.label]))
        row, counts = labels.index(self.label), _padded(old.counts, len(labels))
        counts[row] += self._shares.sum()
        classes = _joined(old.classes, row, self._space, self._points, self._weights)
        detector = _joined(old.detector, row, self._detector, self._detected, self._shares)
        return Taught(labels, counts, classes, detector).stored_in(network)

    def _distances(self, points: np.ndarray) -> np.ndarray:
        return np.square(self._space.whitened(points - self._mean)).sum(axis=1)


def _joined(
    old: Clouds, row: int, space: Union[ClassSpace, DetectorSpace], points: np.ndarray, weights: np.ndarray
) -> Clouds:
    """The class's mean so far is one more point, which weighs as much as all its samples."""
    totals, means, spreads = (_padded(array, row + 1) for array in old)
    points, weights = np.vstack([means[row], points]), np.append(totals[row], weights)
    totals[row], means[row] = weights.sum(), np.average(points, 0, weights)
    distances = np.square(space.whitened(points - means[row])).sum(axis=1)
    spreads[row] = (weights[0] * spreads[row] + weights @ distances) / totals[row]
    return Clouds(totals, means, spreads)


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
