name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/tpugen/tools
            ~/.cache/tpugen/ccache
          key: tools-${{ runner.os }}-${{ hashFiles('tpugen/flow/tools.py') }}
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: test-report
          path: build/test.xml
