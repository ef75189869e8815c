//! A project's own configuration, which only narrows until the user trusts it, and what hames keeps for the project.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use hames_protocol::methods::Untrusted;
use hames_protocol::{Hash, Rule};

use super::{Effect, Entry, Level, Table, file};

#[derive(Clone)]
pub struct Project {
    /// `.hames/config.toml`, which need not exist.
    pub config_file: PathBuf,
    /// In the data folder. All worktrees of a repository share it.
    pub state_folder: PathBuf,
}

impl Project {
    pub fn new(root: &Path, data_folder: &Path) -> Self {
        let shared = hames_env::git_folders(root).pop().filter(|git| git.ends_with(".git"));
        let main = shared.as_deref().and_then(Path::parent).unwrap_or(root);
        let name = &Hash::of(main.as_os_str().as_encoded_bytes()).to_string()[..16];
        let data_folder = fs::canonicalize(data_folder).unwrap_or(data_folder.into());
        Self {
            config_file: root.join(".hames/config.toml"),
            state_folder: data_folder.join("projects").join(name),
        }
    }

    fn mark(&self, hash: Hash) -> PathBuf {
        self.state_folder.join("trusted").join(hash.to_string())
    }

    pub fn is_trusted(&self, hash: Hash) -> bool {
        self.mark(hash).exists()
    }

    pub fn trust(&self, hash: Hash) -> Result<(), String> {
        fs::create_dir_all(self.mark(hash)).map_err(|error| self.unwritable(error))
    }

    /// The configuration file, unless it is trusted. One that only narrows needs no trust.
    pub fn untrusted_config(&self, user_file: &Path) -> Option<Untrusted> {
        let text = file::read(self.config_file.is_file().then_some(&self.config_file)?).ok()?;
        let (hash, origin) = (
            Some(Hash::of(&text)).filter(|hash| !self.is_trusted(*hash))?,
            self.config_file.display().to_string(),
        );
        let optional = self.apply(&mut Table::default(), user_file, false).ok()?.is_none();
        let allows = "any setting, so also another model or no sandbox".into();
        Some(Untrusted { hash, origin, allows, text, optional })
    }

    pub fn distrust(&self) -> Result<(), String> {
        let marks = self.state_folder.join("trusted");
        if marks.exists() {
            fs::remove_dir_all(marks).map_err(|error| self.unwritable(error))
        } else {
            Ok(())
        }
    }

    /// One file for each rule, so that sessions which save at once lose none.
    pub fn save(&self, rule: &Rule) -> Result<(), String> {
        let folder = self.state_folder.join("rules");
        let (staged, name) = (
            folder.join(hames_kernel::new_session_id().as_str()),
            format!("{}.rule", &Hash::of(rule.to_string()).to_string()[..16]),
        );
        let saved = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&staged, rule.to_string()))
            .and_then(|()| fs::rename(&staged, folder.join(name)));
        saved.map_err(|error| self.unwritable(error))
    }

    fn unwritable(&self, error: io::Error) -> String {
        format!("cannot write in {}: {error}", self.state_folder.display())
    }

    /// Adds the saved rules and the project's file. Returns a notice of what was left out.
    pub(super) fn apply(
        &self,
        table: &mut Table,
        user_file: &Path,
        trusted_once: bool,
    ) -> Result<Option<String>, String> {
        let saved = fs::read_dir(self.state_folder.join("rules"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for path in saved.filter(|path| path.extension().is_some_and(|ending| ending == "rule")) {
            table.set("permissions.allow", file::read(&path)?.into(), &path.display().to_string());
        }
        if !self.config_file.is_file()
            || fs::canonicalize(user_file).is_ok_and(|file| file == self.config_file)
        {
            return Ok(None);
        }
        let (text, mut own) = (file::read(&self.config_file)?, Table::default());
        file::parse(&self.config_file, &text, &mut own)?;
        // Hooks are trusted by themselves, together with their scripts.
        own.assign_hooks(Level::Project);
        table.2.append(&mut own.2);
        if trusted_once || self.is_trusted(Hash::of(&text)) {
            // Trust in this file says nothing of code that it only names.
            let is_users = |(key, entry): &(&String, &Entry)| match key.as_str() {
                "parts.store.use" | "parts.env.use" => {
                    entry.value.as_str().is_some_and(|used| used.contains('/'))
                }
                key => key == "plugins",
            };
            if let Some((key, Entry { origin, .. })) = own.0.iter().find(is_users) {
                let remedy = if key == "plugins" {
                    "use `hames plugin add --project`"
                } else {
                    "set it in your own configuration"
                };
                return Err(format!("{origin}: a project cannot choose a plugin with `{key}`; {remedy}"));
            }
            table.extend(own);
            return Ok(None);
        }
        let (allowing, restricting): (Vec<_>, Vec<_>) =
            own.1.into_iter().partition(|(effect, _)| *effect == Effect::Allow);
        table.1.extend(restricting);
        own.0.retain(|key, entry| !table.narrow(key, entry.value.clone(), &entry.origin));
        let left_out: Vec<_> =
            own.0.into_keys().chain((!allowing.is_empty()).then(|| "permissions.allow".into())).collect();
        Ok((!left_out.is_empty()).then(|| {
            format!(
                "{} is not trusted, so these are left out: {}. Read it, then run `hames trust`",
                self.config_file.display(),
                left_out.join(", ")
            )
        }))
    }
}
