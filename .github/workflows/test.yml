name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: scripts/test

  sources:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/test-packages lints crates git
      - run: cargo package --locked --workspace --exclude hames-testkit

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Start the scripted model
        run: |
          mkfifo "$RUNNER_TEMP/address"
          (sleep 3600 | python3 sdk/python/tests/model.py >"$RUNNER_TEMP/address") >/dev/null 2>&1 &
          echo "HAMES_BASE_URL=$(head -n 1 "$RUNNER_TEMP/address")" >>"$GITHUB_ENV"
      - id: hames
        uses: ./
        continue-on-error: true
        with:
          prompt: |
            call write {"path": "hello.txt", "content": "hello"}
            say Written.
          args: --model scripted --verify false
      - name: A failed task still has its outputs
        env:
          ANSWER: ${{ steps.hames.outputs.answer }}
          EXIT_CODE: ${{ steps.hames.outputs.exit-code }}
          PATCH: ${{ steps.hames.outputs.patch }}
          SESSION: ${{ steps.hames.outputs.session }}
        run: |
          test "$EXIT_CODE $ANSWER" = "1 Written."
          git apply --reverse "$PATCH"
          test ! -e hello.txt
          hames audit verify "$SESSION"
