name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # Weekly, because a new library release can break a plain install.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyPI's torch is a CUDA build.

jobs:
  checks:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04 # It comes with a compiler, Java and Chromium.
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: pip install --constraint constraints.txt nox
      # One call, so that the tests use the demo tables that the regression check has trained.
      - run: nox -s regression tests
      - run: nox -s lint sanitize leaderboard
      - run: nox -s gpu_report -- --timeout-factor 3
      - uses: actions/upload-artifact@v4
        with:
          name: leaderboard
          path: out/leaderboard

  latest:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install nox
      - run: nox -s latest scorer -- --latest-torch

  scorer-wheels:
    if: github.event_name == 'push'
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.2.1
        with:
          package-dir: packaging/scorer
      - uses: actions/upload-artifact@v4
        with:
          name: cc12m-scorer-${{ matrix.os }}
          path: wheelhouse/*.whl
