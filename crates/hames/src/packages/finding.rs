//! Which packages a session has.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_bridge::plugins::Described;
use hames_protocol::methods::{PartRow, Setup};
use hames_protocol::{Hash, RpcError};

use super::{Cache, Lock, Package, Standing};
use crate::runtime::invalid;
use crate::{Runtime, Wiring};

const ALLOWS: &str = "this plugin in this project, as far as you have trusted the plugin itself";

fn to_trust(package: &Package) -> String {
    format!("{}, whose hash is {}\n", package.name(), package.hash)
}

impl Wiring<'_> {
    fn installed(&self, cache: &Cache, file: PathBuf, is_projects: bool) -> Result<Vec<Package>, String> {
        let (lock, mut all) = (Lock::read(file)?, Vec::new());
        for (name, pin) in &lock.plugins {
            let origin = lock.path.display().to_string();
            let notice = match pin.trusted(name, cache)? {
                Some(package) if is_projects && !self.trusts(&origin, ALLOWS, &to_trust(&package), false) => {
                    continue;
                }
                Some(package) => {
                    let is_behind = package.hash != pin.hash;
                    all.push(package);
                    if !is_behind {
                        continue;
                    }
                    format!(
                        "the plugin {name} runs in its earlier version until you trust the new one: `hames plugin trust {name}`"
                    )
                }
                None if cache.open(name, pin.hash, Path::new(name))?.is_some() => {
                    format!(
                        "the plugin {name} is not trusted, so it runs nothing; read it with `hames plugin trust {name}`"
                    )
                }
                None => format!(
                    "{origin} names the plugin {name}, which is not on this machine; `hames plugin add` fetches it"
                ),
            };
            self.notices.borrow_mut().push(notice);
        }
        Ok(all)
    }

    fn named(
        &self,
        cache: &Cache,
        folder: &str,
        origin: &str,
        standing: Standing,
    ) -> Result<Package, String> {
        let at_home = folder.strip_prefix("~/").and_then(|rest| Some(self.home()?.join(rest)));
        let path = at_home.unwrap_or(folder.into());
        if path.is_relative() {
            return Err(format!("{origin}: the plugin's folder {folder:?} must start with / or ~/"));
        }
        let path = path
            .canonicalize()
            .map_err(|error| format!("{origin}: cannot use the plugin in {folder}: {error}"))?;
        if self.folder.starts_with(&path) {
            let notice = format!(
                "the agent works in the plugin {folder}, so what it writes there runs as that plugin after a reload or restart"
            );
            self.notices.borrow_mut().push(notice);
        }
        Ok(Package {
            standing,
            ..cache.take(&path, &path, &path.file_name().unwrap_or_default().to_string_lossy())?
        })
    }

    /// A later one takes the place of an earlier one of the same name. Those of `before` that have not changed keep their processes.
    pub(crate) fn find_packages(&self, before: &[Arc<Package>]) -> Result<Vec<Arc<Package>>, String> {
        let (cache, mut found) = (Cache::new(self.host), Vec::new());
        if !self.profile.is_embedded && !self.setup.bare {
            let (users, projects) = (Lock::user_file(self.host), Lock::project_file(&self.project));
            let is_another = users != projects;
            found.extend(self.installed(&cache, users, false)?);
            found.extend(if is_another { self.installed(&cache, projects, true)? } else { Vec::new() });
        }
        for (folder, origin) in self.table.plugins() {
            found.push(self.named(&cache, folder, origin, Standing::Named)?);
        }
        for (at, managed) in self.managed.iter().enumerate().rev() {
            for folder in &managed.plugins {
                found.push(self.named(&cache, folder, &managed.ceiling.origin, Standing::Managed(at))?);
            }
        }
        let mut all: Vec<Arc<Package>> = Vec::new();
        for package in found {
            all.retain(|other| other.name() != package.name());
            let is_same =
                |old: &&Arc<Package>| old.entry == package.entry && old.standing == package.standing;
            all.push(before.iter().find(is_same).cloned().unwrap_or_else(|| Arc::new(package)));
        }
        Ok(all)
    }

    /// The folders that plugins are read from at the next start, which commands must therefore not change.
    pub(crate) fn plugin_sources(&self) -> Vec<PathBuf> {
        let named = self.packages.iter().filter(|package| package.standing != Standing::Installed);
        let folders =
            named.map(|package| package.shown.clone()).filter(|folder| !self.folder.starts_with(folder));
        folders.chain([Lock::user_file(self.host)]).collect()
    }
}

#[doc(hidden)]
impl Runtime {
    /// Starts a package as a session with no other would, and returns its parts and the rows.
    pub fn try_package(
        &self,
        setup: &Setup,
        package: &Package,
    ) -> Result<(Vec<Described>, Vec<PartRow>), RpcError> {
        let setup = &Setup { bare: true, headless: false, profile: None, ..setup.clone() };
        let attempt = || {
            let mut wiring = Wiring::without_rows(self, setup, None, None)?;
            let copy = Cache::new(&self.host).open(package.name(), package.hash, &package.shown)?;
            wiring.packages = Vec::from_iter(copy.map(Arc::new));
            let rows = wiring.settle_rows()?;
            let parts = package.describe(&wiring)?.parts.clone();
            Ok((parts, self.check_rows(&rows, wiring)?))
        };
        attempt().map_err(|error: String| invalid(error))
    }

    /// Lets the project's lock file bring this package in.
    pub fn trust_in_project(&self, setup: &Setup, package: &Package) -> Result<(), RpcError> {
        let hash = Hash::of(format!("{ALLOWS}\n{}", to_trust(package)));
        hames_server::Composer::trust(self, setup, &[hash]).map_err(invalid)
    }
}
