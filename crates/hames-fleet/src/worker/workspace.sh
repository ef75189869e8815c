# Git's part in a workspace. It runs outside the sandbox, so it keeps to a repository of its own: the one in the
# files is the agent's, and may name any program as a hook or a filter.
set -euo pipefail
operation=$1 own=$2 files=$3
shift 3
export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=https:http:ssh:git:file
export GIT_AUTHOR_NAME=hames GIT_AUTHOR_EMAIL=hames@localhost GIT_COMMITTER_NAME=hames GIT_COMMITTER_EMAIL=hames@localhost

kept() { git -C "$files" --git-dir="$own" --work-tree="$files" -c core.fsmonitor=false -c core.quotePath=false "$@"; }
apply() { [ ! -s "$own/patch" ] || kept apply --cached --binary --whitespace=nowarn "$@" "$own/patch"; }

case $operation in
clone) # URL REF BASE BRANCH. Prints the base commit.
  url=$1 ref=$2 base=$3 branch=$4
  if [ -n "$url" ]; then git clone -q --bare --no-local -- "$url" "$own"; else git init -q --bare "$own"; fi
  export GIT_DIR=$own
  nothing=$(GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000' git commit-tree --no-gpg-sign -m Start "$(git mktree </dev/null)")
  if [ -n "$base" ]; then
    git cat-file -e "$base" 2>/dev/null || git fetch -q -- "$url" "$base"
  elif ! base=$(git rev-parse -q --verify --end-of-options "${ref:-HEAD}^{commit}"); then
    [ -z "$ref" ] || { echo "it has no branch, tag or commit $ref" >&2; exit 1; }
    base=$nothing
  fi
  git update-ref "refs/heads/$branch" "$base"
  unset GIT_DIR
  git clone -q --no-hardlinks --no-checkout --branch "$branch" -- "$own" "$files"
  git -C "$files" reset -q
  git -C "$files" config user.name hames
  git -C "$files" config user.email hames@localhost
  if [ -n "$url" ]; then git -C "$files" remote set-url origin -- "$url"; else git -C "$files" remote remove origin; fi
  echo "$base"
  ;;
restore) # BASE, and the checkpoint on stdin. Prints its tree.
  cat >"$own/patch"
  kept read-tree "$1"
  apply
  kept checkout-index --all --force --index
  kept write-tree
  ;;
before) # TREE, and on stdin a patch that has led to it. Prints the tree before.
  cat >"$own/patch"
  export GIT_INDEX_FILE=$own/scratch
  kept read-tree "$1"
  apply --reverse
  kept write-tree
  ;;
snapshot) # Prints the files' tree, and then the paths that it leaves out. `git add` would run git in nested repositories.
  kept ls-files -z --deleted | kept update-index -z --force-remove --stdin
  kept ls-files -z --cached --others --exclude-standard | kept update-index -z --add --remove --replace --stdin 2>"$own/ignored" ||
    { cat "$own/ignored" >&2; exit 1; }
  kept write-tree
  kept ls-files --others --directory --no-empty-directory
  ;;
patch) # FROM TO
  kept diff-tree -p --binary --no-ext-diff --no-textconv "$1" "$2"
  ;;
push) # URL BRANCH BASE TREE MESSAGE. The branch is one commit on the base, and is replaced only while it is ours.
  url=$1 branch=refs/heads/$2 base=$3 tree=$4
  export GIT_DIR=$own
  theirs=$(git ls-remote -- "$url" "$branch" | cut -f 1)
  if [ -n "$theirs" ]; then
    git fetch -q -- "$url" "$branch"
    [ "$(git rev-parse "$theirs^{tree}")" != "$tree" ] || exit 0
    [ "$(git log -1 --format='%P %ce' "$theirs")" = "$base $GIT_COMMITTER_EMAIL" ] || { echo "somebody else has committed to it" >&2; exit 1; }
  elif [ "$(git rev-parse "$base^{tree}")" = "$tree" ]; then
    exit 0
  fi
  git push -q --force-with-lease="$branch:$theirs" -- "$url" "$(git commit-tree -p "$base" -m "$5" "$tree"):$branch"
  ;;
esac
