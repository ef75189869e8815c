//! Where instructions and skills lie, and the one way in which they are read.
//!
//! They are read outside the sandbox and sent unasked, and a project's may come from anyone. So a
//! project's file, link or import yields only what came with the project.

pub(crate) mod front_matter;
pub(crate) mod touches;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use hames_kernel::Turn;
use hames_kernel::rules::{path_matches, wildcard};
use hames_protocol::methods::Loaded;
use ignore::gitignore::Gitignore;

/// Bounds the search of one folder of rules, skills or commands.
const MAX_ENTRIES: usize = 2_000;
const MAX_DEPTH: usize = 4;
const MAX_NOTICES: usize = 5;
const SECRET_NAMES: [&str; 8] = [".git", ".env", ".env.*", ".envrc", ".npmrc", ".netrc", "*.pem", "*.key"];

/// The folders to look in, and what may not be read.
#[derive(Clone, Default)]
pub struct Places {
    /// The real path of the folder that the session works in.
    pub folder: PathBuf,
    /// The project around it.
    pub project: PathBuf,
    /// The user's home.
    pub home: Option<PathBuf>,
    /// The folder of the user's configuration.
    pub own: PathBuf,
    /// The user's folders of other agents, each with its name in a project, such as `.claude`.
    pub others: Vec<(&'static str, PathBuf)>,
    /// The real path of hames's logs and keys.
    pub data: PathBuf,
    /// Patterns of paths that are never read.
    pub closed: Vec<PathBuf>,
    /// Patterns of paths outside the project that its files may lead to.
    pub opened: Vec<PathBuf>,
    /// The plugins that have skills or commands.
    pub packages: Vec<Packaged>,
    /// No other skills or commands are looked for.
    pub only_packages: bool,
}

/// A plugin's skills, commands and roles.
#[derive(Clone)]
pub struct Packaged {
    /// Their names begin with this and a colon.
    pub name: String,
    /// The real path of its folder.
    pub root: PathBuf,
    /// Each is a skill's folder, or a folder of those.
    pub skills: Vec<PathBuf>,
    /// Each is a command's file, or a folder of those.
    pub commands: Vec<PathBuf>,
    /// Each is a role's file, or a folder of those.
    pub agents: Vec<PathBuf>,
    /// What their texts may refer to.
    pub variables: Vec<(String, String)>,
}

/// Who wrote a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    User,
    Project,
}

/// A file's text, with plain line ends.
pub(crate) struct Text {
    pub real: PathBuf,
    pub text: String,
    pub is_cut: bool,
}

impl Places {
    /// The user's folder for each agent, ours first.
    pub(crate) fn user_folders(&self) -> Vec<(&'static str, PathBuf)> {
        [(".hames", self.own.clone())].into_iter().chain(self.others.iter().cloned()).collect()
    }

    /// From the project's root down to the session's folder.
    pub(crate) fn standing_folders(&self) -> Vec<PathBuf> {
        let inside = self.folder.ancestors().take_while(|folder| folder.starts_with(&self.project));
        let mut folders: Vec<_> = inside.map(PathBuf::from).collect();
        folders.reverse();
        folders
    }

    /// The further folders that hold any of `touched`, outermost first.
    pub(crate) fn nested_folders(&self, touched: &[PathBuf]) -> Vec<PathBuf> {
        let above = touched.iter().flat_map(|path| path.ancestors());
        let mut folders: Vec<_> = above
            .filter(|folder| folder.starts_with(&self.project) && !self.folder.starts_with(folder))
            .map(PathBuf::from)
            .collect();
        folders.sort();
        folders.dedup();
        folders
    }

    /// A path in the project as the model can use it, and any other as people write it.
    pub(crate) fn shown(&self, path: &Path) -> String {
        let mut above =
            self.folder.ancestors().take_while(|folder| folder.starts_with(&self.project)).zip(0..);
        let near = above.find_map(|(folder, ups)| {
            Some(Path::new(&"../".repeat(ups)).join(path.strip_prefix(folder).ok()?))
        });
        let at_home = || Some(Path::new("~").join(path.strip_prefix(self.home.as_ref()?).ok()?));
        near.or_else(at_home).as_deref().unwrap_or(path).display().to_string().replace(char::is_control, "?")
    }

    /// Whether git ignores it, so that it did not come with the project.
    pub(crate) fn is_ignored(&self, path: &Path) -> bool {
        let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.project));
        let lists = folders.map(|folder| (folder, folder.join(".gitignore")));
        let verdict = lists
            .chain([(&*self.project, self.project.join(".git/info/exclude"))])
            .filter(|(_, list)| list.metadata().is_ok_and(|list| list.is_file() && list.len() < 1 << 20))
            .find_map(|(folder, list)| {
                let (list, inside) = (Gitignore::new(list).0, path.strip_prefix(folder).ok()?);
                let found = list.matched_path_or_any_parents(inside, path.is_dir());
                (!found.is_none()).then(|| found.is_ignore())
            });
        verdict.unwrap_or(false)
    }

    pub(crate) fn package_of(&self, path: &Path) -> Option<&Packaged> {
        self.packages.iter().find(|package| path.starts_with(&package.root))
    }

    fn refusal(&self, real: &Path, owner: Owner) -> Option<String> {
        let any = |patterns: &[PathBuf]| patterns.iter().any(|pattern| path_matches(pattern, real));
        let is_markdown = has_ending(real, &["md", "mdc"]);
        let is_kept = real.starts_with(&self.data)
            && (!real.starts_with(&self.project) || self.data.starts_with(&self.project))
            && !(owner == Owner::User
                && (is_markdown
                    || real.starts_with(self.data.join("skills"))
                    || self.package_of(real).is_some()));
        if is_kept || any(&self.closed) {
            return Some("it is a credential, or a rule restricts reading it".into());
        }
        if owner == Owner::User {
            return None;
        }
        let Ok(inside) = real.strip_prefix(&self.project) else {
            return (!any(&self.opened)).then(|| {
                format!("it leads out of the project; to load it, allow read({})", self.shown(real))
            });
        };
        let is_secret = |name: &str| {
            SECRET_NAMES.iter().any(|secret| wildcard(secret, name))
                && ![".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending))
        };
        let is_users = inside.iter().any(|name| is_secret(&name.to_string_lossy().to_lowercase()))
            || (!is_markdown && !real.ends_with(".cursorrules") && self.is_ignored(real));
        is_users
            .then(|| "it may hold secrets: its name says so, or git ignores it and it is not Markdown".into())
    }

    /// At most `limit` bytes of a file, in whole lines. An error says why it is left out.
    pub(crate) fn read(&self, path: &Path, owner: Owner, limit: usize) -> Result<Text, String> {
        let unreadable = |error| format!("it cannot be read: {error}");
        let real = fs::canonicalize(path).map_err(unreadable)?;
        if let Some(refusal) = self.refusal(&real, owner) {
            return Err(refusal);
        }
        if !real.is_file() {
            return Err("it is not a file".into());
        }
        let (file, mut bytes) = (File::open(&real).map_err(unreadable)?, Vec::new());
        // A job of the agent's could have put a link in its place since it was judged.
        if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok_and(|opened| opened != real) {
            return Err("it was replaced while it was read".into());
        }
        // Room for UTF-16 and CRLF, so that the limit is the same however the file was saved.
        let most = 4 * limit + 8;
        file.take(most as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        let mut text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        if text.contains('\0') {
            return Err("it is not text; save it as UTF-8".into());
        }
        let is_cut = text.trim_end().len() > limit || bytes.len() == most;
        if is_cut {
            text.truncate(text.floor_char_boundary(limit));
            text.truncate(text.rfind('\n').filter(|end| *end > limit / 2).unwrap_or(text.len()));
        }
        Ok(Text { real, text: text.trim().into(), is_cut })
    }
}

pub(crate) fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|wanted| ending.eq_ignore_ascii_case(wanted)))
}

/// The file under any of the spellings that it gets on systems which ignore case.
pub(crate) fn spelled(folder: &Path, name: &str) -> Option<PathBuf> {
    let lower = name.to_lowercase();
    let capital = format!("{}{}", &name[..1], &lower[1..]);
    [name, &lower, &capital, &name.to_uppercase()]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|path| exists(path))
}

/// A broken link counts, so that it is reported.
pub(crate) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_dir())
}

/// What `pick` makes of each entry below `root`, in order. A folder that it picks is not entered.
pub(crate) fn walk(root: &Path, pick: impl Fn(&Path) -> Option<PathBuf>) -> Vec<PathBuf> {
    let (mut pending, mut found, mut left) = (vec![(root.to_owned(), 1)], Vec::new(), MAX_ENTRIES);
    while let Some((folder, depth)) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(left) {
            left -= 1;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            match pick(&path) {
                Some(picked) => found.push(picked),
                None if depth < MAX_DEPTH => pending.push((path, depth + 1)),
                None => {}
            }
        }
    }
    found.sort();
    found
}

/// The files below `root` that have one of these endings.
pub(crate) fn files(root: &Path, endings: &[&str]) -> Vec<PathBuf> {
    walk(root, |path| (has_ending(path, endings) && exists(path)).then(|| path.into()))
}

/// Tells the person of what could not be loaded.
pub(crate) async fn tell_faults(faults: Vec<Loaded>, turn: &Turn) {
    for Loaded { origin, note, .. } in faults.iter().take(MAX_NOTICES) {
        turn.notify(&format!("{origin} is skipped: {note}")).await;
    }
    if faults.len() > MAX_NOTICES {
        turn.notify(&format!(
            "{} more files are skipped; `hames loaded` lists them",
            faults.len() - MAX_NOTICES
        ))
        .await;
    }
}
