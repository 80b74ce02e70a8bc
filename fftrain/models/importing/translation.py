"""The source network's nodes as ffedge's operations, one by one."""

from collections import Counter
from collections.abc import Callable
from inspect import signature

from ffruntime.graph.network import INPUT
from fftrain.models.importing import elementwise, windowed
from fftrain.models.importing.layout import Shape
from fftrain.models.importing.original import RESHAPES, Original, refusal
from fftrain.models.importing.sketch import Sketch, Unsupported, View, numbered

TRANSLATIONS: dict[str, Callable[..., View]] = {
    "Conv": windowed.convolution,
    **dict.fromkeys(("Gemm", "MatMul"), windowed.dense),
    **dict.fromkeys(("MaxPool", "AveragePool"), windowed.pool),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool", "ReduceMax", "ReduceMean"), windowed.reduction),
    "BatchNormalization": elementwise.batch_norm,
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div"), elementwise.arithmetic),
    **dict.fromkeys(("Relu", "Clip", "Min", "Max"), elementwise.clip),
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.function),
    "HardSigmoid": elementwise.hard_sigmoid,
    **dict.fromkeys(RESHAPES, elementwise.reshape),
    **dict.fromkeys(("Cast", "CastLike"), elementwise.cast),
    "Transpose": elementwise.transpose,
    "Pad": elementwise.pad,
}


def translate(original: Original, shape: Shape) -> tuple[Sketch, View]:
    """For samples of `shape`, scaled as the source network takes them. The view is of its scores."""
    sketch, feed = Sketch(shape), original.feed
    views = {feed.name: View(INPUT, feed.shape, feed.arranged(numbered(feed.shape)[None]))}
    readers = Counter(name for node in original.nodes for name in set(node.inputs))
    for node in original.nodes:
        translation = TRANSLATIONS[node.kind]
        try:
            for name in node.inputs:
                if name not in views:
                    raise Unsupported("it reads the second result of another node")
                if readers[name] > 1:
                    views[name] = sketch.settled(views[name])
            if len(node.inputs) > len(signature(translation).parameters) - 2:
                raise Unsupported("too many of its inputs depend on the sample")
            views[node.output] = translation(sketch, node, *(views[name] for name in node.inputs))
            if node.output == original.scores:
                views[node.output].check_unpadded()
                views[node.output] = sketch.settled(views[node.output])
        except Unsupported as error:
            raise refusal(node.place, str(error)) from None
    sketch.keep_only(views[original.scores].tensor)
    return sketch, views[original.scores]
