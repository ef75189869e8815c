# Leaves the packages as artifacts of the run. It publishes nothing.
name: packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      TRIPLE: ${{ matrix.target }}
      HAMES_BIN: ${{ github.workspace }}/target/${{ matrix.target }}/release/hames
      CC_x86_64_unknown_linux_musl: musl-gcc
      CC_aarch64_unknown_linux_musl: musl-gcc
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: rustup target add "$TRIPLE"
      - run: cargo build --locked --release --target "$TRIPLE" --bin hames
      - run: scripts/test-packages wheel npm archive
      - run: scripts/package
      - name: The Linux binary is static
        if: runner.os == 'Linux'
        run: ls target/packages/*musllinux*.whl
      - name: The tests pass with musl too
        if: runner.os == 'Linux'
        run: |
          scripts/install-test-tools
          PATH=$PWD/target/linters/bin:$PATH:/usr/sbin cargo test --locked --workspace --target "$TRIPLE"
      - uses: actions/upload-artifact@v5
        with:
          name: hames-${{ matrix.target }}
          path: target/packages
          if-no-files-found: error
