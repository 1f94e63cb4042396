name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/switchboard
            ~/.cargo/registry
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'scripts/**') }}
          restore-keys: ${{ runner.os }}-
      # The version that the lints are known to pass with.
      - run: rustup toolchain install 1.96.0 --component clippy,rustfmt --target wasm32-unknown-unknown && rustup default 1.96.0
      # For actionlint and Python 3.9.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # As root, which the tests of full disks, two users, systemd and containers need.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" .ci/run
      # So that the cache can be saved.
      - if: always()
        run: sudo chown -R "$(id -u):$(id -g)" ~/.cache ~/.cargo ~/.rustup
