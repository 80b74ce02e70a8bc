"""Numbers that a sensor writes in place of a reading."""

import numpy as np

from ffruntime.inputs.schema import looks_like_code

ENDS = (0, 1, 2, -3, -2, -1)  # of the sorted values, where codes may be
FEWEST_LEVELS = 5


def find_codes(column: np.ndarray, log: bool) -> tuple[dict[float, int], list[float]]:
    """Each code with its count, and the values in a log that could as well be peaks.

    Both lie far from all readings and are always the very same number. A code is a well-known one, or negative.
    """
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    ends = {at % len(values) for at in ENDS} if len(values) else set()
    known = {at for at in ends if looks_like_code(values[at])}
    recurring = {at for at in ends if log and values[at] and counts[at] > 2 and len(values) > 2 * len(ENDS)}
    suspects = sorted(known | recurring)
    readings, frequencies = np.delete(values, suspects).astype(float), np.delete(counts, suspects)
    if len(readings) < 2:
        return {}, []
    # A table's column that mostly holds one value, such as a pixel at the edge, does not show where its readings end.
    varied = len(readings) > 2 if log else len(readings) >= FEWEST_LEVELS and 2 * frequencies.max() <= frequencies.sum()
    codes, doubtful, width = {}, [], readings[-1] - readings[0]
    for at in suspects:
        value = float(str(values[at]))
        outside = max(readings[0] - value, value - readings[-1])
        if at in known:
            far = varied and outside > (width / 2 if counts[at] > 1 else 2 * width)
            if far or value <= -99 < 0 <= readings[0]:
                codes[value] = int(counts[at])
        elif min(outside, np.abs(np.delete(values, at) - value).min()) > 2 * width:
            if value < 0:
                codes[value] = int(counts[at])
            else:
                doubtful.append(value)
    return codes, doubtful
