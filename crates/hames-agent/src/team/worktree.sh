# shellcheck shell=bash disable=SC2154 # The caller sets project, worktree and inside.
set -eo pipefail
export GIT_AUTHOR_NAME=hames GIT_AUTHOR_EMAIL=hames@localhost GIT_COMMITTER_NAME=hames GIT_COMMITTER_EMAIL=hames@localhost
git() { command git -c core.hooksPath=/dev/null -c core.quotePath=false -c commit.gpgSign=false -c advice.addEmbeddedRepo=false "$@"; }

# The tree of a checkout as it is now. Its own index stays as it is.
files_of() (
  cd "$1"
  index=$(mktemp)
  trap 'rm -f "$index"' EXIT
  cp -p "$(git rev-parse --git-path index)" "$index" 2>/dev/null || rm -f "$index"
  export GIT_INDEX_FILE=$index
  # In the project, the sandbox may hide some files. In a worktree, a file that is left out would be lost.
  if [ "$1" = "$project" ]; then git add -A --ignore-errors . 2>/dev/null || true; else git add -A . >&2; fi
  git write-tree
)

# Gives the worktree these files, as changes that are not committed.
show() (
  cd "$worktree"
  git add -A . 2>/dev/null
  git read-tree --reset -u "$1"
  git reset -q
)

has() { git -C "$worktree" rev-parse -q --verify "refs/worktree/hames-$1" >/dev/null 2>&1; }
mark() { git -C "$worktree" update-ref "refs/worktree/hames-$1" "${2:-HEAD}"; }

# Prints how far a worktree has got.
state() {
  if [ ! -f "$worktree/.git" ] || ! has base; then echo missing; elif has ready; then echo ready; else echo new; fi
}

# Takes a branch to make, or nothing, and then patterns of ignored files to copy.
create() {
  cd "$project"
  local branch=$1 files base head how=(--detach)
  shift
  git rev-parse --git-dir >/dev/null
  head=$(git rev-parse -q --verify HEAD || true)
  files=$(files_of "$project")
  base=$(git commit-tree ${head:+-p "$head"} -m "Uncommitted work" "$files")
  [ -z "$branch" ] || how=(-b "$branch")
  git worktree add -q "${how[@]}" "$worktree" "${head:-$base}"
  show "$files"
  mkdir -p "$worktree/$inside"
  if [ $# -gt 0 ]; then
    git ls-files -z --others --ignored --exclude-standard --directory -- "$@" | while IFS= read -rd '' file; do
      mkdir -p "$worktree/$(dirname "$file")"
      cp -pPR "./${file%/}" "$worktree/$(dirname "$file")/"
    done
  fi
  mark base "$base"
}

# Git keeps only a commit's id of a repository within another, and none of its files.
nested() {
  git ls-tree -r -d -z "$1" | while IFS= read -rd '' entry; do
    [ "${entry%% *}" != 160000 ] || [ -z "$(ls -A "$worktree/${entry#*$'\t'}" 2>/dev/null)" ] || echo "${entry#*$'\t'}"
  done
}

# Merges the project's newer work into the worktree. Prints `conflict` or `nested` and the paths, or else whether the result
# has yet to be checked, the two trees between which the project would change, and the files.
prepare() {
  cd "$project"
  local base our_files their_files ours theirs merged status=0
  base=$(git -C "$worktree" rev-parse refs/worktree/hames-base)
  our_files=$(files_of "$project")
  their_files=$(files_of "$worktree")
  merged=$(nested "$their_files")
  [ -z "$merged" ] || { printf 'nested\n%s\n' "$merged"; return; }
  ours=$(git commit-tree -p "$base" -m "The project" "$our_files")
  theirs=$(git commit-tree -p "$base" -m "The agent" "$their_files")
  merged=$(git merge-tree --write-tree --name-only --no-messages "$ours" "$theirs") || status=$?
  if [ $status = 1 ]; then
    echo conflict
    echo "$merged" | tail -n +2
    return
  fi
  [ $status = 0 ] || { echo "merging needs git 2.38 or later"; exit $status; }
  if [ "$merged" != "$their_files" ]; then
    mark unchecked
    show "$merged"
  fi
  mark base "$ours"
  if has unchecked; then echo "unchecked $our_files $merged"; else echo "checked $our_files $merged"; fi
  git diff-tree -r --name-only "$our_files" "$merged"
}

# It changes all files or none, and none that has changed since. Git writes each anew, so their permissions, and
# line ends that git has normalised, are put back.
apply() {
  cd "$project"
  local file at files=() modes=() ends=()
  while IFS= read -rd '' file; do
    [ -f "$file" ] && [ ! -L "$file" ] || continue
    files+=("$file")
    modes+=("$(stat -c %a "./$file" 2>/dev/null || stat -f %Lp "./$file")")
    if head -n 1 "./$file" | grep -qI $'\r$' && [ "$(git cat-file blob "$1:$file" | grep -c $'\r$')" = 0 ]; then ends+=(crlf); else ends+=(own); fi
  done < <(git diff-tree -r -z --name-only --diff-filter=M "$1" "$2")
  git diff-tree -p --binary "$1" "$2" | git apply --whitespace=nowarn
  for at in "${!files[@]}"; do
    file=./${files[at]}
    if [ "${ends[at]}" = crlf ] && ! grep -q $'\r$' "$file"; then
      if [ -z "$(tail -c 1 "$file")" ]; then sed $'s/$/\r/' "$file"; else sed $'$!s/$/\r/' "$file"; fi >"$file.hames"
      cat "$file.hames" >"$file" && rm "$file.hames"
    fi
    if [ -x "$file" ]; then
      chmod "${modes[at]}" "$file" && { [ -x "$file" ] || chmod +x "$file"; }
    else
      chmod "${modes[at]}" "$file" && chmod a-x "$file"
    fi
  done
}
