# One wheel for every chip, for each Python version and host machine. docs/ci.md says how to adapt it.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  TORCH: "2.13.0"

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12"]
        host: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.host }}
    container: ascendai/cann:9.0.0-910b-ubuntu22.04-py${{ matrix.python }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4

      - name: Install the tool and what the operators build against
        run: |
          python3 -m pip install "torch==$TORCH" --index-url https://download.pytorch.org/whl/cpu
          python3 -m pip install --no-deps "torch-npu==$TORCH"
          python3 -m pip install . nanobind

      # Entries are found by content, so the newest saved folder is always the best one.
      - uses: actions/cache@v4
        with:
          path: .ops-cache
          key: ops-${{ matrix.host }}-${{ matrix.python }}-${{ github.run_id }}
          restore-keys: ops-${{ matrix.host }}-${{ matrix.python }}-

      - name: Build
        run: |
          if [[ $GITHUB_REF_TYPE == tag ]]; then
            export OPS_BUILD_WHEEL_VERSION=$GITHUB_REF_NAME
          fi
          ops_build doctor --soc all
          ops_build --soc all --keep-going --cache-dir .ops-cache

      - uses: actions/upload-artifact@v4
        with:
          name: amct_ops-${{ matrix.host }}-${{ matrix.python }}
          path: dist/
