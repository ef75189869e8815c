//! From the configuration and the grants to the files that a helper gets.

use std::fs;
use std::path::{Path, PathBuf};

use hames_kernel::rules::{Rules, wildcard};
use hames_protocol::{Rule, RuleKind};

use crate::sandbox::{Access, Layout, git_folders, git_guarded};
use crate::{Protection, Variables};

/// Where credentials are usually kept, below the home folder.
pub const CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".my.cnf",
    ".vault-token",
    ".password-store",
    ".terraform.d/credentials.tfrc.json",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".m2/settings.xml",
    ".cache/huggingface/token",
    ".config/gcloud",
    ".config/gh",
    ".config/op",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/chromium",
    ".mozilla",
    ".local/share/keyrings",
    ".bash_history",
    ".zsh_history",
    ".Xauthority",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    "Library/Keychains",
    "Library/Cookies",
];
/// What runs at the user's next log-in or `git`. It matters when the home folder is writable.
const START_UP: &[&str] = &[
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".gitconfig",
    ".config/git",
    ".config/fish",
    ".config/systemd",
    ".config/autostart",
];
/// What NixOS keeps its programs in. The rest of `/run` is other programs' sockets and secrets.
const SHOWN_IN_RUN: &[&str] = &["/run/current-system", "/run/wrappers", "/run/opengl-driver"];
/// Bounds the search for a pattern with `**`.
const MAX_SEARCHED: usize = 200_000;

/// How far the sandbox applies at the moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stance {
    /// Nothing of the user's can be changed, and the network is off.
    ReadOnly,
    /// The project can be changed.
    Confined,
    /// There is no sandbox.
    Open,
}

/// What a session's calls may do.
pub struct Rights {
    /// Asked before each operation.
    pub stance: Box<dyn Fn() -> Stance + Send + Sync>,
    /// The real path of the project.
    pub project: PathBuf,
    /// The one folder of the project that can be changed, if not all of it can.
    pub only: Option<PathBuf>,
    /// The real path of the user's home.
    pub home: Option<PathBuf>,
    /// hames's logs and keys.
    pub data_folder: PathBuf,
    /// A folder for this project's caches and worktrees.
    pub state_folder: PathBuf,
    /// hames's configuration.
    pub configuration: Vec<PathBuf>,
    /// Rules whose paths are absolute. Those that allow include the writable folders.
    pub rules: Rules,
    /// Whether managed policy lets this be granted at all.
    pub admits: Box<dyn Fn(&Rule) -> bool + Send + Sync>,
}

impl Rights {
    /// `sandbox` is the backend, with its temporary folder once that exists.
    pub(super) fn layout(
        &self,
        sandbox: Option<(&Protection, Option<&Path>)>,
        variables: &Variables,
        lasting: &[Rule],
        once: &[Rule],
    ) -> Layout {
        let (stance, mut layout) = ((self.stance)(), Layout::default());
        let standing: Vec<_> =
            self.rules.allow.iter().chain(lasting).filter(|rule| (self.admits)(rule)).collect();
        let widen = |layout: &mut Layout, rule: &Rule| {
            let access = if rule.kind == RuleKind::Read || stance == Stance::ReadOnly {
                Access::Read
            } else {
                Access::Write
            };
            if rule.kind != RuleKind::Socket || stance != Stance::ReadOnly {
                existing(rule).iter().for_each(|path| layout.widen(path, access.clone()));
            }
        };
        let narrow = |layout: &mut Layout, rule: &Rule| {
            let access = if rule.kind == RuleKind::Write { Access::Read } else { Access::Hidden };
            existing(rule).iter().for_each(|path| layout.narrow(path, access.clone(), true));
        };
        if stance == Stance::Open {
            layout.0.insert("/".into(), Access::Write);
        } else {
            let git = git_folders(&self.project);
            if let Some((_, temporary)) = sandbox.filter(|(protection, _)| protection.own_tmp) {
                self.replace_shared_folders(&mut layout, temporary, variables, &git);
            }
            let may_write = stance == Stance::Confined
                && (self.admits)(&Rule::new(RuleKind::Write, self.project.display()));
            let access = if may_write { Access::Write } else { Access::Read };
            let around = if self.only.is_some() { Access::Read } else { access.clone() };
            layout
                .0
                .extend([&self.project].into_iter().chain(&git).map(|path| (path.clone(), around.clone())));
            layout.0.extend(self.only.clone().map(|folder| (folder, access)));
            standing.iter().copied().chain(once).for_each(|rule| widen(&mut layout, rule));
            // A guard gives way only to a grant that names it, or something in it.
            let before = layout.clone();
            self.guard(&mut layout, &git);
            let is_guarded = |path: &Path| {
                layout.access(path) != before.access(path) || *layout.access(path) == Access::Hidden
            };
            let lifting: Vec<_> = standing
                .iter()
                .copied()
                .chain(once)
                .filter(|rule| rule.path().is_some_and(is_guarded))
                .collect();
            lifting.into_iter().for_each(|rule| widen(&mut layout, rule));
            let scratch = ["cache", "worktrees"].map(|name| self.state_folder.join(name));
            let temporary = sandbox.and_then(|(_, temporary)| temporary);
            scratch
                .iter()
                .map(PathBuf::as_path)
                .chain(temporary)
                .for_each(|folder| layout.widen(folder, Access::Write));
            self.rules.ask.iter().for_each(|rule| narrow(&mut layout, rule));
            let is_asked =
                |rule: &&Rule| self.rules.ask.iter().any(|asked| hames_kernel::rules::restricts(asked, rule));
            once.iter().filter(is_asked).for_each(|rule| widen(&mut layout, rule));
        }
        self.rules.deny.iter().for_each(|rule| narrow(&mut layout, rule));
        // A file that is a mount of its own cannot be replaced, which is how git and most editors write.
        let is_loose = |file: &&Path| {
            file.is_file() && file.parent().is_some_and(|folder| *layout.access(folder) == Access::Write)
        };
        let loose: Vec<_> = layout.writable().filter(is_loose).map(PathBuf::from).collect();
        loose.iter().for_each(|file| drop(layout.0.remove(file)));
        layout
    }

    fn guard(&self, layout: &mut Layout, git: &[PathBuf]) {
        let at_home = |names: &[&str]| {
            self.home.iter().flat_map(|home| names.iter().map(|name| home.join(name))).collect::<Vec<_>>()
        };
        let mut read_only = git_guarded(&self.project, git);
        read_only.extend([self.project.join(".hames")].into_iter().chain(self.configuration.clone()));
        if self.home.iter().any(|home| {
            layout.writable().any(|folder| home.starts_with(folder) || folder == home.join(".config"))
        }) {
            read_only.extend(at_home(START_UP));
        }
        for folder in self
            .configuration
            .iter()
            .filter_map(|file| file.parent())
            .filter(|folder| folder.ends_with("hames"))
        {
            if *layout.access(folder) == Access::Write && !self.project.starts_with(folder) {
                // What does not exist cannot be made read-only.
                let _ = fs::create_dir_all(folder);
                read_only.push(folder.into());
            }
        }
        read_only.iter().for_each(|path| layout.narrow(path, Access::Read, false));
        // Until it exists, this holds only for the file tools.
        let own = self.project.join(".hames");
        layout.0.extend(
            (*layout.access(&own) == Access::Write && !own.is_symlink()).then_some((own, Access::Read)),
        );
        let hidden = at_home(CREDENTIALS).into_iter().chain([self.data_folder.clone()]);
        hidden
            .filter(|path| *path != self.project)
            .for_each(|path| layout.narrow(&path, Access::Hidden, false));
    }

    /// Other programs keep their sockets and secrets in `/tmp` and `/run`, and cargo its downloads in the home folder.
    fn replace_shared_folders(
        &self,
        layout: &mut Layout,
        temporary: Option<&Path>,
        variables: &Variables,
        git: &[PathBuf],
    ) {
        layout.widen(Path::new("/tmp"), Access::Private(temporary.unwrap_or(Path::new("")).into()));
        layout.narrow(Path::new("/run"), Access::Hidden, false);
        let linked = SHOWN_IN_RUN
            .iter()
            .filter_map(|path| Some((path.into(), Access::Alias(fs::canonicalize(path).ok()?))));
        layout.0.extend(linked);
        let programs = variables.get("PATH").into_iter().flat_map(|path| path.split(':')).map(Path::new);
        for path in
            [&self.project].into_iter().chain(&self.home).chain(git).map(PathBuf::as_path).chain(programs)
        {
            if let Some(top) = path.strip_prefix("/tmp").ok().and_then(|inside| inside.iter().next()) {
                layout.widen(&Path::new("/tmp").join(top), Access::Read);
            }
        }
        if let Some((real, alias)) = self.cargo_registry(variables) {
            layout.0.extend([
                (alias, Access::Alias(real.clone())),
                (real, Access::Private(self.state_folder.join("cargo"))),
            ]);
        }
    }

    /// For a Rust project: the user's registry, and where the sandbox sees it once a private one has taken its place.
    pub(super) fn cargo_registry(&self, variables: &Variables) -> Option<(PathBuf, PathBuf)> {
        let home = variables
            .get("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(".cargo")))?;
        let real = self
            .project
            .join("Cargo.toml")
            .exists()
            .then(|| fs::canonicalize(home.join("registry")).ok())??;
        Some((real, self.state_folder.join("cargo-user")))
    }
}

/// The paths that a rule names, as far as they exist.
fn existing(rule: &Rule) -> Vec<PathBuf> {
    let Some(pattern) = rule.path() else { return Vec::new() };
    if !rule.pattern.contains('*') {
        return vec![pattern.into()];
    }
    let names: Vec<_> = pattern.iter().map(|name| name.to_string_lossy()).collect();
    let names = names.strip_suffix(&["**".into()]).unwrap_or(&names);
    let (mut pending, mut found, mut searched) = (vec![(PathBuf::new(), 0)], Vec::new(), 0);
    while let Some((path, at)) = pending.pop() {
        let children =
            || fs::read_dir(&path).into_iter().flatten().flatten().filter(|_| searched < MAX_SEARCHED);
        match names.get(at).map(|name| &**name) {
            None => found.push(path),
            Some("**") => {
                let folders = children().filter(|child| {
                    child.file_type().is_ok_and(|kind| kind.is_dir()) && child.file_name() != ".git"
                });
                pending.extend(folders.map(|folder| (folder.path(), at)).chain([(path.clone(), at + 1)]));
            }
            Some(name) if name.contains('*') => {
                pending.extend(
                    children()
                        .filter(|child| wildcard(name, &child.file_name().to_string_lossy()))
                        .map(|child| (child.path(), at + 1)),
                );
            }
            Some(name) => pending.push((path.join(name), at + 1)),
        }
        searched += 1;
    }
    found
}
