"""The example of a chip that is taught a word builds, and hears that word after a restart."""

import subprocess
from pathlib import Path

import numpy as np

import ffexport
import fftrain
from c_host import STRICT, run
from sounds import GLIDES, RATE, folder_of, pcm, spoken


def whistle(random):
    """A word that the model lacks."""
    time = np.arange(int(random.uniform(0.22, 0.28) * RATE)) / RATE
    return 0.3 * np.sin(2 * np.pi * random.uniform(3400, 3600) * time) * np.hanning(len(time)) ** 0.5


def hiss(_, random):
    return random.normal(0, 1e-4, RATE // 2)


def test_a_taught_word_is_heard_after_a_restart(tmp_path):
    data = folder_of(tmp_path / "data", dict.fromkeys(GLIDES, spoken) | {"silence": hiss})
    trained = fftrain.fit(data, model="16k5p,16k5p,24k5p,24k5", epochs=100, device="cpu")
    source = ffexport.export(trained, "nano33ble", tmp_path / "words").folder / "src"
    example = Path(__file__).parents[2] / "examples/teach_word.c"
    run("gcc", *STRICT, f"-I{source}", example, *source.rglob("*.c"), "-lm", cwd=tmp_path)
    random, takes = np.random.default_rng(1), [tmp_path / f"{take}.pcm" for take in range(5)]
    for path in takes:
        path.write_bytes(pcm(whistle(random)))
    said = spoken("up", random), whistle(random), spoken("down", random), whistle(random)
    talk = pcm(np.concatenate([np.pad(sound, RATE // 2) for sound in said]))

    def heard(*arguments):
        command = [tmp_path / "a.out", tmp_path / "flash.bin", *arguments]
        return subprocess.run(command, input=talk, capture_output=True, check=True).stdout.decode().split()[2::3]

    assert "whee" not in heard()
    assert heard("whee", *takes) == heard() == ["up", "whee", "down", "whee"]
