name: Wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    # scripts/build-wheel needs a glibc older than 2.38.
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: make wheel
      - run: python3 -m venv check && check/bin/pip install target/wheels/*.whl && check/bin/gpuleak --version
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: target/wheels/*.whl
