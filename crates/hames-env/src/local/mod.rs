//! This machine's files and processes, as one call may use them.

mod denials;
mod pool;
mod rights;
mod variables;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::*;
use hames_kernel::rules::{allows, restricts};
use hames_protocol::{ChangedFiles, Effects, Job, Rule, RuleKind};
use parking_lot::Mutex;
use pool::Pool;
pub use rights::{CREDENTIALS, Rights, Stance};
use tokio::sync::oneshot;

use crate::network::{Lease, Network};
use crate::sandbox::{Access, Layout, set_aside_redirection};
use crate::{HelperEnv, Protection, Service, Variables, helper};

/// Files and processes on this machine, in a sandbox if there is one. File tools keep to the same limits without.
pub struct LocalEnv {
    pool: Arc<Pool>,
    /// The grants of this call alone.
    once: Arc<Lease>,
    /// The connection that waits for this call's word.
    waiting: Mutex<Option<(Rule, oneshot::Sender<bool>)>>,
}

impl LocalEnv {
    /// Starts nothing yet. `variables` are those of commands outside the sandbox, and of those in it.
    pub fn new(
        protection: Option<Protection>,
        rights: Rights,
        binary: PathBuf,
        temporary_root: PathBuf,
        variables: (Variables, Variables),
        services: BTreeMap<String, Service>,
    ) -> Self {
        let rights = Arc::new(rights);
        let network = Network::new(rights.clone(), services, &variables.0);
        let (running, helpers, jobs, changed) = Default::default();
        let pool = Pool {
            protection,
            rights,
            network,
            binary,
            temporary_root,
            variables,
            running,
            helpers,
            jobs,
            changed,
        };
        Self { pool: Arc::new(pool), once: Arc::default(), waiting: Mutex::default() }
    }

    /// What is guarded by file tools alone, as the sandbox cannot guard it against commands. Git's files are left out.
    pub fn unguarded(&self) -> Vec<PathBuf> {
        if self.protection().is_none_or(|protection| protection.guards_in_project) {
            return Vec::new();
        }
        let layout = self.layout(None);
        layout
            .guarded_in_writable()
            .map(|(path, _)| path.to_owned())
            .filter(|path| path.exists() && !path.iter().any(|name| name == ".git"))
            .collect()
    }

    fn protection(&self) -> Option<&Protection> {
        let leaves = self.once.lock().iter().any(|grant| grant.kind == RuleKind::Unsandboxed);
        self.pool.protection.as_ref().filter(|_| !leaves && (self.pool.rights.stance)() != Stance::Open)
    }

    fn layout(&self, temporary: Option<&Path>) -> Layout {
        let (pool, once) = (&self.pool, self.once.lock().clone());
        pool.rights.layout(
            self.protection().map(|protection| (protection, temporary)),
            &pool.variables.1,
            &pool.network.lasting.lock(),
            &once,
        )
    }

    /// The files as they are now, and the helper that has just those. `adjust` may change them for one operation.
    async fn helper(
        &self,
        adjust: impl FnOnce(&mut Layout) -> Result<(), EnvError>,
    ) -> Result<Arc<HelperEnv>, EnvError> {
        let Some(protection) = self.protection() else {
            adjust(&mut self.layout(None))?;
            return Ok(self.pool.unconfined().await);
        };
        let running = self.pool.sandbox(protection).await?;
        let mut layout = self.layout(Some(&running.outer.temporary));
        adjust(&mut layout)?;
        let ports = self.pool.network.ports(&self.once);
        running.relay(&ports);
        Ok(self.pool.confined(protection, &running, layout, ports).await)
    }

    fn of_job(&self, job: u32) -> Result<Arc<HelperEnv>, EnvError> {
        let helper = self.pool.jobs.lock().get(&job).map(|(helper, _)| helper.clone());
        helper.ok_or_else(|| {
            EnvError::Failed(format!(
                "There is no job {job}: it has ended, or was stopped when hames last exited."
            ))
        })
    }

    fn note_end(&self, job: u32, poll: Option<&Poll>) {
        if poll.is_some_and(|poll| poll.exit.as_ref().is_some_and(|exit| exit.survivors == 0)) {
            self.pool.jobs.lock().remove(&job);
        }
        if poll.is_some_and(|poll| poll.exit.is_some()) && self.protection().is_some() {
            set_aside_redirection(&self.pool.rights.project);
        }
    }

    /// A grant for a path that does not exist yet is in no layout.
    fn may_write(&self, layout: &Layout, path: &Path) -> bool {
        let (need, rights) = (Rule::new(RuleKind::Write, path.display()), &self.pool.rights);
        let is_new =
            |rule: &Rule| rule.path().is_some_and(|granted| !granted.exists()) && allows(rule, &need);
        let is_granted = || {
            self.once
                .lock()
                .iter()
                .chain(&rights.rules.allow)
                .chain(&*self.pool.network.lasting.lock())
                .any(is_new)
        };
        layout.access(path).is_writable() || ((rights.stance)() != Stance::ReadOnly && is_granted())
    }
}

fn withheld(path: &Path) -> EnvError {
    EnvError::Failed(format!("The sandbox does not give access to {}.", path.display()))
}

#[async_trait]
impl Env for LocalEnv {
    fn isolation(&self) -> Isolation {
        if self.protection().is_some() { Isolation::Sandbox } else { Isolation::None }
    }

    fn granting(&self, lasting: &[Rule], once: &[Rule]) -> Option<Arc<dyn Env>> {
        let once = self.pool.network.lease(lasting, once);
        Some(Arc::new(Self { pool: self.pool.clone(), once, waiting: Mutex::default() }))
    }

    fn needs(&self, effects: &Effects) -> Vec<Rule> {
        if effects.reads.is_empty() && effects.writes.is_empty() {
            return Vec::new();
        }
        let running = self.pool.running.try_lock().ok().and_then(|running| running.clone());
        let layout = self.layout(running.as_ref().map(|running| &*running.outer.temporary));
        let is_unseen = |path: &&PathBuf| match layout.access(path) {
            Access::Hidden => path.exists(),
            Access::Private(_) => path.exists() && path.starts_with("/tmp") && *path != Path::new("/tmp"),
            _ => false,
        };
        let reads =
            effects.reads.iter().filter(is_unseen).map(|path| Rule::new(RuleKind::Read, path.display()));
        let writes = effects.writes.iter().filter(|path| !self.may_write(&layout, path) || is_unseen(path));
        reads.chain(writes.map(|path| Rule::new(RuleKind::Write, path.display()))).collect()
    }

    fn grants_of(&self, job: u32) -> Vec<Rule> {
        self.pool.jobs.lock().get(&job).map(|(_, lease)| lease.lock().clone()).unwrap_or_default()
    }

    fn denials(&self, command: &Command, output: &str) -> Vec<Rule> {
        let Some(protection) = self.protection() else { return Vec::new() };
        let mut grants = self.pool.network.take_refused();
        if grants.is_empty() && denials::is_suspect(output) {
            let running = self.pool.running.try_lock().ok().and_then(|running| running.clone());
            let layout = self.layout(running.as_ref().map(|running| &*running.outer.temporary));
            grants = denials::explain(command, output, &layout, protection, self.pool.rights.home.as_deref());
            let reachable = self
                .pool
                .network
                .ports(&self.once)
                .into_iter()
                .chain(running.and_then(|running| running.proxy_port));
            reachable.for_each(|port| grants.retain(|grant| *grant != Rule::new(RuleKind::Port, port)));
        }
        // Nobody should be asked for what a rule denies, or for hames's own files.
        let rights = &self.pool.rights;
        let is_own = |path: &Path| {
            rights
                .configuration
                .iter()
                .chain([&rights.data_folder])
                .any(|own| fs::canonicalize(own).is_ok_and(|own| path.starts_with(own)))
        };
        grants.retain(|grant| {
            !grant.path().is_some_and(is_own)
                && (rights.admits)(grant)
                && !rights.rules.deny.iter().any(|rule| restricts(rule, grant))
        });
        grants.retain(|grant| (rights.stance)() != Stance::ReadOnly || grant.kind == RuleKind::Read);
        grants
    }

    async fn traffic(&self) -> Traffic {
        let (news, answer) = self.pool.network.next().await;
        if let (Traffic::Wants(grant), Some(answer)) = (&news, answer) {
            *self.waiting.lock() = Some((grant.clone(), answer));
        }
        news
    }

    fn settle(&self, allowed: bool) {
        if let Some((grant, answer)) = self.waiting.lock().take() {
            self.once.lock().extend(allowed.then_some(grant));
            let _ = answer.send(allowed);
        }
    }

    async fn fetch(&self, request: Fetch) -> Result<Fetched, EnvError> {
        self.pool.network.fetch(request).await
    }

    async fn forward(&self, port: u16) -> Result<u16, EnvError> {
        let Some(protection) = self.protection().filter(|protection| protection.own_loopback) else {
            return Ok(port);
        };
        self.pool
            .sandbox(protection)
            .await?
            .forward(port)
            .map_err(|error| EnvError::Failed(format!("cannot forward port {port}: {error}")))
    }

    /// Outside the sandbox, so that a link into a hidden folder is known for what it is. Only names are read.
    async fn resolve(&self, path: &Path) -> Result<Resolved, EnvError> {
        let path = path.to_owned();
        tokio::task::spawn_blocking(move || helper::files::resolve(&path))
            .await
            .map_err(|panic| EnvError::Failed(panic.to_string()))?
    }

    async fn read(&self, path: &Path) -> Result<Entry, EnvError> {
        let check = |layout: &mut Layout| {
            if *layout.access(path) == Access::Hidden && path.exists() { Err(withheld(path)) } else { Ok(()) }
        };
        self.helper(check).await?.read(path).await
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), EnvError> {
        let check = |layout: &mut Layout| {
            if let Some(change) = changes.iter().find(|change| !self.may_write(layout, &change.path)) {
                return Err(withheld(&change.path));
            }
            // A file is replaced by way of its folder. No command runs in the helper that this gives.
            for path in changes.iter().map(|change| &change.path) {
                let is_alone = layout.0.remove(path).is_some() || !layout.access(path).is_writable();
                let folder = path.ancestors().skip(1).find(|folder| folder.exists()).filter(|_| is_alone);
                folder.into_iter().for_each(|folder| layout.widen(folder, Access::Write));
            }
            Ok(())
        };
        self.helper(check).await?.write(changes).await
    }

    async fn search(&self, search: Search) -> Result<Found, EnvError> {
        let mut seen = Layout::default();
        let keep = |layout: &mut Layout| {
            seen.clone_from(layout);
            Ok(())
        };
        let mut found = self.helper(keep).await?.search(search).await?;
        found.hits.retain(|hit| *seen.access(&hit.path) != Access::Hidden);
        Ok(found)
    }

    async fn spawn(&self, command: Command) -> Result<u32, EnvError> {
        // Only what exists can be granted to a command.
        let (rights, once) = (&self.pool.rights, self.once.lock().clone());
        let is_meant = |grant: &Rule| {
            once.contains(grant)
                || grant
                    .path()
                    .and_then(Path::file_name)
                    .is_some_and(|name| command.text.contains(&*name.to_string_lossy()))
        };
        let is_open = |grant: &Rule| {
            (rights.admits)(grant) && !rights.rules.deny.iter().any(|rule| restricts(rule, grant))
        };
        let all = [&once[..], &self.pool.network.lasting.lock(), &rights.rules.allow].concat();
        let writes = all.iter().filter(|grant| {
            grant.kind == RuleKind::Write
                && !grant.pattern.contains('*')
                && (rights.stance)() == Stance::Confined
        });
        for grant in
            writes.filter(|grant| (grant.pattern.ends_with('/') || is_meant(grant)) && is_open(grant))
        {
            let is_folder = grant.pattern.ends_with('/')
                || ["mkdir", "worktree", "clone"].iter().any(|word| command.text.contains(word));
            let _ = if is_folder {
                fs::create_dir_all(&grant.pattern)
            } else {
                fs::File::create_new(&grant.pattern).map(drop)
            };
        }
        self.pool.network.take_refused();
        let helper = self.helper(|_| Ok(())).await?;
        let job = helper.spawn(command).await?;
        self.pool.jobs.lock().insert(job, (helper, self.once.clone()));
        Ok(job)
    }

    async fn poll(&self, job: u32, wait: Duration) -> Result<Poll, EnvError> {
        self.of_job(job)?.poll(job, wait).await.inspect(|poll| self.note_end(job, Some(poll)))
    }

    async fn exited(&self, job: u32) -> Result<Option<Poll>, EnvError> {
        self.of_job(job)?.exited(job).await.inspect(|poll| self.note_end(job, poll.as_ref()))
    }

    async fn type_into(&self, job: u32, input: Vec<u8>) -> Result<(), EnvError> {
        self.of_job(job)?.type_into(job, input).await
    }

    async fn kill(&self, job: u32) -> Result<(), EnvError> {
        self.of_job(job)?.kill(job).await
    }

    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.helper(|_| Ok(())).await?.launch(program).await
    }

    async fn jobs(&self) -> Result<Vec<Job>, EnvError> {
        self.pool.running_jobs().await
    }

    async fn spill(&self, bytes: Vec<u8>) -> Result<PathBuf, EnvError> {
        self.helper(|_| Ok(())).await?.spill(bytes).await
    }

    async fn changed_files(&self) -> ChangedFiles {
        self.pool.changed_files().await
    }

    async fn close(&self) -> Vec<Job> {
        self.pool.close().await
    }
}
