//! The project's files that a hook's command runs.
//!
//! They run outside the sandbox, and the agent works where they lie. So they are part of what is
//! trusted, and are looked for again before each run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use hames_protocol::Hash;
use hames_protocol::claude::PROJECT_VARIABLES;

use super::definition::{Handler, Source};

/// A script in one of these may import its neighbours, so they all count.
pub const FOLDERS: [&str; 3] = [".claude/hooks", ".cursor/hooks", ".hames/hooks"];
const ENDINGS: &[&str] =
    &["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua"];
/// The first file that follows one of these is run.
const INTERPRETERS: &[&str] = &[
    "source", "sh", "bash", "zsh", "dash", "python", "uv", "node", "bun", "deno", "tsx", "ts-node", "ruby",
    "perl", "php", "lua", "go", "exec", "env", "timeout",
];
const KEYWORDS: &[&str] = &["{", "!", "if", "then", "else", "do"];
const MAX_BYTES: u64 = 32 << 20;
const MAX_SHOWN: usize = 16_000;
const MAX_ENTRIES: usize = 2_000;
/// These stand for folders while a command is split, as their names may have spaces.
const BASE: &str = "\u{1}";
const HOME: &str = "\u{2}";

/// A file that a hook runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// Where it is.
    pub path: PathBuf,
    /// Of its content.
    pub hash: Hash,
    /// Its content, if that is a short text.
    pub text: Option<String>,
}

pub fn of(handler: &Handler, source: &Source) -> Vec<Script> {
    let Handler::Command { command, args } = handler else { return Vec::new() };
    let words = args.iter().flatten().map(|word| shlex::try_quote(word).unwrap_or_default());
    let line = words.fold(command.clone(), |line, word| format!("{line} {word}"));
    let mut paths = named(&line, source);
    for folder in FOLDERS.map(|folder| source.base.join(folder)) {
        if paths.iter().any(|path| path.starts_with(&folder)) {
            paths.extend(sources_in(folder));
        }
    }
    paths.into_iter().map(read).collect()
}

fn read(path: PathBuf) -> Script {
    let mut bytes = Vec::new();
    let _unreadable_is_like_empty =
        File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    let hash = Hash::of(&bytes);
    Script { path, hash, text: String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_SHOWN) }
}

fn named(line: &str, source: &Source) -> BTreeSet<PathBuf> {
    let mut line = line.replace("$(git rev-parse --show-toplevel)", BASE).replace("$(pwd)", ".");
    let variables =
        PROJECT_VARIABLES.map(|name| (name, BASE)).into_iter().chain([("HOME", HOME), ("PWD", ".")]);
    for (name, mark) in variables {
        // With or without a default, as in `${NAME:-.}`.
        while let Some((start, length)) =
            line.find(&format!("${{{name}")).and_then(|start| Some((start, line[start..].find('}')?)))
        {
            line.replace_range(start..=start + length, mark);
        }
        line = line.replace(&format!("${name}"), mark);
    }
    let home = source.home.as_deref().unwrap_or(Path::new("/")).to_string_lossy();
    let (mut folder, mut found) = (source.folder.clone(), BTreeSet::new());
    for command in line.replace("~/", &format!("{HOME}/")).split([';', '&', '|', '(', ')', '`', '\n']) {
        let words = words_of(command);
        let path = |folder: &Path, word: &str| {
            super::calls::joined(
                folder,
                &word.replace(BASE, &source.base.to_string_lossy()).replace(HOME, &home),
            )
        };
        let files = run_by(&words, |word| Some(path(&folder, word)).filter(|file| file.is_file()));
        found.extend(files.into_iter().filter(|file| is_in(file, &source.project)));
        if let [first, target, ..] = &words[..]
            && first == "cd"
        {
            folder = path(&folder, target);
        }
    }
    found
}

/// With those of what `sh -c '...'` runs. A quote may be open, as the command is one piece of a line.
fn words_of(command: &str) -> Vec<String> {
    let loose = || command.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect();
    let mut words: Vec<String> = shlex::split(command).unwrap_or_else(loose);
    let is_inline = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    if let Some(at) = words.iter().position(is_inline).map(|at| at + 1).filter(|at| *at < words.len()) {
        let inner = shlex::split(&words[at]).unwrap_or_default();
        words.splice(at..=at, inner);
    }
    words
}

/// The first word of a command, and the first file after each interpreter.
fn run_by(words: &[String], file: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    let words = words.iter().skip_while(|word| word.contains('=') || KEYWORDS.contains(&word.as_str()));
    let (mut found, mut is_awaited) = (Vec::new(), false);
    for (at, word) in words.take_while(|word| !word.contains('>')).enumerate() {
        let script = (at == 0 || is_awaited).then(|| file(word)).flatten();
        let name = word
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        is_awaited =
            INTERPRETERS.contains(&name) || (at == 0 && word == ".") || (is_awaited && script.is_none());
        found.extend(script);
    }
    found
}

fn is_in(file: &Path, project: &Path) -> bool {
    file.starts_with(project) || fs::canonicalize(file).is_ok_and(|real| real.starts_with(project))
}

fn sources_in(folder: PathBuf) -> Vec<PathBuf> {
    let (mut pending, mut found, mut seen) = (vec![folder], Vec::new(), 0);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES - seen) {
            let (path, name) = (entry.path(), entry.file_name());
            seen += 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.extend((name != "node_modules" && name != ".venv").then_some(path));
            } else if path.extension().is_some_and(|end| ENDINGS.iter().any(|known| end == *known))
                && path.is_file()
            {
                found.push(path);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_a_command_runs_are_found_and_those_that_it_reads_or_writes_are_not() {
        let scratch = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for name in [
            "a.sh",
            "log",
            "my x.py",
            "tools/b.py",
            ".claude/hooks/c.py",
            ".claude/hooks/lib/d.py",
            ".claude/hooks/log",
        ] {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), name).unwrap();
        }
        let source =
            Source { folder: root.clone(), base: root.clone(), project: root.clone(), ..Source::default() };
        for (command, expected) in [
            ("\"$CLAUDE_PROJECT_DIR\"/a.sh log", "a.sh"),
            ("A=1 ${CLAUDE_PROJECT_DIR:-.}/tools/../a.sh >> log", "a.sh"),
            ("jq -r .x | tee -a log; cat a.sh", ""),
            ("python3.12 -u 'my x.py' log", "my x.py"),
            ("cd tools && uv run --quiet b.py", "tools/b.py"),
            ("bash -c 'true; python tools/b.py'", "tools/b.py"),
            ("sh -ec './a.sh log'", "a.sh"),
            ("[ -f a.sh ] && . ./a.sh", "a.sh"),
            ("node -e 1 > log", ""),
            ("python3 .claude/hooks/c.py", ".claude/hooks/c.py, .claude/hooks/lib/d.py"),
        ] {
            let found = of(&Handler::Command { command: command.into(), args: None }, &source);
            let found: Vec<_> = found.into_iter().filter_map(|script| script.text).collect();
            assert_eq!(found.join(", "), expected, "{command}");
        }
    }
}
