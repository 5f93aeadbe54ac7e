name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.11"
      # Runners' processors differ, so the llama.cpp that is kept between runs is a portable build.
      - uses: actions/cache@v4
        with:
          path: .venv
          key: venv-${{ steps.python.outputs.python-version }}-${{ hashFiles('pyproject.toml') }}
      - run: scripts/test
        env:
          CMAKE_ARGS: -DGGML_NATIVE=OFF
