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
  if [ "$1" = "$project" ]; then git add -A --ignore-errors . 2>/dev/null || true; else git add -A . 2>/dev/null; fi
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
  if [ $# -gt 0 ]; then
    git ls-files -z --others --ignored --exclude-standard --directory -- "$@" | while IFS= read -rd '' file; do
      mkdir -p "$worktree/$(dirname "$file")"
      cp -pPR "./${file%/}" "$worktree/$(dirname "$file")/"
    done
  fi
  mark base "$base"
}

# Merges the project's newer work into the worktree. Prints `conflict` and the files, or else whether the result
# has yet to be checked, the two trees between which the project would change, and the files.
prepare() {
  cd "$project"
  local base our_files their_files ours theirs merged status=0
  base=$(git -C "$worktree" rev-parse refs/worktree/hames-base)
  our_files=$(files_of "$project")
  their_files=$(files_of "$worktree")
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

# It changes all files or none, and none that has changed since.
apply() {
  cd "$project"
  git diff-tree -p --binary "$1" "$2" | git apply --whitespace=nowarn
}
