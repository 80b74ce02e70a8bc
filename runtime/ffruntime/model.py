"""A bundle, ready to predict."""

from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Optional, Union

import numpy as np

from ffruntime.bundle.files import Bundle
from ffruntime.bundle.state import State
from ffruntime.engines import choose_engine
from ffruntime.engines.cascade import Cascade, open_cascade
from ffruntime.errors import OptionError
from ffruntime.graph.network import ONE_PASS, check_mode
from ffruntime.graph.task import Task
from ffruntime.inputs.preprocess import check_color

if TYPE_CHECKING:
    from ffruntime.anomaly.explain import Oddity
    from ffruntime.bundle.store import Update
    from ffruntime.data import Samples

FEWEST_THREADED_MACS = 4_000_000  # below this, threads spend longer waiting for Python's lock than they save
LARGEST_ANOMALY = 1e38  # it also stands for one that overflowed, which JSON could not hold


class Result(NamedTuple):
    label: Optional[str]  # None if the sample is unknown, below `min_confidence`, and for a regressor
    index: Optional[int]  # type: ignore[assignment]
    confidence: Optional[float]
    scores: np.ndarray  # a probability per class, or the values
    layer: int  # the last one that ran, counting from 1
    value: Union[float, np.ndarray, None] = None  # a regressor's answer: a number, or an array if there are several
    anomaly: Optional[float] = None  # how unlike the training data the sample is. An older model has no such score
    unknown: bool = False  # whether that is above 1


class Model:
    """Make one with `ffruntime.load`. It may be shared between threads."""

    def __init__(
        self,
        path: Union[str, Path],
        mode: str = ONE_PASS,
        engine: Optional[str] = None,
        threads: int = 1,
        color: str = "rgb",
        min_confidence: float = 0.0,
        state: Union[str, Path, None] = None,
        depth: Optional[int] = None,
        label_unknown: bool = False,
    ) -> None:
        check_color(color)
        if threads < 1 or not 0 <= min_confidence <= 1:
            raise OptionError("Give at least 1 thread, and a minimum confidence from 0 to 1.")
        self.mode, self.threads, self.color, self.min_confidence = mode, threads, color, min_confidence
        self.label_unknown, self._engine_asked, self._depth = label_unknown, engine, depth
        self.state = State(Path(path).absolute(), None if state is None else Path(state).absolute())
        self._adopt(*self.state.live())

    def predict(self, sample: Any) -> Result:
        """The answer for one raw sample. A frame of any size is resized as in training."""
        cascade, labels = self._running  # together, since `reload` in another thread may change the classes
        scores, index, highest, layer, anomaly = cascade(self.preprocessing.sample(sample, self.color))
        if not labels:
            return Result(None, None, None, scores, layer, scores if len(scores) > 1 else highest)
        label = labels[index] if highest >= self.min_confidence else None
        if anomaly is None or anomaly <= 1.0:  # this way takes half the constructor's time
            return tuple.__new__(Result, (label, index, highest, scores, layer, None, anomaly, False))
        anomaly = min(LARGEST_ANOMALY, anomaly)
        return Result(label if self.label_unknown else None, index, highest, scores, layer, None, anomaly, True)

    def predict_batch(self, samples: Any) -> list[Result]:
        """The same answers for many samples. Each thread takes whole samples, which scales better than sharing one."""
        return self._answer_all(samples, self.color)

    def predict_prepared(self, x: Any) -> list[Result]:
        """For samples that `ffruntime.data` has read, which are RGB whatever the camera's color order."""
        return self._answer_all(x, "rgb")

    def explain(self, sample: Any) -> list["Oddity"]:
        """For an anomaly model: the channels, bands or place that make most of a raw sample's score."""
        from ffruntime.anomaly.explain import explain

        if not self.task.detects_anomalies:
            raise OptionError("Only a model that was trained with --task anomaly says what is odd.")
        return explain(self.bundle.network, self.preprocessing.sample(sample, self.color))

    def finetune(
        self, frames: Any, labels: Any = None, groups: Any = None, add_classes: bool = False, **options: Any
    ) -> "Update":
        """Learn from raw samples, with or without labels, and predict with the result if it is kept.

        `groups` names each sample's scene or recording, where near-duplicates would not show it.
        With `add_classes`, labels that the model lacks become classes.
        The options are those of `ffrun finetune`: level, layers, memory (in bytes), dry_run and force.
        """
        from ffruntime.data import samples_from
        from ffruntime.data.groups import named
        from ffruntime.learn.update import Options, finetune

        frames, labels = (list(each) if isinstance(each, Iterator) else each for each in (frames, labels))

        def read(task: Task) -> "Samples":
            return named(samples_from(frames, labels, self.preprocessing, task, self.color), groups)

        update = finetune(self.state, read, Options(add_classes=add_classes, **options), self.engine)
        self.reload()
        return update

    def forget(self, *labels: str) -> "Update":
        """Remove taught classes. It makes a generation, so it can be rolled back."""
        from ffruntime.learn.update import forget

        update = forget(self.state, [str(label) for label in labels])
        self.reload()
        return update

    def reload(self) -> bool:
        """Adopt the live generation, and say whether it is another. Other threads may go on predicting meanwhile."""
        self.state = State(self.state.export, self.state.root)
        generation, bundle = self.state.live()
        changed = (generation, bundle.manifest) != (self.generation, self.bundle.manifest)
        if changed:
            self._adopt(generation, bundle)
        return changed

    def _adopt(self, generation: int, bundle: Bundle) -> None:
        check_mode(self.mode, bundle.manifest.modes)
        self.engine = choose_engine(bundle, self._engine_asked)
        self._running = open_cascade(self.engine, bundle, self.mode, self.threads), bundle.task.labels
        self.generation, self.bundle = generation, bundle
        self.preprocessing, self.task = bundle.manifest.preprocessing.at_depth(self._depth), bundle.task
        self.labels = self.task.labels
        self._workers: list[Cascade] = []
        macs = sum(graph.macs for graph in bundle.network.segments(self.mode)) if self.threads > 1 else 0
        self._batchers = self.threads if macs >= FEWEST_THREADED_MACS else 1

    def _answer_all(self, samples: Any, color: str) -> list[Result]:
        def answer(cascade: Cascade, rows: range) -> list[Result]:
            twin = copy(self)
            twin._running, twin.color = (cascade, twin.labels), color
            parts = (samples[start : min(start + 256, rows.stop)] for start in rows[::256])
            return [twin.predict(sample) for part in parts for sample in part]

        if self.threads == 1 or len(samples) < 2 * self.threads:
            return answer(self._running[0], range(len(samples)))
        from concurrent.futures import ThreadPoolExecutor  # here, to spare the start-up of most programs

        workers = self._workers  # `reload` starts another list
        workers[:] = workers or [open_cascade(self.engine, self.bundle, self.mode, 1) for _ in range(self._batchers)]
        bounds = np.linspace(0, len(samples), len(workers) + 1).astype(int)
        with ThreadPoolExecutor(len(workers)) as pool:
            return [result for part in pool.map(answer, workers, map(range, bounds, bounds[1:])) for result in part]


load = Model
