"""The distinct names in a column of text, where letter case may be a slip or may be the point."""

from collections import Counter
from collections.abc import Mapping

from ffruntime.data.labels import natural_order
from ffruntime.inputs.preprocess import quoted, spelling_key

STRAY = 20  # times rarer than the usual spelling
SHORTEST_WORD = 3


def distinct_names(column: str, counts: Mapping[str, int]) -> tuple[tuple[str, ...], list[str]]:
    """The names, and remarks on those that differ only in case.

    Walk and walk are one word, and a column that has both is careless of case. Codes such as a and A, or Aa and AA,
    are distinct, unless one spelling is rare.
    """
    spellings: dict[str, list[str]] = {}
    for cell, _ in Counter(counts).most_common():
        spellings.setdefault(spelling_key(cell), []).append(cell)
    common = {key: [c for c in cells if counts[c] * STRAY > counts[cells[0]]] for key, cells in spellings.items()}
    varied = [" ".join(cell.split()) for cells in common.values() if len(cells) > 1 for cell in cells]
    careless = any(sum(map(str.isalpha, cell)) >= SHORTEST_WORD for cell in varied) and all(
        cell in (cell.lower(), cell.upper(), cell.title(), cell.capitalize()) for cell in varied
    )
    names, merged, apart = [], [], []
    for key in sorted(spellings, key=natural_order):
        by_case = {" ".join(cell.split()): cell for cell in reversed(common[key][: 1 if careless else None])}
        names += sorted(by_case.values())
        merged += [
            f"{quoted([cell])} as {quoted(spellings[key][:1])}"
            for cell in spellings[key]
            if cell not in by_case.values()
        ]
        apart += sorted(by_case.values()) * (len(by_case) > 1)
    remarks = [f"In {quoted([column])}, took {', '.join(merged[:5])}{' and so on' * (len(merged) > 5)}."] * bool(merged)
    remarks += [f"In {quoted([column])}, took these as distinct: {quoted(apart)}."] * bool(apart)
    return tuple(names), remarks
