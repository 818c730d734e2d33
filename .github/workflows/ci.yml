name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian 12, as root, so xtask installs the system packages itself.
    container:
      image: rust:1.95-bookworm
      options: --init
    timeout-minutes: 120
    env:
      REDOUBT_CACHE: /var/cache/redoubt
      CARGO_TARGET_DIR: /var/cache/redoubt-target
    steps:
      - uses: actions/checkout@v5
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # xtask fetches actionlint and cargo-deny with it.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            /var/cache/redoubt/v1/results
            /var/cache/redoubt-target
          key: redoubt-${{ hashFiles('*-patches/*', 'Cargo.lock', 'rust-toolchain.toml', 'xtask/src/**') }}
          restore-keys: redoubt-
      - run: .ci/run
      - name: Run the slow tests, and make the archive
        id: full
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: |
          cargo xtask test --all slow::
          cargo xtask dist --contact "the maintainers of $GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        if: steps.full.outcome == 'success'
        with:
          name: redoubt
          path: /var/cache/redoubt-target/dist/*.tar.gz
