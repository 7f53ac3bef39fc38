name: Regression

on:
  schedule:
    - cron: "17 2 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "shards=$(make -s shards | jq -Rnc '[inputs]')" >> "$GITHUB_OUTPUT"

  # `make test` has the oldest JAX that is allowed. The newest needs a later Python.
  newest-jax:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e '.[flax,mpi]' hypothesis onnxruntime pytest pytest-xdist
      - run: pytest -m "" tests/test_jax*.py tests/test_pallas.py tests/compiler/test_stablehlo.py

  shard:
    needs: list
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.list.outputs.shards) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache/restore@v4
        with:
          path: |
            ~/.cache/tpugen/tools
            ~/.cache/tpugen/ccache
          key: tools-${{ runner.os }}-${{ hashFiles('tpugen/flow/tools.py') }}
      - run: make regress SHARD="$SHARD"
        env:
          SHARD: ${{ matrix.shard }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ matrix.shard }}
          path: |
            build/regress
            build/coverage/report.md
            build/failures
