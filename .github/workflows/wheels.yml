# For each host machine, one wheel for every chip, Python and torch. See docs/releasing.md.
name: wheels

on:
  push:
    tags: ["v*"]
    # A tag cannot read another tag's cache, but it can read the default branch's.
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # Python, torch and torch_npu. Huawei lists each of these torch_npu for the image's CANN.
  ENVIRONMENTS: |
    cp310 2.7.1 2.7.1.post4
    cp311 2.8.0 2.8.0.post4
    cp312 2.9.0 2.9.0.post2

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.host }}
    container: quay.io/ascend/manylinux:9.0.0-910b-manylinux_2_28-py3.11
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4

      - name: Install the tool, and make the environments to build against
        run: |
          python3 -m pip install . obstore twine
          pythons=
          while read -r tag torch torch_npu && [[ $tag ]]; do
            folder=$RUNNER_TEMP/$tag-$torch
            # Python 3.10's own pip discards typing_extensions from torch's index.
            "/opt/python/$tag-$tag/bin/python" -m venv --upgrade-deps "$folder"
            "$folder/bin/pip" install "torch==$torch" --index-url https://download.pytorch.org/whl/cpu
            "$folder/bin/pip" install --no-deps "torch-npu==$torch_npu" nanobind
            pythons+=${pythons:+,}$folder/bin/python
          done <<<"$ENVIRONMENTS"
          echo "OPS_BUILD_PYTHON=$pythons" >>"$GITHUB_ENV"

      # Entries are found by content, so the newest saved folder is always the best one.
      - uses: actions/cache@v4
        with:
          path: .ops-cache
          key: ops-${{ matrix.host }}-${{ github.run_id }}
          restore-keys: ops-${{ matrix.host }}-

      - name: Build
        env:
          # A team's cache, if the repository names one. Whoever can write to it can change a wheel.
          OPS_BUILD_CACHE_URL: ${{ vars.OPS_BUILD_CACHE_URL }}
          OPS_BUILD_CACHE_UPLOAD: ${{ github.event_name != 'pull_request' }}
          AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
          AWS_ACCESS_KEY_ID: ${{ secrets[github.event_name == 'pull_request' && 'AWS_READ_ACCESS_KEY_ID' || 'AWS_ACCESS_KEY_ID'] }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets[github.event_name == 'pull_request' && 'AWS_READ_SECRET_ACCESS_KEY' || 'AWS_SECRET_ACCESS_KEY'] }}
        run: |
          [[ $AWS_ENDPOINT_URL ]] || unset AWS_ENDPOINT_URL
          if [[ $GITHUB_REF_TYPE == tag ]]; then
            export OPS_BUILD_WHEEL_VERSION=$GITHUB_REF_NAME
          fi
          ops_build doctor --soc all
          ops_build --soc all --portable --strip --keep-going --cache-dir .ops-cache
          twine check dist/*.whl

      - uses: actions/upload-artifact@v4
        with:
          name: amct_ops-${{ matrix.host }}
          path: dist/
