# Every target installs what it needs first.
export PATH := $(HOME)/.cargo/bin:$(PATH)
PYTHON := .venv/bin/python

.PHONY: setup build demo lint test test-full bench samples

setup: build
	@$(MAKE) --no-print-directory -C gpusim

build:
	@scripts/install-tools
	@scripts/make-venv
	cargo build --release --locked

demo: setup
	@scripts/on-gpu target/release/gpuleak trace -- $(PYTHON) examples/fabric_loop.py

lint: setup
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

test: lint
	cargo test --release --locked --workspace
	$(PYTHON) -m pytest -m "not full"

test-full: setup
	@scripts/install-pythons
	GPULEAK_TEST_FULL=1 $(PYTHON) -m pytest -m "full or every_python"

bench: setup
	@scripts/on-gpu $(PYTHON) benches/run.py

samples: setup
	scripts/record-samples
