"""Sound files and piped PCM, as mono waveforms at a model's rate."""

import contextlib
import functools
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Optional, Union

import numpy as np

from ffruntime.base import limits
from ffruntime.data.layouts.archives import reading
from ffruntime.data.samples import ReadOptions
from ffruntime.errors import DataError, OptionError
from ffruntime.inputs.preprocess import Preprocessing
from ffruntime.inputs.sound import BANDS, LogMel

# What libsndfile reads, but for raw PCM and MATLAB files, whose names do not say that they are sound.
_FORMATS = "wav wave bwf rf64 w64 flac ogg oga opus mp3 mp2 aif aiff aifc caf au snd sph nist voc"
_RARE_FORMATS = "8svx avr htk iff ircam mpc paf pvf sd2 sds sf svx wve xi"
SUFFIXES = {f".{name}" for name in f"{_FORMATS} {_RARE_FORMATS}".split()}
HIGHEST_MODEL_RATE = 16_000
LONGEST_WHOLE_CLIP = 10.0
BLOCK = 4096
SINC_ZEROS = 16
MOST_PHASES = 1024
# Sound this far below the loudest moment, in power, counts as silence.
SILENCE = 10 ** (-25 / 10)


def describe_files(paths: Sequence[Path], options: ReadOptions) -> Preprocessing:
    """The lowest rate among the files, and a clip that holds all but the outliers. Long recordings give 1 s clips."""
    options.refuse("for images", "depth")
    rates, lengths, failure = [], [], None
    for path in paths:
        try:
            with _opened(path) as file:
                rates.append(file.samplerate)
                lengths.append(file.frames / file.samplerate)
        except DataError as error:
            failure = error
    if failure and not rates:
        raise failure
    usual = min(np.percentile(lengths, 95), 3 * np.median(lengths))
    longest = max(length for length in lengths if length <= 1.2 * usual)
    seconds = options.clip or (longest if longest <= 1.05 * LONGEST_WHOLE_CLIP else 1.0)
    bands, frames = options.preferred_size or (BANDS, None)
    size = options.size or (options.preferred_channels or bands, frames)
    sound = LogMel.covering(seconds, min(*rates, HIGHEST_MODEL_RATE), *size)
    sound = replace(sound, bands_as_channels=not options.spectrogram)
    return Preprocessing("sound", sound.shape, "float32", sound=sound)


def read_clip(path: Path, sound: LogMel) -> np.ndarray:
    """One file's features. A file that is too long passes only if nothing but silence has to go."""
    seconds = seconds_of(path)
    if seconds <= 4 * sound.seconds:
        waveform = np.concatenate(list(read_blocks(path, sound.rate)))
        clip, whole = _loudest_clip(waveform, sound)
        if whole:
            return sound.features(clip)
    raise DataError(
        f"{path} lasts {seconds:.2f} s, and the model hears {sound.seconds:.2f} s. "
        "Cut it, or slide the model over it with `ffrun stream`."
    )


def clip_count(path: Path, sound: LogMel) -> int:
    return max(int(seconds_of(path) / sound.seconds), 1)


def read_clips(path: Path, sound: LogMel) -> Iterator[tuple[np.ndarray, bool]]:
    """Up to `clip_count` examples from a labelled file, each with whether it is all of the file's sound."""
    blocks = read_blocks(path, sound.rate)
    count = clip_count(path, sound)
    if count == 1:
        clip, whole = _loudest_clip(np.concatenate(list(blocks)), sound)
        yield sound.features(clip), whole
        return
    loudest = max(float(np.var(clip)) for _, clip in slide(read_blocks(path, sound.rate), sound.clip, sound.clip))
    for _, (_, clip) in zip(range(count), slide(blocks, sound.clip, sound.clip)):
        if np.var(clip) >= loudest * SILENCE:
            yield sound.features(clip), False


def read_blocks(path: Path, rate: int) -> Iterator[np.ndarray]:
    """A file of any length, rate, depth and channel count as float32 blocks of mono sound at `rate`."""
    with _opened(path) as file:
        # In a file that can seek, soundfile does so after every read, and an MP3 loses a frame each time.
        file.seekable = lambda: False
        reads = (file.read(BLOCK, dtype="float32", always_2d=True) for _ in itertools.count())
        blocks = (block.mean(axis=1) for block in itertools.takewhile(len, reads))
        for block in resample(blocks, file.samplerate, rate):
            if not np.isfinite(block).all():
                raise DataError("it holds NaN or infinity. Record it again.")
            yield block


def blocks_of(source: Union[str, Path, BinaryIO], rate: int, pcm_rate: Optional[float]) -> Iterator[np.ndarray]:
    """The same for a sound file, or for a stream of 16-bit little-endian mono PCM at `pcm_rate` or else `rate`."""
    if pcm_rate is not None:
        check_rate(pcm_rate)
    if isinstance(source, (str, Path)):
        if Path(source).suffix.lower() in (".pcm", ".raw"):
            raise DataError(f"{source} is raw PCM. Pipe it in: `ffrun stream BUNDLE - --rate HZ < FILE`.")
        return read_blocks(Path(source), rate)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise DataError(
            f"Cannot listen to a {type(source).__name__}. Give a path or a binary stream; "
            "for an array of int16, io.BytesIO(array.tobytes())."
        )
    return resample(_read_pcm(source), round(pcm_rate or rate), rate)


def check_rate(rate: float) -> None:
    if not 1000 <= rate <= limits.SOUND_RATE:
        raise OptionError(f"The rate cannot be {rate:g} Hz. Use 1,000 to {limits.SOUND_RATE:,} Hz.")


def check_hop(hop: float, sound: LogMel) -> None:
    if not 1 / sound.rate <= hop <= sound.seconds:
        raise OptionError(
            f"The hop must be above 0, and at most a clip ({math.floor(1e3 * sound.seconds)} ms) to miss no sound."
        )


def slide(blocks: Iterable[np.ndarray], length: int, hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each window's first sample number and its samples, as soon as they have arrived.

    A last window ends with the sound, so that none of it goes unheard; it is short if all the sound is.
    """
    held = np.zeros(0, np.float32)
    offset = start = heard = 0
    for block in blocks:
        spent = max(len(held) - length, 0)
        held, offset = np.concatenate([held[spent:], block]), offset + spent
        while start + length <= offset + len(held):
            yield start, held[start - offset : start - offset + length]
            start, heard = start + hop, start + length
    if offset + len(held) > heard:
        yield offset + max(len(held) - length, 0), held[-length:]


def resample(blocks: Iterable[np.ndarray], old: int, new: int) -> Iterator[np.ndarray]:
    resampler = Resampler(old, new)
    yield from filter(len, map(resampler.add, blocks))
    yield from filter(len, [resampler.finish()])


class Resampler:
    """Windowed-sinc resampling, block by block. The result does not depend on where the blocks are cut."""

    def __init__(self, old: int, new: int) -> None:
        self._old, self._new, self._dropped, self._made = old, new, 0, 0
        self._kernels = _sinc_kernels(old, new)
        self._held = np.zeros(self._kernels.shape[1] // 2 - 1, np.float32)

    def add(self, block: np.ndarray) -> np.ndarray:
        old, new, (phases, taps) = self._old, self._new, self._kernels.shape
        if old == new:
            return block
        held = self._held = np.concatenate([self._held, block])
        ready = -(-(self._dropped + len(held) - taps + 1) * new // old)
        if ready <= self._made:
            return held[:0]
        starts, remainders = np.divmod(np.arange(self._made, ready) * old, new)
        windows = np.lib.stride_tricks.sliding_window_view(held, taps)[starts - self._dropped]
        self._held, self._dropped, self._made = held[starts[-1] - self._dropped :], int(starts[-1]), ready
        return np.einsum("st,st->s", windows, self._kernels[remainders * phases // new])

    def finish(self) -> np.ndarray:
        return self.add(np.zeros(self._kernels.shape[1] // 2 * (self._old != self._new), np.float32))


@functools.lru_cache(maxsize=8)
def _sinc_kernels(old: int, new: int) -> np.ndarray:
    """[phases, taps]: a low-pass filter for each place where a new sample can fall between two old ones."""
    cutoff = min(new / old, 1.0)
    reach = math.ceil(SINC_ZEROS / cutoff)
    phases = min(new // math.gcd(old, new), MOST_PHASES)
    distances = np.arange(1 - reach, reach + 1) - np.arange(phases)[:, None] / phases
    kernels = np.sinc(cutoff * distances) * np.i0(8 * np.sqrt(1 - (distances / reach) ** 2))
    return (kernels / kernels.sum(axis=1, keepdims=True)).astype(np.float32)


def _read_pcm(stream: BinaryIO) -> Iterator[np.ndarray]:
    read = getattr(stream, "read1", stream.read)  # `read` would wait for a whole block
    held = stream.read(4)
    if not held:
        raise DataError("No sound arrived. Pipe in 16-bit mono PCM, as `arecord -t raw -f S16_LE` gives.")
    if held in (b"RIFF", b"fLaC", b"OggS"):
        raise DataError("The stream starts with a file header. Give the file's path, or pipe raw PCM (`-t raw`).")
    while True:
        whole = len(held) // 2 * 2
        yield np.frombuffer(held[:whole], "<i2").astype(np.float32) / 32768
        if not (more := read(2 * BLOCK)):
            return
        held = held[whole:] + more


def _loudest_clip(waveform: np.ndarray, sound: LogMel) -> tuple[np.ndarray, bool]:
    """The stretch with the most energy, and whether the rest is silence."""
    if len(waveform) <= sound.clip:
        return waveform, True
    energy = np.concatenate([[0], np.cumsum(np.square(waveform - waveform.mean(), dtype=np.float64))])
    held = energy[sound.clip :] - energy[: -sound.clip]
    start = int(np.argmax(held))
    if not sound.centred:  # of the stretches that hold as much, the one with the sound in its middle
        starts = np.flatnonzero(held >= (1 - SILENCE) * held[start])
        middle = np.searchsorted(energy, energy[start] + held[start] / 2)
        start = int(starts[np.abs(starts + sound.clip // 2 - middle).argmin()])
    moments = energy[sound.hop :] - energy[: -sound.hop]
    outside = np.concatenate([moments[: max(start - sound.hop, 0)], moments[start + sound.clip :]])
    return waveform[start : start + sound.clip], bool(outside.max(initial=0) <= SILENCE * moments.max())


def seconds_of(path: Path) -> float:
    with _opened(path) as file:
        return file.frames / file.samplerate


def _blank_length(stream: Any) -> int:
    """Where a WAV's header gives its sound the length 0, as a recorder leaves it that was cut off. Otherwise 0."""
    if not stream.seekable():
        return 0
    header = stream.read(BLOCK)
    stream.seek(0)
    place = 12 if header.startswith(b"RIFF") else len(header)
    while place < len(header) and not header.startswith(b"data", place):
        size = int.from_bytes(header[place + 4 : place + 8], "little")
        place += 8 + size + size % 2
    return place + 4 if header.startswith(b"data\0\0\0\0", place) else 0


class _Unfinished(io.FileIO):
    """Such a WAV, read as if it gave the greatest length. The sound then ends where the file does."""

    def __init__(self, path: Path, blank: int) -> None:
        super().__init__(path)
        self.blank = blank

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for place in range(max(self.blank, start), min(self.blank + 4, start + count)):
            memoryview(buffer)[place - start] = 0xFF
        return count


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    with reading(path, "sound file"), path.open("rb", buffering=0) as stream:
        try:
            blank = _blank_length(stream)
            source = _Unfinished(path, blank) if blank else contextlib.nullcontext(stream.fileno())
            with source as sound, soundfile.SoundFile(sound, closefd=False) as file:
                if not file.frames:
                    raise DataError("it holds no sound. Record it again.")
                if not 1000 <= file.samplerate <= limits.SOUND_RATE:
                    raise DataError(f"its rate is {file.samplerate} Hz. Use 1,000 to {limits.SOUND_RATE:,} Hz.")
                yield file
        except soundfile.LibsndfileError as error:
            raise DataError(f"this is not readable sound ({error.error_string.rstrip('.')}). Save it as WAV.") from None
