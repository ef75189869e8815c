//! The file of tasks, and the starting files of each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use hames_agent::team::Graph;
use hames_protocol::Hash;
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use crate::cli::{Failure, files};

const MAX_FOLDER_BYTES: u64 = 64 << 20;
const CHECK_SECONDS: u64 = 60;
const SHAPE: &str = r#"Each task is a table such as [fix-add] or ["fix-1.2"], with a `prompt` and a `check`"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a task")]
struct Written {
    prompt: String,
    check: String,
    check_timeout: Option<toml::Value>,
    solution: Option<String>,
    folder: Option<PathBuf>,
    #[serde(default)]
    files: BTreeMap<PathBuf, String>,
    #[serde(default)]
    may_edit: Vec<PathBuf>,
}

pub struct Task {
    pub name: String,
    pub prompt: String,
    pub check: String,
    pub check_seconds: u64,
    pub solution: Option<String>,
    /// Covers all that a trial's verdict depends on.
    pub hash: Hash,
    /// Read once, so that every trial starts from the same.
    files: BTreeMap<PathBuf, Starting>,
    may_edit: Vec<PathBuf>,
}

enum Starting {
    File { bytes: Vec<u8>, is_program: bool },
    Link(PathBuf),
}

/// The tasks in `path` that are `wanted`, or all, in the file's order.
pub fn load(path: &Path, wanted: &[String]) -> Result<Vec<Task>, Failure> {
    let text = files::read_text("the tasks", path)?;
    let wrong = |at: usize, why: &str| files::wrong_at(path, &text, at, why);
    if toml::from_str::<Graph>(&text).is_ok() {
        return Err(wrong(0, &format!("this is a file for `hames run`. {SHAPE}")));
    }
    let all: BTreeMap<Spanned<String>, Written> = files::from_toml(path, &text, SHAPE)?;
    let mut all =
        Vec::from_iter(all.into_iter().map(|(name, task)| (name.span().start, name.into_inner(), task)));
    all.sort_by_key(|(at, ..)| *at);
    let names = Vec::from_iter(all.iter().map(|(_, name, _)| name.as_str()));
    if names.is_empty() {
        return Err(wrong(0, &format!("there is no task. {SHAPE}")));
    }
    if let Some(name) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        let (path, names) = (path.display(), names.join(", "));
        return Err(Failure::usage(format!("{path} has no task `{name}`; it has {names}")));
    }
    all.into_iter()
        .filter(|(_, name, _)| wanted.is_empty() || wanted.contains(name))
        .map(|(at, name, task)| {
            Task::new(&name, task, path).map_err(|why| wrong(at, &format!("in `{name}`, {why}")))
        })
        .collect()
}

impl Task {
    fn new(name: &str, written: Written, source: &Path) -> Result<Self, String> {
        let Written { prompt, check, check_timeout, solution, folder, files: inline, may_edit } = written;
        if prompt.trim().is_empty() || check.trim().is_empty() {
            return Err("neither `prompt` nor `check` may be empty".into());
        }
        let mut files = BTreeMap::new();
        if let Some(folder) = folder {
            let folder = source.with_file_name("").join(folder);
            let unreadable = |error| format!("the folder {} cannot be used: {error}", folder.display());
            let real = folder.canonicalize().map_err(unreadable)?;
            if source.canonicalize().is_ok_and(|source| source.starts_with(&real)) {
                return Err("`folder` holds this file, and so would show the checks; move one of them".into());
            }
            read_folder(&real, Path::new(""), &mut files, &mut 0).map_err(unreadable)?;
        }
        for (path, text) in inline {
            let inside = relative(&path).filter(|path| path.file_name().is_some());
            let inside =
                inside.ok_or_else(|| format!("{path:?} must name a file inside the task's folder"))?;
            files.insert(inside, Starting::File { is_program: text.starts_with("#!"), bytes: text.into() });
        }
        if let Some(outer) =
            files.keys().flat_map(|path| path.ancestors().skip(1)).find(|outer| files.contains_key(*outer))
        {
            return Err(format!("{outer:?} is both a file and a folder; rename one"));
        }
        let known = |named: &PathBuf| {
            relative(named)
                .filter(|named| files.keys().any(|path| path.starts_with(named)))
                .ok_or_else(|| format!("`may_edit` names {named:?}, which is no starting file or folder"))
        };
        let may_edit = may_edit.iter().map(known).collect::<Result<Vec<_>, _>>()?;
        let check_seconds = match check_timeout {
            None => CHECK_SECONDS,
            Some(toml::Value::Integer(seconds @ 1..)) => seconds.unsigned_abs(),
            Some(_) => return Err("`check_timeout` must be a whole number of seconds, such as 120".into()),
        };
        let contents = files.iter().map(|(path, file)| match file {
            Starting::File { bytes, is_program } => {
                json!([path.to_string_lossy(), Hash::of(bytes), is_program])
            }
            Starting::Link(target) => json!([path.to_string_lossy(), target.to_string_lossy()]),
        });
        let hash =
            Hash::of(json!([prompt, check, check_seconds, may_edit, Vec::from_iter(contents)]).to_string());
        Ok(Self { name: name.into(), prompt, check, check_seconds, solution, hash, files, may_edit })
    }

    pub fn write_files(&self, folder: &Path) -> io::Result<()> {
        for (name, file) in &self.files {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            match file {
                Starting::File { bytes, is_program } => {
                    let mode = if *is_program { 0o777 } else { 0o666 };
                    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes)?
                }
                Starting::Link(target) => symlink(target, path)?,
            }
        }
        Ok(())
    }

    /// A starting file that had to stay as it was, and has not. `folder` is a real path.
    pub fn changed_file(&self, folder: &Path) -> Option<&Path> {
        let is_intact = |path: PathBuf, file: &Starting| match file {
            Starting::Link(target) => path.read_link().is_ok_and(|now| now == *target),
            // It is read outside the sandbox, so only if it is no link, pipe or device.
            Starting::File { bytes, .. } => {
                path.canonicalize().is_ok_and(|real| real == path)
                    && path.metadata().is_ok_and(|now| now.is_file() && now.len() == bytes.len() as u64)
                    && fs::read(&path).is_ok_and(|now| now == *bytes)
            }
        };
        let mut fixed =
            self.files.iter().filter(|(path, _)| !self.may_edit.iter().any(|free| path.starts_with(free)));
        fixed.find(|(path, file)| !is_intact(folder.join(path), file)).map(|(path, _)| path.as_path())
    }
}

/// Without `.`, unless it leads out of the folder.
fn relative(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// Git's history is left out, as it may hold the solution.
fn read_folder(
    root: &Path,
    inside: &Path,
    files: &mut BTreeMap<PathBuf, Starting>,
    total: &mut u64,
) -> io::Result<()> {
    for entry in fs::read_dir(root.join(inside))? {
        let entry = entry?;
        let (name, metadata) = (inside.join(entry.file_name()), entry.metadata()?);
        if entry.file_name() == ".git" {
            continue;
        } else if metadata.is_dir() {
            read_folder(root, &name, files, total)?;
        } else if metadata.is_symlink() {
            files.insert(name, Starting::Link(entry.path().read_link()?));
        } else if metadata.is_file() {
            *total += metadata.len();
            if *total > MAX_FOLDER_BYTES {
                let limit = MAX_FOLDER_BYTES >> 20;
                return Err(io::Error::other(format!(
                    "it holds more than {limit} MB; take out what is built"
                )));
            }
            let is_program = metadata.permissions().mode() & 0o100 != 0;
            files.insert(name, Starting::File { bytes: fs::read(entry.path())?, is_program });
        }
    }
    Ok(())
}
