"""The C library's listener against Python, and what a second costs it on emulated cores.

DATA holds commands/ and watch/. It needs gcc, arm-none-eabi-gcc and the `emulate` extra.
"""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import soundfile

import ffexport
import ffruntime
import fftrain
from ffboards import load_board
from ffboards.emulate import Machine, cross_compile
from ffexport.writers.c import emulate, footprint
from ffmicro.layout.listening import Listening
from timing import print_markdown

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))  # the tests' harness builds and drives the C

from c_arm import gcc, sources
from c_host import Builder
from c_listener import build_listener

BUILDS = (
    ("nano33ble", "clang -Os", cross_compile),
    ("nano33ble", "gcc -Os", gcc("-Os")),
    ("pico", "clang -Os", cross_compile),
)
CLIPS, CLIPS_EMULATED = 300, 6


def pcm_of(path):
    return soundfile.read(path, dtype="int16")[0]


def some(folder, count, pattern="*/*/*.wav"):
    paths = sorted(folder.glob(pattern))
    return [pcm_of(path) for path in paths[:: max(len(paths) // count, 1)][:count]]


def front_end(data, sound, listen):
    rows = []
    for name, folder, gain, offset in (
        ("clean", "clean/test", 1, 0),
        ("noisy", "noisy", 1, 0),
        ("30 dB quieter, on an offset", "clean/test", 0.03, 9000),
        ("30 dB louder, and clipped", "clean/test", 30, 0),
    ):
        clips = np.array([np.resize(clip, sound.clip) for clip in some(data / folder, CLIPS)], float)
        clips = np.clip(np.rint(gain * clips + offset), -32768, 32767).astype(np.int16)
        made = np.array([listen(clip, f"{sound.clip}w").windows[0] for clip in clips])
        gaps = np.abs(made - sound.from_powers(sound.powers(clips / 32768)).reshape(made.shape)) * sound.range_db
        rows.append([name, f"{gaps.max():.4f}", f"{np.mean(gaps > 1e-3):.2%}"])
    print_markdown(["Front end, C against Python", "Largest difference, dB", "Cells that differ"], rows)


def compared(name, models, listen, logs, rate):
    """A row per engine. An event is the same if its label, its start and its end are."""
    rows, heard = [], [listen(log).events for log in logs]
    for engine, model in models.items():
        ours, theirs = set(), set()
        for number, (log, events) in enumerate(zip(logs, heard, strict=True)):
            stream = ffruntime.EventStream(model)
            found = stream.feed(log) if log.ndim == 1 else [event for row in log for event in stream.feed(row)]
            found += stream.finish() if stream.settings.lasting else []
            theirs |= {(number, each.label, round(each.time * rate), round(each.end * rate)) for each in found}
            ours |= {(number, model.labels[index], start, end) for index, start, end, _ in events}
        rows.append([name, engine, len(theirs), len(ours), len(ours & theirs)])
    return rows


def instructions(network, target, build, recordings):
    """A second's, for each recording, once a whole clip of it has been heard."""
    board, listening = load_board(target), Listening.of(network)
    roots = [f"ff_model_{name}" for name in ("init", "start", "listen")]
    machine, size = Machine(build(sources(network, board), board, roots), board), footprint(network, board).arena_bytes
    model, arena, callbacks, listener = (machine.place(bytes(count)) for count in (64, size, 12, listening.bytes))
    machine.call("ff_model_init", model, 0, arena, size)
    clip, hop, counts = listening.length, listening.settings.hop, []
    for pcm in recordings:
        place = machine.place(np.resize(pcm, clip + hop).tobytes())
        machine.call("ff_model_start", listener, model, callbacks)
        machine.call("ff_model_listen", listener, place, clip)
        blocks = ((place + 2 * (clip + start), min(256, hop - start)) for start in range(0, hop, 256))
        counts.append(sum(machine.trace("ff_model_listen", listener, *block)[0].instructions for block in blocks))
    return np.array(counts) * listening.sound.rate / hop


def cost(data, words, motion):
    test, rows = data / "commands/clean/test", []
    speech, silence = some(test, CLIPS_EMULATED, "yes/*/*.wav"), some(test / "silence", CLIPS_EMULATED, "**/*.wav")
    for target, compiler, build in BUILDS:
        loud, quiet = (instructions(words, target, build, each) for each in (speech, silence))
        sizes = emulate(words, load_board(target))
        memory = [sizes.ram_bytes, sizes.flash_bytes - 2 * sizes.slot_bytes] if build is cross_compile else ["", ""]
        rows.append([f"{load_board(target).core}, {compiler}", f"{loud.max():,.0f}", f"{quiet.max():,.0f}", *memory])
    print_markdown(["Keywords: most instructions a second", "Speech", "Silence", "RAM", "Flash, without slots"], rows)
    windows, rows = motion.preprocessing.rate / Listening.of(motion).settings.hop, []
    for board in map(load_board, ("nano33ble", "pico")):
        run = emulate(motion, board)
        rows.append([board.core, f"{windows * run.hop.instructions:,.0f}", run.ram_bytes])
    print_markdown(["Motion", "Instructions a second", "RAM"], rows)


def prepared(model, folder):
    """The int8 network, its models in Python by engine, and its listener in C."""
    done = ffexport.export(model, "rpi", folder / "bundle")
    models = {engine: ffruntime.load(done.folder, engine=engine) for engine in ("numpy", "litert")}
    return done.network, models, build_listener(Builder(folder), done.network)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--keywords", type=Path, help="A checkpoint of commands/, in place of training one with the defaults.")
@click.option("--motion", type=Path, help="The same for watch/.")
def main(data, keywords, motion):
    with tempfile.TemporaryDirectory() as scratch:
        words, models, listen = prepared(keywords or fftrain.fit(data / "commands/clean"), Path(scratch, "words"))
        sound, rows = words.preprocessing.sound, []
        front_end(data / "commands", sound, listen)
        for name in "stream-quiet.wav", "stream-noisy.wav":
            rows += compared(name, models, listen, [pcm_of(data / "commands" / name)], sound.rate)

        moves, models, listen = prepared(motion or fftrain.fit(data / "watch"), Path(scratch, "moves"))
        paths = sorted(data.glob("watch/test/*/*/*.csv"))
        logs = [np.loadtxt(path, np.float32, delimiter=",", skiprows=1)[:, 1:] for path in paths]
        rows += compared(f"watch, {len(logs)} logs", models, listen, logs, moves.preprocessing.rate)
    print_markdown(["Events", "Python's engine", "In Python", "In C", "The same"], rows)
    cost(data, words, moves)


if __name__ == "__main__":
    main()
