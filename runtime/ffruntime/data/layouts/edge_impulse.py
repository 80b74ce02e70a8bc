"""Edge Impulse's exports: the labels and splits in info.labels, and recordings as JSON."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Optional

from ffruntime.data.layouts.archives import reading
from ffruntime.data.layouts.listing import Listing
from ffruntime.data.layouts.splits import split_of
from ffruntime.errors import DataError

INFO = "info.labels"


def read_labels(listing: Listing) -> None:
    entries = {entry.path: entry for entry in listing.entries}
    for path in (path for path in listing.others if path.name == INFO):
        with reading(path, "list of labels"):
            try:
                for file in json.loads(path.read_bytes())["files"]:
                    if entry := entries.get(path.parent / file["path"]):
                        entry.split = split_of(file.get("category", ""))[0] or entry.split
                        entry.label = _label(file)
                        listing.layout, listing.column = "Edge Impulse's info.labels", "label"
            except (KeyError, TypeError, AttributeError):
                raise ValueError("it does not list files with a path and a label") from None


def write_as_table(path: Path, table: Path) -> None:
    """A recording as the CSV that holds the same, so that both are read by the same rules."""
    with reading(path, "JSON file"), table.open("w", encoding="utf-8", newline="") as file:
        try:
            payload = json.loads(path.read_bytes())["payload"]
            writer, step = csv.writer(file), float(payload["interval_ms"])
            writer.writerow(["time_ms", *(sensor["name"] for sensor in payload["sensors"])])
            for number, row in enumerate(payload["values"]):
                writer.writerow([f"{number * step:.12g}", *(row if isinstance(row, list) else [row])])
        except (KeyError, TypeError):
            raise DataError("it lacks a payload with interval_ms, sensors and values. Save it as CSV.") from None


def counts_milliseconds(paths: Sequence[Path], time: Optional[str]) -> bool:
    """Its CSV files are called LABEL.ID.csv, and their `timestamp` has no unit."""
    return time == "timestamp" and all("." in path.stem for path in paths)


def _label(file: dict[str, Any]) -> Optional[str]:
    label = file["label"]
    if label["type"] == "multi-label" or file.get("boundingBoxes"):
        raise DataError("it marks objects or stretches within a file. Give each file one label, and export again.")
    return str(label["label"]) if label["type"] == "label" else None
