"""What the ffrun command adds to the least that a script of one's own would do, on models/cifar10-nano.pt.

usage: python benchmarks/overhead.py DATA

DATA holds the folder cifar10. Every figure is of a whole new process.
"""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image

import ffexport
import ffruntime
from ffruntime.data import load_dataset
from timing import interleaved, print_markdown, processor

IMPORTS = "import numpy, click, PIL.Image, ai_edge_litert.interpreter"
BARE_EVAL = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter
data, engine = dict(numpy.load(sys.argv[2])), Interpreter(model_path=sys.argv[1], num_threads=1)
engine.allocate_tensors()
source, result, labels = engine.get_input_details()[0]["index"], engine.get_output_details()[0]["index"], []
for x in data["x"][:, None]:
    engine.set_tensor(source, x)
    engine.invoke()
    labels.append(engine.get_tensor(result).argmax())
print(numpy.mean(labels != data["y"]))
"""
PEAK_MEMORY = """
import atexit, sys
from ffruntime.cli import main
from ffruntime.measure.resident import peak_resident_bytes
atexit.register(lambda: print(peak_resident_bytes()))
main()
"""


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True, text=True).stdout


@click.command(help=__doc__)
@click.argument("data", type=Path)
def main(data: Path) -> None:
    print(f"{processor()}\n")
    compileall.compile_dir(Path(ffruntime.__file__).parent, quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as scratch:
        bundle, image, arrays = (Path(scratch, name) for name in ("bundle", "x.png", "test.npz"))
        ffexport.export(Path(__file__).parents[1] / "models/cifar10-nano.pt", "host", bundle)
        test = load_dataset(data / "cifar10").test
        np.savez(arrays, x=test.x, y=test.y)
        Image.fromarray(test.x[0]).save(image)
        ffrun, bare_eval = ("-m", "ffruntime"), ("-c", BARE_EVAL, bundle / "model.tflite", arrays)
        pairs = {
            "`ffrun predict` on an image; importing numpy, click, Pillow and LiteRT": (
                (*ffrun, "predict", bundle, image),
                ("-c", IMPORTS),
            ),
            "`ffrun eval` on 10,000 images; a loop over stock LiteRT": ((*ffrun, "eval", bundle, arrays), bare_eval),
            "The same with `--threads 2`": ((*ffrun, "eval", bundle, arrays, "--threads", 2), bare_eval),
            **{
                f"`{name} --help`; importing numpy and click": (("-m", module, "--help"), ("-c", "import numpy, click"))
                for name, module in (("fftrain", "fftrain"), ("ffexport", "ffexport"), ("ffrun", "ffruntime"))
            },
        }
        rows = []
        for name, (ours, least) in pairs.items():
            seconds = interleaved({"ours": partial(python, *ours), "least": partial(python, *least)}, rounds=11)
            rows.append(
                [name, *(f"{1e3 * time:.0f}" for time in seconds.values()), f"{seconds['ours'] / seconds['least']:.2f}"]
            )
        print_markdown(["Ours; the least", "Ours, ms", "The least, ms", "Ratio"], rows)
        peak = int(python("-c", PEAK_MEMORY, "predict", bundle, image).split()[-1])
        print(f"`ffrun predict` peaks at {peak / 2**20:.0f} MB.")


if __name__ == "__main__":
    main()
