name: Wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    # scripts/build-wheel needs a glibc older than 2.38, whichever the runner has.
    container: debian:12
    timeout-minutes: 30
    steps:
      - name: Install what the container lacks
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make wheel
      - run: python3 -m venv check && check/bin/pip install target/wheels/*.whl && check/bin/gpuleak --version
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: target/wheels/*.whl
