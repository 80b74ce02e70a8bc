"""The manual's recipe for a new operation works as it is written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMPORT = "from ffruntime.graph.ops.leaky_relu import LeakyRelu\n"
USE = """
from dataclasses import replace

import numpy as np

import ffruntime
from block_networks import float_blocks
from c_host import Builder
from ffboards import load_board
from ffexport.bundle.linux import model_files
from ffruntime.graph.quantize import quantize

network, ranges, x = float_blocks(0, kinds=["stem", "excited"])
first, last = network.layers
ops = tuple(LeakyRelu(op.output, op.inputs, 0.3) if op.output == "block2.bent" else op for op in last.ops)
network = quantize(replace(network, layers=(first, replace(last, ops=ops))), ranges)
for name, content in model_files(network, load_board("host"), "id", "energy").items():
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
answers = [ffruntime.load(".", engine=engine).predict(x[0]).scores for engine in ("numpy", "litert", "onnxruntime")]
with Builder(Path.cwd()).build(network) as host:
    answers.append(host.predict(x[0]).scores)
print(np.ptp(answers, axis=0).max())
"""


def test_an_operation_takes_its_own_file_and_a_function_per_writer(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text().split("## Add an operation")[1]
    operation, functions = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]
    for folder in "ffexport", "runtime":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "runtime/ffruntime/graph/ops/leaky_relu.py").write_text(operation)
    for path, in_class, code in re.findall(r"# (\S+\.py)(, in _Writer)?\n(.*?)(?=\n\n\n|\Z)", functions, re.DOTALL):
        source = (tmp_path / path).read_text().replace("\nfrom ffruntime", f"\n{IMPORT}from ffruntime", 1)
        mark = "    @translate.register\n" if in_class else "@kernel_for.register\n"
        code = re.sub(r"(?m)^", "    " if in_class else "", code)
        (tmp_path / path).write_text(source.replace(mark, f"{code}\n\n{mark}", 1))
    (tmp_path / "bundle").mkdir()
    places = [str(tmp_path), str(tmp_path / "runtime"), str(ROOT / "tests/support")]
    program = f"import sys\nfrom pathlib import Path\nsys.path[:0] = {places}\n{IMPORT}{USE}"
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "bundle", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert float(run.stdout) < 0.01
