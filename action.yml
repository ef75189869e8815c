name: hames
description: Has the hames agent carry out a task, and returns its answer, patch, cost and session, also after a failure

inputs:
  prompt:
    description: The task. It is only ever text, never a flag or a command
    required: true
  args:
    description: Flags for `hames exec`, quoted as in a shell, such as --model NAME --verify "make test"
    default: ""
  working-directory:
    description: The folder to work in
    default: .

outputs:
  answer:
    description: The answer, or after a failure the last thing that the model said
    value: ${{ steps.exec.outputs.answer }}
  patch:
    description: The path of a patch for `git apply`, which is empty if nothing changed
    value: ${{ steps.exec.outputs.patch }}
  cost-usd:
    description: The cost in dollars, or nothing if it is unknown
    value: ${{ steps.exec.outputs.cost-usd }}
  session:
    description: The path of a file for `hames sessions import`, or nothing if no session began
    value: ${{ steps.exec.outputs.session }}
  jwks:
    description: The public keys that signed the session, as JSON, for `hames audit verify --jwks` on another machine
    value: ${{ steps.exec.outputs.jwks }}
  exit-code:
    description: The exit code of `hames exec`
    value: ${{ steps.exec.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Build hames, unless it is on the PATH
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        if ! command -v hames; then
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          cargo "+$rust" install --locked --path crates/hames --root "$RUNNER_TEMP/hames" --target-dir "$RUNNER_TEMP/hames/target"
          echo "$RUNNER_TEMP/hames/bin" >>"$GITHUB_PATH"
        fi
    # Inputs travel as variables: in the script's text they would be code.
    - id: exec
      name: hames exec
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec python3 -I "$GITHUB_ACTION_PATH/scripts/github_action.py"
