name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    container:
      # Debian, for its Chromium and PostgreSQL. The drift jail and `replay --isolate` need namespaces.
      image: python:${{ matrix.python }}-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: .ci/run
        env:
          # The corpus of public transcripts is no part of the repository.
          PYTEST_ADDOPTS: -k "not corpus"
