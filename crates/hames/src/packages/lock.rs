//! `plugins.lock`: which packages are installed, where they came from, and their hashes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hames_protocol::Hash;
use serde::{Deserialize, Serialize};

use super::{Cache, Package};
use crate::Host;
use crate::config::read_text;

const FILE: &str = "plugins.lock";
const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    #[serde(skip)]
    pub path: PathBuf,
    version: u32,
    pub plugins: BTreeMap<String, Pin>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// As the user named it. `update` goes by this.
    pub source: String,
    /// With its commit or exact version.
    pub resolved: String,
    pub version: String,
    pub hash: Hash,
    /// The trusted version that runs until this one is trusted.
    pub previous: Option<Hash>,
}

impl Pin {
    pub(super) fn hashes(&self) -> impl Iterator<Item = Hash> {
        [self.hash].into_iter().chain(self.previous)
    }

    /// The version that sessions use, if any is trusted.
    pub fn trusted(&self, name: &str, cache: &Cache) -> Result<Option<Package>, String> {
        let mut versions =
            self.hashes().filter_map(|hash| cache.open(name, hash, Path::new(name)).transpose());
        versions.find(|version| version.as_ref().map_or(true, Package::is_trusted)).transpose()
    }
}

impl Lock {
    pub fn user_file(host: &Host) -> PathBuf {
        host.config_file.with_file_name(FILE)
    }

    pub fn project_file(project: &Path) -> PathBuf {
        project.join(".hames").join(FILE)
    }

    /// An empty one if there is no file.
    pub fn read(path: PathBuf) -> Result<Self, String> {
        if !path.is_file() {
            return Ok(Self { path, ..Self::default() });
        }
        let text = read_text(&path)?;
        let wrong = |error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            format!(
                "{}:{line}: {}; mend it, or delete it and add the plugins again",
                path.display(),
                error.message().trim_end()
            )
        };
        let version = toml::from_str::<toml::Table>(&text)
            .map_err(wrong)?
            .get("version")
            .and_then(toml::Value::as_integer);
        if let Some(version) = version.filter(|version| *version > VERSION.into()) {
            return Err(format!(
                "{} has version {version} of its format, and this hames reads {VERSION}; update hames",
                path.display()
            ));
        }
        let lock: Self = toml::from_str(&text).map_err(wrong)?;
        lock.plugins
            .keys()
            .try_for_each(|name| super::check_name(name))
            .map_err(|why| format!("{}: {why}", path.display()))?;
        Ok(Self { path, ..lock })
    }

    pub fn write(&mut self) -> Result<(), String> {
        self.version = VERSION;
        let text = format!(
            "# Written by `hames plugin`.\n{}",
            toml::to_string(self).map_err(|error| error.to_string())?
        );
        hames_models::replace_file(&self.path, text.as_bytes())
            .map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }
}
