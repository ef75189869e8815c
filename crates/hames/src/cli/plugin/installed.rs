//! Changes the user's and the project's lock files.

use std::fs::{self, File};
use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};

use hames::packages::{Cache, Lock, Package, Pin};
use hames_protocol::methods::Setup;
use serde_json::json;

use super::fetch::{fetch, is_folder};
use crate::cli::output::{print, print_json, print_table, progress};
use crate::cli::{Failure, host};

const PROJECTS: usize = 1;

pub struct Installed<'a> {
    setup: &'a Setup,
    project: PathBuf,
    cache: Cache,
    /// The user's, then the project's.
    locks: [Lock; 2],
    /// Two commands at once would each write back what they had read.
    _alone: File,
}

impl<'a> Installed<'a> {
    pub fn open(setup: &'a Setup) -> Result<Self, Failure> {
        let (host, project) =
            (host::host(setup)?, hames_env::git_root(&setup.folder).unwrap_or(&setup.folder));
        let cache = Cache::new(&host);
        let alone = cache.hold().map_err(Failure::failed)?;
        let [users, projects] = [Lock::user_file(&host), Lock::project_file(project)]
            .map(|file| Lock::read(file).map_err(Failure::usage));
        Ok(Self { setup, project: project.into(), cache, locks: [users?, projects?], _alone: alone })
    }

    fn all(&self) -> Vec<(usize, String, Pin)> {
        let pins = self.locks.iter().enumerate().flat_map(|(at, lock)| {
            lock.plugins.iter().map(move |(name, pin)| (at, name.clone(), pin.clone()))
        });
        pins.collect()
    }

    /// The project's, if both have one.
    fn find(&self, name: &str) -> Result<(usize, Pin), Failure> {
        let all = self.all();
        let found = all.iter().rfind(|(_, own, _)| own == name).map(|(at, _, pin)| (*at, pin.clone()));
        found.ok_or_else(|| {
            let near = hames_kernel::nearest(name, all.iter().map(|(_, name, _)| name.as_str()));
            let hint =
                near.map_or("see `hames plugin list`".into(), |near| format!("did you mean `{near}`?"));
            Failure::usage(format!("no plugin `{name}` is installed; {hint}"))
        })
    }

    fn cached(&self, name: &str, pin: &Pin) -> Result<Option<Package>, Failure> {
        self.cache.open(name, pin.hash, Path::new(name)).map_err(Failure::usage)
    }

    pub fn package(&self, name: &str) -> Result<Package, Failure> {
        self.cached(name, &self.find(name)?.1)?.ok_or_else(|| {
            Failure::usage(format!("the plugin {name} is not on this machine; `hames plugin add` fetches it"))
        })
    }

    fn save(&mut self, at: usize) -> Result<(), Failure> {
        self.locks[at].write().map_err(Failure::failed)?;
        self.cache.keep_for(&self.locks[at]);
        Ok(())
    }

    fn pin(
        &mut self,
        at: usize,
        source: String,
        (package, resolved): (Package, String),
    ) -> Result<(), Failure> {
        let (name, hash) = (package.name(), package.hash);
        let old = self.locks[at].plugins.get(name);
        let is_new = old.is_none_or(|old| old.hash != hash);
        let running =
            old.and_then(|old| old.trusted(name, &self.cache).ok()?).filter(|_| !package.is_trusted());
        let pin = Pin {
            source,
            resolved,
            version: package.manifest.version.clone(),
            hash,
            previous: running.map(|running| running.hash),
        };
        self.locks[at].plugins.insert(name.into(), pin);
        self.save(at)?;
        if is_new {
            print(&package.summary())?;
        }
        if package.is_trusted() && at == PROJECTS {
            host::runtime(self.setup)?.trust_in_project(self.setup, &package)?;
        }
        progress(&match (package.is_trusted(), is_new) {
            (true, true) => format!("{name} is installed, and you have trusted it before"),
            (true, false) => format!("{name} is up to date"),
            (false, _) => {
                format!("{name} is installed, and this version runs nothing until: hames plugin trust {name}")
            }
        });
        Ok(())
    }

    pub fn add(&mut self, source: &str, is_projects: bool) -> Result<(), Failure> {
        let (package, mut resolved) = fetch(source, &self.setup.folder, &self.cache)?;
        let mut source = source.to_owned();
        if is_folder(&source) {
            let real = fs::canonicalize(self.setup.folder.join(&source)).map_err(Failure::failed)?;
            // So that it holds in every clone.
            let inside = real
                .strip_prefix(&self.project)
                .ok()
                .filter(|_| is_projects)
                .map(|inside| Path::new(".").join(inside));
            source = inside.unwrap_or(real).display().to_string();
            resolved.clone_from(&source);
        }
        self.pin(usize::from(is_projects), source, (package, resolved))
    }

    pub fn restore(&mut self) -> Result<(), Failure> {
        let mut fetched = 0;
        for (_, name, pin) in self.all() {
            if self.cached(&name, &pin)?.is_none() {
                let (package, _) = fetch(&pin.resolved, &self.project, &self.cache)?;
                if (package.name(), package.hash) != (&name, pin.hash) {
                    return Err(Failure::failed(format!(
                        "{} no longer has the files that the lock file pins for {name}, so it is not used; `hames plugin update {name}` takes them as they are now",
                        pin.resolved
                    )));
                }
                progress(&format!("{name} is fetched, and runs nothing until: hames plugin trust {name}"));
                fetched += 1;
            }
        }
        self.locks.iter().for_each(|lock| self.cache.keep_for(lock));
        if fetched == 0 {
            progress("nothing is missing; to install a plugin, name its folder, git URL or npm:NAME");
        }
        Ok(())
    }

    pub fn update(&mut self, only: Option<&str>) -> Result<(), Failure> {
        only.map(|name| self.find(name)).transpose()?;
        let mut failure = None;
        for (at, name, pin) in
            self.all().into_iter().filter(|(_, name, _)| only.is_none_or(|only| only == name))
        {
            let updated =
                fetch(&pin.source, &self.project, &self.cache).and_then(|fetched| match fetched.0.name() {
                    new if new == name => self.pin(at, pin.source, fetched),
                    new => {
                        Err(Failure::failed(format!("it is now called {new}; remove it, and add it again")))
                    }
                });
            if let Err(Failure { code, message }) = updated {
                progress(&format!("hames: {name} stays as it is: {message}"));
                failure = Some(Failure { code, message: String::new() });
            }
        }
        failure.map_or(Ok(()), Err)
    }

    pub fn remove(&mut self, name: &str) -> Result<(), Failure> {
        let (at, rows) =
            (self.find(name)?.0, self.package(name).map(|package| package.own_rows()).unwrap_or_default());
        self.locks[at].plugins.remove(name);
        self.save(at)?;
        progress(&format!("{name} is removed from {}", self.locks[at].path.display()));
        if !rows.is_empty() {
            progress(&format!("if your configuration has its settings, delete them: {}", rows.join(", ")));
        }
        Ok(())
    }

    pub fn trust(&mut self, name: &str, is_trusted: bool) -> Result<(), Failure> {
        let ((at, pin), package) = (self.find(name)?, self.package(name)?);
        if is_trusted {
            print(&package.summary())?;
            if stdin().is_terminal() {
                progress("Trust all of this? [y/N]");
                let answer = stdin().lines().next().and_then(Result::ok).unwrap_or_default();
                if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
                    return Err(Failure::failed("nothing was trusted"));
                }
            }
            // One that cannot start, or whose rows are wrong, would stop every session.
            let runtime = host::runtime(self.setup)?;
            runtime.try_package(self.setup, &package).map_err(|error| {
                Failure::usage(format!("{name} is not trusted, as it does not work: {error}"))
            })?;
            if at == PROJECTS {
                runtime.trust_in_project(self.setup, &package)?;
            }
        }
        package.set_trusted(is_trusted).map_err(Failure::failed)?;
        if pin.previous.is_some() {
            self.locks[at].plugins.insert(name.into(), Pin { previous: None, ..pin });
            self.save(at)?;
        }
        self.cache.keep_for(&self.locks[at]);
        progress(&if is_trusted {
            format!("{name} is trusted as it is now; an open session takes it up with /reload")
        } else {
            format!("{name} is no longer trusted")
        });
        Ok(())
    }

    pub fn list(&self, as_json: bool) -> Result<(), Failure> {
        let mut all = Vec::new();
        for (at, name, pin) in self.all() {
            let package = self.cached(&name, &pin)?;
            let state = match &package {
                None => "missing",
                Some(package) if package.is_trusted() => "trusted",
                Some(_) if pin.previous.is_some() => "update_untrusted",
                Some(_) => "untrusted",
            };
            let (scope, description) = (
                if at == PROJECTS { "project" } else { "user" },
                package.map(|package| package.manifest.description),
            );
            all.push(json!({"name": name, "version": pin.version, "state": state, "scope": scope, "source": pin.source, "hash": pin.hash, "description": description}));
        }
        if as_json {
            return print_json(&all);
        }
        if all.is_empty() {
            progress(
                "no plugin is installed; `hames plugin add` installs one, and `hames plugin new` makes one",
            );
            return Ok(());
        }
        let columns = ["name", "version", "state", "scope", "source", "description"];
        print_table(
            columns,
            all.iter().map(|one| columns.map(|key| one[key].as_str().unwrap_or_default().replace('\n', " "))),
        )
    }
}
