"""An exported C library, built for this machine and driven from Python. The benchmark uses it too."""

import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffboards import load_board
from ffexport.writers.c import write_library
from ffmicro.layout.source import LEVELS
from ffruntime.graph.network import MODES

HERE = Path(__file__).parent / "c"
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror")
GUARD = 64
RESULT = struct.Struct("iififi32s")  # what follows the scores in a reply
PLAIN = ("gcc", "-O2", f"-DGUARD={GUARD}")
SANITIZED = ("gcc", "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-DGUARD=0")


class Answer(NamedTuple):
    scores: np.ndarray
    index: int
    confidence: float
    layer: int
    anomaly: float
    unknown: bool
    label: str  # cut to 31 bytes
    activations: np.ndarray  # every int8 tensor in the order of writing, if they were asked for


class Refused(Exception):
    """The library returned a status other than FFM_OK."""


def unpack(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, timeout=300)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-4000:]
    return done.stdout


class Builder:
    """Builds in one folder. The kernels are the same for every model, so they are compiled once."""

    def __init__(self, folder, compiler=PLAIN):
        self.folder, self.compiler, self.count = folder, compiler, 0

    def program(self, network, main, *options, board="nano33ble", model_id="one"):
        unpack(write_library(network, load_board(board), "model", model_id), self.folder)
        if not self.count:
            run(*self.compiler, *STRICT, "-c", *self.folder.glob("src/ffmicro/*.c"), cwd=self.folder)
        self.count += 1
        program = self.folder / f"host{self.count}"
        objects = self.folder.glob("*.o")
        run(*self.compiler, *STRICT, *options, "-Isrc", main, *objects, "-lm", "-o", program, cwd=self.folder)
        return program

    def build(self, network, board="nano33ble", model_id="one"):
        program = self.program(network, HERE / "host.c", board=board, model_id=model_id)
        headers = "".join((self.folder / "src" / name).read_text() for name in ("ff_model.h", "ffmicro/ffmicro.h"))
        return Host(program, headers, network)


class Host:
    def __init__(self, program, headers, network):
        self.network = network
        self.defines = {name: int(value) for name, value in re.findall(r"#define FF_MODEL_(\w+) (\d+)\s", headers)}
        self._statuses = re.findall(r"^ +FFM_(\w+)", headers.partition("} ffm_status")[0], re.MULTILINE)
        self._process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        self.init()
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0

    def arena_bytes(self, level="inference"):
        return self.defines.get("ARENA_BYTES" if level == "inference" else f"ARENA_BYTES_{level.upper()}", 0)

    def init(self, level="inference", missing=0):
        self._ask("i", LEVELS.index(level), self.arena_bytes(level) - missing)

    def memory(self):
        return self._ask("m")

    def predict(self, sample, mode="one-pass", trace=False):
        return self._answer(self._ask("p", MODES.index(mode), trace, sample.tobytes()))

    def error(self, x, y, mode="one-pass"):
        return 100 * np.mean([self.predict(sample, mode).index != label for sample, label in zip(x, y, strict=True)])

    def learn_stats_from(self, sample, samples):
        return self._send("s", samples, data=sample.tobytes())[0]

    def learn_stats(self, x):
        """A whole round, and the status that ended it."""
        for count, sample in enumerate(x, 1):
            status = self.learn_stats_from(sample, len(x))
            if status != "PENDING":
                assert count in (1, len(x))
                return status
        raise AssertionError("The round did not end.")

    def learn_readout(self, x, y, force=False):
        """The status that each sample got."""
        if self.network.task.classifies:
            return [self._send("r", label, force, sample.tobytes())[0] for sample, label in zip(x, y, strict=True)]
        return [
            self._send("r", data=np.append(*pair).astype(np.float32).tobytes())[0] for pair in zip(x, y, strict=True)
        ]

    def learned_classes(self):
        return struct.unpack("i", self._ask("N"))[0]

    def unlearn(self):
        self._ask("U")

    def teach(self, x, name):
        """The status that each sample got."""
        return [self._send("T", sample.nbytes, data=sample.tobytes() + name.encode() + b"\0")[0] for sample in x]

    def remove_class(self, name):
        return self._send("X", data=name.encode() + b"\0")[0]

    def taught(self):
        """The name in each spare place, or an empty one."""
        first = self.network.task.outputs
        return [self._ask("L", first + place).decode() for place in range(self.defines["SPARE_CLASSES"])]

    def forecast(self, rows):
        """The forecast after each row, or NaN where there is none yet. A row of None is a gap."""
        forecasts = np.full((len(rows), self.network.task.horizon), np.nan)
        for row, forecast in zip(rows, forecasts, strict=True):
            status, reply = self._send("t", row is not None, data=np.array(row, np.float32).tobytes())
            assert status in ("OK", "PENDING")
            forecast[:] = self._answer(reply).scores if status == "OK" else np.nan
        return forecasts

    def save(self, operations=2**30, eighths=0):
        """The power fails after this many flash operations, and this many eighths of the next."""
        return self._send("w", operations, eighths)[0]

    def load(self):
        return self._send("l")[0]

    def roll_back(self):
        return self._send("l", True)[0]

    def flash(self, content=b""):
        """Overwrite the start of the flash, and return all of it."""
        return self._ask("f", len(content), data=content)

    def _answer(self, reply):
        end = len(reply) - RESULT.size
        count, *fields, label = RESULT.unpack(reply[end:])
        start = end - 4 * count
        scores, activations = np.frombuffer(reply[start:end], np.float32), np.frombuffer(reply[:start], np.int8)
        return Answer(scores, *fields, label.rstrip(b"\0").decode(errors="replace"), activations)

    def _ask(self, *request, **data):
        status, reply = self._send(*request, **data)
        if status != "OK":
            raise Refused(status)
        return reply

    def _send(self, command, a=0, b=0, data=b""):
        self._process.stdin.write(struct.pack("4i", ord(command), a, b, len(data)) + data)
        self._process.stdin.flush()
        status, size = struct.unpack("2i", self._process.stdout.read(8))
        return self._statuses[status], self._process.stdout.read(size)
