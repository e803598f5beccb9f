# Every target installs what it needs first.
export PATH := $(HOME)/.cargo/bin:$(PATH)
PYTHON := .venv/bin/python
# They are named one by one, so that PyTorch and the rest come from .venv.
DEEPSPEED_NEEDS := einops hjson msgpack ninja py-cpuinfo

.PHONY: setup build venv binary fixtures demo lint test test-full bench gpu-check samples wheel

setup: build
	@$(MAKE) --no-print-directory -C gpusim

# What only the tests need.
fixtures: setup
	@$(MAKE) --no-print-directory -C gpusim test-programs
	@scripts/install-tools --tests
	cargo build --release --locked --workspace --examples
	@scripts/install-packages cupti-12 nvidia-cuda-cupti-cu12==12.9.79
	@scripts/install-packages bitsandbytes --no-deps bitsandbytes==0.51.0

build:
	@scripts/install-tools
	@$(MAKE) --no-print-directory --jobs=2 venv binary

venv:
	@scripts/make-venv

# Cargo would otherwise take make's limit on jobs for its own.
binary:
	MAKEFLAGS= MFLAGS= cargo build --release --locked

demo: setup
	@scripts/on-gpu target/release/gpuleak trace -- $(PYTHON) examples/fabric_loop.py

lint: setup
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

test: lint fixtures
	cargo test --release --locked --workspace
	$(PYTHON) -m pytest -m "not full"

test-full: fixtures wheel
	PROPTEST_CASES=5000 cargo test --release --locked --workspace
	@scripts/install-versions
	@scripts/install-packages deepspeed --no-deps deepspeed==0.20.4 $(DEEPSPEED_NEEDS)
	@scripts/install-packages trackers wandb==0.32.0 mlflow-skinny==3.19.0
	@scripts/install-packages servers flask==3.1.3 aiohttp==3.14.5 grpcio==1.86.1
	@scripts/install-pythons
	@scripts/install-systems
	GPULEAK_TEST_FULL=1 $(PYTHON) -m pytest -m "(full or every_python) and not alone"
	GPULEAK_TEST_FULL=1 $(PYTHON) -m pytest -m alone -n 0

bench: fixtures
	@scripts/on-gpu $(PYTHON) benches/run.py

gpu-check: fixtures
	@scripts/pack-gpu-check

samples: setup
	scripts/record-samples

wheel:
	@scripts/install-tools
	scripts/build-wheel
