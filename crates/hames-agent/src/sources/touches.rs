//! What applies only once the agent has touched certain files.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hames_kernel::CallContext;
use hames_kernel::parts::Finished;
use hames_protocol::{Fragment, Values};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;

use super::front_matter::FrontMatter;

/// Of a command, only this many words are looked up as files.
const MAX_WORDS: usize = 40;
const MAX_GLOBS: usize = 100;

/// The globs of a rule or skill, which match as the lines of a `.gitignore` in `root` do.
pub struct Gate {
    root: PathBuf,
    globs: Vec<String>,
    parsed: GitignoreBuilder,
    /// Compiling takes too long to do for every rule at the start.
    compiled: OnceLock<Option<Gitignore>>,
}

impl Gate {
    pub fn of(head: &FrontMatter, root: &Path) -> Result<Option<Self>, String> {
        let (globs, mut parsed) =
            ([head.list("paths"), head.list("globs")].concat(), GitignoreBuilder::new("."));
        if globs.is_empty() || head.flag("alwaysApply") == Some(true) {
            return Ok(None);
        }
        if globs.len() > MAX_GLOBS {
            return Err(format!("it has more than {MAX_GLOBS} globs"));
        }
        for glob in &globs {
            let line = glob.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(glob);
            parsed.add_line(None, line).map_err(|error| format!("mend its globs: {error}"))?;
        }
        Ok(Some(Self { root: root.into(), globs, parsed, compiled: OnceLock::new() }))
    }

    pub fn is_open(&self, touched: &[PathBuf]) -> bool {
        touched.iter().filter_map(|path| path.strip_prefix(&self.root).ok()).any(|path| {
            let compiled = self.compiled.get_or_init(|| self.parsed.build().ok()).as_ref();
            compiled.is_some_and(|globs| globs.matched_path_or_any_parents(path, false).is_ignore())
        })
    }

    pub fn condition(&self) -> String {
        format!("when {} is touched", self.globs.join(" or "))
    }
}

/// What each folder holds, read at most once in a turn. The user's folders have the empty path.
pub struct Scans<T>(Mutex<HashMap<PathBuf, Arc<Vec<T>>>>);

impl<T> Scans<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn of(&self, folder: &Path, scan: impl FnOnce() -> Vec<T>) -> Arc<Vec<T>> {
        self.0.lock().entry(folder.into()).or_insert_with(|| scan().into()).clone()
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

/// The touched paths that brought something in. They are kept in the log, and so outlast compaction and resume.
pub struct Touches {
    prefix: &'static str,
    project: PathBuf,
    /// Calls overlap, so this is ahead of the log.
    paths: Mutex<Vec<PathBuf>>,
}

impl Touches {
    pub fn new(prefix: &'static str, project: &Path) -> Self {
        Self { prefix, project: project.into(), paths: Mutex::default() }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.paths.lock().clone()
    }

    /// Takes in those that the log holds.
    pub fn restore(&self, values: &Values) {
        self.add(values.keys().filter_map(|key| key.strip_prefix(self.prefix)));
    }

    fn add<'a>(&self, kept: impl Iterator<Item = &'a str>) {
        let mut paths = self.paths.lock();
        for path in kept.filter_map(|path| plain(Path::new(path))).map(|path| self.project.join(path)) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
    }

    /// The fragments that `render` gives only now that this call has run.
    pub fn news(
        &self,
        result: &Finished<'_>,
        call: &CallContext,
        render: impl Fn(&[PathBuf]) -> Vec<Fragment>,
    ) -> Vec<Fragment> {
        let touched = self.touched_by(result, call);
        if touched.is_empty() {
            return Vec::new();
        }
        self.add(call.values_under(self.prefix).keys().map(String::as_str));
        let mut paths = self.paths.lock();
        let mut all = render(&paths);
        let had = all.len();
        for path in touched {
            paths.push(self.project.join(&path));
            let mut new = render(&paths);
            new.retain(|fragment| all.iter().all(|known| known.name != fragment.name));
            if new.is_empty() {
                paths.pop();
            } else {
                call.set_value(&format!("{}{}", self.prefix, path.display()), true.into());
                all.extend(new);
            }
        }
        all.split_off(had)
    }

    /// Relative to the project. Models read as often through commands, so the paths that those name count too.
    fn touched_by(&self, result: &Finished<'_>, call: &CallContext) -> Vec<PathBuf> {
        let inside = |path: &Path| plain(path.strip_prefix(call.project()).ok()?);
        let effects = result.effects;
        let moved = call.value("cwd").and_then(|kept| Some(PathBuf::from(kept["to"].as_str()?)));
        let here = moved.as_deref().unwrap_or(call.folder());
        let words = effects.runs.iter().flat_map(|command| {
            command
                .split(|c: char| c.is_whitespace() || "'\";|&<>()=".contains(c))
                .filter(|word| !word.is_empty())
        });
        let named = words.take(MAX_WORDS).map(|word| here.join(word)).chain(moved.clone());
        let named = named.filter_map(|path| inside(&path)).filter(|path| self.project.join(path).exists());
        effects.reads.iter().chain(&effects.writes).filter_map(|path| inside(path)).chain(named).collect()
    }
}

/// A relative path without its `.` and `..`, unless it leads out or nowhere.
fn plain(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain).filter(|path| path != Path::new(""))
}
