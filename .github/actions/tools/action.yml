name: tools
description: Installs what building and testing hames needs. The workflow names the Rust in RUSTUP_TOOLCHAIN

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: actions/setup-node@v5
      with:
        node-version: 20
    - shell: bash
      run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
    - if: runner.os == 'Linux'
      shell: bash
      run: |
        sudo apt-get update -qq
        sudo apt-get install -qq --no-install-recommends bubblewrap musl-tools openssh-server postgresql
        # Ubuntu otherwise denies bubblewrap its namespaces.
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
    - if: runner.os == 'macOS'
      shell: bash
      run: |
        brew install coreutils postgresql@17
        echo "$(brew --prefix postgresql@17)/bin" >>"$GITHUB_PATH"
