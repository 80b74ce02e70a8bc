PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN = .venv/bin
DEMO = build/demo

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/fftrain digits -o $(DEMO)/model.pt
	$(BIN)/ffexport --target rpi $(DEMO)/model.pt -o $(DEMO)/bundle --data digits --force
	$(BIN)/ffrun predict $(DEMO)/bundle examples/seven.png
	@echo "Open the report: $(DEMO)/bundle/report.html"

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing $(TORCH). On Linux, PyPI's build brings gigabytes of CUDA libraries."
	@echo "For the far smaller CPU build: make TORCH_INDEX=https://download.pytorch.org/whl/cpu"
	$(BIN)/pip install "$(TORCH)" $(if $(TORCH_INDEX),--index-url "$(TORCH_INDEX)")
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e ".[dev,emulate]"
	touch $@
