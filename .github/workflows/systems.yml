# The installed package on real machines. `.ci/run` has the whole suite, and checks these systems under emulators.
name: systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  product:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      # A test that needs another program or module may skip.
      PLANISH_TEST_HAS: onnxruntime piper scipy xdsl
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install ".[sparse,cgra,onnxruntime]" piper-tts pytest pytest-xdist
      - run: planish demo --threads 2
      - run: python -m pytest -n auto -m "not slow" tests/product tests/cli tests/compilation tests/runtime tests/system
