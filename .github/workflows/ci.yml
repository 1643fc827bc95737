# The same checks as .ci/run, side by side.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  PINS: constraints.txt

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint lint-workflow docs

  # As a contributor runs it: with no root.
  everyday:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: ubuntu-latest, python: "3.11", pins: constraints.txt, arguments: --no-skips}
          - {system: ubuntu-latest, python: "3.x", arguments: --no-skips} # the newest, with the newest packages
          - {system: macos-latest, python: "3.13"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes tmux
      - if: runner.os == 'macOS'
        run: brew install tmux
      - run: make test PINS=${{ matrix.pins }} ARGS=${{ matrix.arguments }}

  # These need root on Debian, with the right to mount and to make namespaces and cgroups.
  system:
    name: ${{ matrix.cluster || matrix.tier }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      image: python:3.11-bookworm
      options: --init --privileged --cgroupns=host --shm-size=1g --volume /tmp
    strategy:
      fail-fast: false
      matrix:
        include:
          - tier: slow
          - tier: postgres
          - tier: browser
          - {tier: clusters, cluster: slurm}
          - {tier: clusters, cluster: slurm-accounting}
          - {tier: clusters, cluster: htcondor}
          - {tier: clusters, cluster: kubernetes}
          - {tier: clusters, cluster: ray}
          - {tier: clusters, cluster: gridengine}
    steps:
      - uses: actions/checkout@v4
      - if: matrix.cluster == 'kubernetes'
        uses: mamba-org/setup-micromamba@v2
      - run: make test-${{ matrix.tier }} CLUSTERS=${{ matrix.cluster }}
