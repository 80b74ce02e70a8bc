"""The largest things that ffedge takes. Each is far above real use, and is checked before memory is spent on it."""

from ffruntime.errors import DataError

IMAGE_PIXELS = 80_000_000
SAMPLE_VALUES = 1 << 22
SAMPLES = 50_000_000
CLASSES = 10_000
COLUMNS = 20_000
LINE_CHARACTERS = 1 << 20
SOUND_RATE = 768_000
CLIP_SECONDS = 30
LAYERS = 256
MANIFEST_BYTES = 16 << 20

# Not a refusal: an array larger than this is kept on disk.
IN_MEMORY_BYTES = 256 << 20


def check(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise DataError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {fix}")
