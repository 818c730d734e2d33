# Runs a crate's tests in a realm. Copy this to .github/workflows, and set the two values below.
name: Tests in a realm

on: [push, pull_request]

permissions:
  contents: read

env:
  REDOUBT_URL: https://example.com/redoubt.git
  REDOUBT_COMMIT: the full hash of a commit

jobs:
  realm:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      options: --init
    env:
      REDOUBT_CACHE: /opt/redoubt/cache
      CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER: aarch64-linux-gnu-gcc
      CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER: /opt/redoubt/bin/redoubt runner
    steps:
      - uses: actions/checkout@v5
      - run: |
          apt-get update
          apt-get install --yes --no-install-recommends swtpm libfdt1 libgcrypt20 libglib2.0-0 libsqlite3-dev libssl-dev libtss2-dev \
            gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup target add aarch64-unknown-linux-gnu
      - uses: actions/cache@v4
        id: redoubt
        with:
          path: |
            /opt/redoubt/bin
            /opt/redoubt/cache/v1/results/images-*
          key: redoubt-${{ env.REDOUBT_COMMIT }}
      - name: Build Redoubt, once for each commit of it
        if: steps.redoubt.outputs.cache-hit != 'true'
        run: |
          cargo install --locked --root /opt/redoubt --git "$REDOUBT_URL" --rev "$REDOUBT_COMMIT" redoubt
          /opt/redoubt/bin/redoubt images
      - run: cargo test --target aarch64-unknown-linux-gnu
