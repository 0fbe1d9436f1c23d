name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
        with:
          cache-on-failure: true
      - name: Make room for the builds
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: sudo -E env "PATH=$PATH" .ci/run
      - name: Let the cache and the upload read what root wrote
        if: always()
        run: sudo chown -R "$USER" target ~/.cargo
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: cluster-logs
          path: target/lab/log
