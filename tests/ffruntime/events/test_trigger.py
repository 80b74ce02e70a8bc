"""The state machine from probabilities to events."""

from dataclasses import replace

import numpy as np
import pytest

from ffruntime.errors import OptionError
from ffruntime.events.trigger import Trigger
from ffruntime.graph.event_settings import EventSettings, background_labels

LABELS = ("a", "b", "n")
WORDS = EventSettings(hop=1, smoothing=2, threshold=0.8, hold=2, lasting=False, background=("n",))
STATES = replace(WORDS, smoothing=5, threshold=0.6, hold=2, lasting=True)
SCORES = {"a": (1, 0, 0), "b": (0, 1, 0), "n": (0, 0, 1), "~": (0.55, 0.45, 0), "?": (0.4, 0.3, 0.3)}


def events(settings, windows):
    """Each event's label, first and last window, and the window at which it came. A dot is silence."""
    trigger = Trigger(settings, LABELS)
    spans = [trigger.step(None if each == "." else trigger.votes(np.float32(SCORES[each]))) for each in windows]
    return [(LABELS[span.index], *span[1:3], at) for at, span in enumerate([*spans, trigger.finish()]) if span]


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ("..aaaa..", [("a", 2, 3, 3)]),
        ("..a..b..nnnn~~~~", []),
        ("..aa.aa..", [("a", 2, 3, 3)]),
        ("..aa...aa..", [("a", 2, 3, 3), ("a", 7, 8, 8)]),
        ("..aabb..", [("a", 2, 3, 3)]),
        ("..aabbb.", [("a", 2, 3, 3), ("b", 5, 6, 6)]),
        ("a", [("a", 0, 0, 0)]),
    ],
)
def test_a_word_is_reported_once_and_at_once(windows, expected):
    assert events(WORDS, windows) == expected


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ("baaaabaab.aaaa", [("a", 1, 13, 14)]),
        ("aaaaaabbbbbbbb......", [("a", 0, 5, 10), ("b", 6, 13, 18)]),
        ("aaaaa~~~~~~~~a??????????", [("a", 0, 13, 20)]),
        ("~~~~~~~~~~", []),
        ("aaaaabababababab", [("a", 0, 14, 16)]),
    ],
)
def test_a_state_is_spanned_and_does_not_flicker(windows, expected):
    assert events(STATES, windows) == expected


def test_background_is_what_is_asked_for_or_else_the_usual_names():
    labels = ("yes", "_silence_", "Background Noise", "unknown", "noise gate", "__", "Fan")
    assert background_labels(labels) == ("_silence_", "Background Noise", "unknown")
    assert background_labels(labels, ["fan"]) == ("Fan",)
    for asked, complaint in (["no"], "'no' is not a class"), (labels, "every class"):
        with pytest.raises(OptionError, match=complaint):
            background_labels(labels, asked)
