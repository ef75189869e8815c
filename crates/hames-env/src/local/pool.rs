//! The helpers of one session, each started when its set of grants is first needed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use hames_kernel::parts::{Env, EnvError};
use hames_protocol::{ChangedFiles, Job};
use parking_lot::Mutex;
use tokio::net::unix::pipe;

use super::{Rights, variables};
use crate::client::{Start, Started, directly, unstartable};
use crate::network::{Lease, Network, Running};
use crate::sandbox::{Access, Identity, Layout, Outer, set_aside_redirection};
use crate::wire::Hello;
use crate::{HelperEnv, Protection, Variables};

/// Beyond this many, those without a job make way.
const MAX_HELPERS: usize = 6;

/// What a sandboxed helper was started with.
pub type Key = (Layout, Vec<Option<Identity>>, Vec<u16>);

/// A job's helper, and the grants that it was started with.
type Placed = (Arc<HelperEnv>, Arc<Lease>);

pub struct Pool {
    pub protection: Option<Protection>,
    pub rights: Arc<Rights>,
    pub network: Arc<Network>,
    pub binary: PathBuf,
    pub temporary_root: PathBuf,
    /// The environment of commands outside the sandbox, and of those in it.
    pub variables: (Variables, Variables),
    pub running: tokio::sync::Mutex<Option<Arc<Running>>>,
    /// The one used last comes last. The one outside the sandbox has no key.
    pub helpers: Mutex<Vec<(Option<Key>, Arc<HelperEnv>)>>,
    pub jobs: Mutex<HashMap<u32, Placed>>,
    /// What helpers that have made way knew of changed files.
    pub changed: Mutex<ChangedFiles>,
}

impl Pool {
    /// The outer sandbox, which is started again if it was lost.
    pub async fn sandbox(&self, protection: &Protection) -> Result<Arc<Running>, EnvError> {
        let mut slot = self.running.lock().await;
        if let Some(lost) = slot.take_if(|running| !running.outer.is_running()) {
            lost.outer.close();
            self.helpers.lock().retain(|(key, _)| key.is_none());
            self.changed.lock().partial = true;
        }
        if let Some(running) = &*slot {
            return Ok(running.clone());
        }
        for name in ["cache", "worktrees", "cargo"] {
            fs::create_dir_all(self.rights.state_folder.join(name)).map_err(unstartable)?;
        }
        let (chosen, binary, root) = (protection.clone(), self.binary.clone(), self.temporary_root.clone());
        let outer = tokio::task::spawn_blocking(move || Outer::start(&chosen, &binary, &root))
            .await
            .map_err(unstartable)?;
        let outer = outer
            .inspect_err(|_| drop(fs::remove_file(self.rights.data_folder.join("sandbox"))))
            .map_err(unstartable)?;
        Ok(slot.insert(Running::start(outer, &self.network, protection).map_err(unstartable)?).clone())
    }

    pub async fn unconfined(&self) -> Arc<HelperEnv> {
        let start = || directly(vec![self.binary.clone().into()], self.variables.0.clone());
        self.helper(None, || {
            HelperEnv::new(start(), Hello { project: self.rights.project.clone(), ..Hello::default() })
        })
        .await
    }

    pub async fn confined(
        &self,
        protection: &Protection,
        running: &Arc<Running>,
        mut layout: Layout,
        ports: Vec<u16>,
    ) -> Arc<HelperEnv> {
        if protection.guards_in_project {
            layout.pin_folders();
        }
        let (identities, ports) =
            (layout.identities(), if protection.own_loopback { Vec::new() } else { ports });
        let key = (layout, identities, ports);
        let new = || {
            let ports: Vec<_> = key.2.iter().copied().chain(running.proxy_port).collect();
            let confinement = protection.confinement(&key.0, &ports);
            let (protection, layout) = (protection.clone(), key.0.clone());
            let wrapper = move || protection.wrapper_now(layout.clone(), &ports);
            let mut variables = variables::sandboxed(
                self.variables.1.clone(),
                &self.rights,
                &running.outer.temporary,
                running.proxy_port,
            );
            variables
                .extend(running.proxy_port.into_iter().flat_map(|port| self.network.service_variables(port)));
            let registry = self
                .rights
                .cargo_registry(&self.variables.1)
                .filter(|(real, _)| matches!(key.0.0.get(real), Some(Access::Private(_))));
            let registry = registry.map(|(private, real)| (real, private));
            HelperEnv::new(
                inside(running.clone(), wrapper, variables),
                Hello { project: self.rights.project.clone(), confinement, registry, ..Hello::default() },
            )
        };
        self.helper(Some(&key), new).await
    }

    async fn helper(&self, key: Option<&Key>, new: impl FnOnce() -> HelperEnv) -> Arc<HelperEnv> {
        let (helper, count) = {
            let mut helpers = self.helpers.lock();
            let known =
                helpers.iter().position(|(other, _)| other.as_ref() == key).map(|at| helpers.remove(at));
            let entry = known.unwrap_or_else(|| (key.cloned(), Arc::new(new())));
            let helper = entry.1.clone();
            helpers.push(entry);
            (helper, helpers.len())
        };
        if count > MAX_HELPERS {
            self.retire(count - MAX_HELPERS).await;
        }
        helper
    }

    /// Closes up to `most` helpers that nothing holds: no operation, and no job.
    async fn retire(&self, most: usize) {
        let idle: Vec<_> = self
            .helpers
            .lock()
            .extract_if(.., |(_, helper)| Arc::strong_count(helper) == 1)
            .take(most)
            .collect();
        for (_, helper) in idle {
            self.note_changes(&helper).await;
            helper.close().await;
        }
    }

    fn all(&self) -> Vec<Arc<HelperEnv>> {
        self.helpers.lock().iter().map(|(_, helper)| helper.clone()).collect()
    }

    async fn note_changes(&self, helper: &HelperEnv) {
        let ChangedFiles { paths, partial } = helper.changed_files().await;
        let mut changed = self.changed.lock();
        changed.paths.extend(paths);
        changed.partial |= partial;
    }

    pub async fn changed_files(&self) -> ChangedFiles {
        for helper in self.all() {
            self.note_changes(&helper).await;
        }
        let mut changed = std::mem::take(&mut *self.changed.lock());
        changed.paths.sort();
        changed.paths.dedup();
        changed
    }

    pub async fn running_jobs(&self) -> Result<Vec<Job>, EnvError> {
        let mut jobs = Vec::new();
        let any = !self.jobs.lock().is_empty();
        for helper in self.all().into_iter().filter(|_| any) {
            jobs.extend(helper.jobs().await?);
        }
        Ok(jobs)
    }

    pub async fn close(&self) -> Vec<Job> {
        let helpers = std::mem::take(&mut *self.helpers.lock());
        let jobs =
            futures_util::future::join_all(helpers.iter().map(|(_, helper)| helper.close())).await.concat();
        self.jobs.lock().clear();
        if let Some(running) = self.running.lock().await.take() {
            running.stop();
            let _ = tokio::task::spawn_blocking(move || running.outer.close()).await;
            set_aside_redirection(&self.rights.project);
        }
        jobs
    }
}

fn inside(
    running: Arc<Running>,
    wrapper: impl Fn() -> Vec<OsString> + Send + Sync + 'static,
    variables: Variables,
) -> Start {
    Box::new(move || {
        let (socket, errors) = running.outer.helper(wrapper(), variables.clone())?;
        socket.set_nonblocking(true)?;
        let (output, input) = tokio::net::UnixStream::from_std(socket)?.into_split();
        let errors = Box::new(pipe::Receiver::from_owned_fd(errors.into())?);
        Ok(Started { input: Box::new(input), output: Box::new(output), errors, child: None })
    })
}
