"""Numbers that a sensor writes in place of a reading."""

import numpy as np

from ffruntime.inputs.schema import looks_like_code

MOST_AT_AN_END = 3
FEWEST_LEVELS = 5


def find_codes(column: np.ndarray, log: bool) -> dict[float, int]:
    """Each code, and how often it comes. A code lies far from all readings, and is always the very same number,
    where real peaks differ. It is a well-known one or, in a log, one that recurs. Zero is a reading."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    ends = [at for at in range(-MOST_AT_AN_END, MOST_AT_AN_END) if len(values) > FEWEST_LEVELS]
    known = {at: looks_like_code(values[at]) for at in ends}
    suspects = [at for at in ends if values[at] and (known[at] or (log and counts[at] > 2))]
    readings, frequencies = np.delete(values, suspects).astype(float), np.delete(counts, suspects)
    # A column that mostly holds one value, such as a pixel at the edge, says nothing of where its readings end.
    if len(readings) < FEWEST_LEVELS or 2 * frequencies.max() > frequencies.sum():
        return {}
    codes, width = {}, readings[-1] - readings[0]
    for at in suspects:
        value = float(str(values[at]))
        outside = max(readings[0] - value, value - readings[-1])
        if known[at]:
            far = outside > (width / 2 if counts[at] > 1 else 2 * width) or value <= -99 < 0 <= readings[0]
        else:
            far = min(outside, np.abs(np.delete(values, at) - value).min()) > 2 * width and 4 * counts[at] < len(column)
        if far:
            codes[value] = int(counts[at])
    return dict(sorted(codes.items()))
