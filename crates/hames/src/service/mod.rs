//! What the server and the commands ask of the runtime besides a session's parts.

pub mod audit;
pub mod inspect;
pub mod listing;
pub mod notes;
pub mod schema;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hames_env::checkpoints::Recorder;
use hames_kernel::State;
use hames_kernel::parts::{Checkpoints, Request, Signer, Store};
use hames_policy::{KEPT_MODE, ModeSwitch};
use hames_protocol::methods::*;
use hames_protocol::{Hash, ModelProfile, RpcError, SessionId, Values};
use hames_server::{Composed, Composer, Modes, SharedSetup};
use serde_json::{Value, json};

use crate::config::saved;
use crate::runtime::invalid;
use crate::{Runtime, Wiring};

/// A session's mode, and those that its environment and its policies allow.
pub struct Switch(pub ModeSwitch, pub Vec<Mode>);

impl Modes for Switch {
    fn get(&self) -> Mode {
        self.0.get()
    }

    fn usable(&self) -> Vec<Mode> {
        self.1.clone()
    }

    fn set(&self, mode: Mode) -> Values {
        self.0.set(mode);
        [(KEPT_MODE.into(), json!((mode < Mode::Auto).then_some(mode)))].into()
    }
}

#[async_trait]
impl Composer for Runtime {
    fn compose(&self, setup: &SharedSetup, logged: Option<&State>) -> Result<Composed, String> {
        self.parts(setup, logged)
    }

    fn rows(&self, setup: &Setup) -> Result<Vec<PartRow>, String> {
        // With a person there, so that no part refuses to be built for lack of trust.
        let setup = &Setup { headless: false, ..setup.clone() };
        Wiring::resolve(self, setup, None).and_then(|(rows, wiring)| self.check_rows(&rows, wiring))
    }

    fn keepers(&self, setup: &Setup) -> Result<(Arc<dyn Checkpoints>, Arc<dyn Signer>), String> {
        let (rows, wiring) = Wiring::resolve(self, setup, None)?;
        let row = rows.iter().find(|row| row.id == "checkpoints").ok_or("there is no row `checkpoints`")?;
        Ok((Arc::new(Recorder::new(wiring.shadow(row)?)), wiring.agent()?))
    }

    fn forget(&self, session: &SessionId) {
        hames_env::checkpoints::forget(&self.host.data_folder, session);
    }

    fn encode(&self, model: &ModelProfile, request: &Request) -> Result<String, String> {
        let body = hames_models::encode(model, request).map_err(|error| error.to_string())?;
        Ok(String::from_utf8_lossy(&body).into())
    }

    async fn audit(
        &self,
        setup: &Setup,
        store: Arc<dyn Store>,
        session: SessionId,
    ) -> Result<AuditReport, RpcError> {
        audit::report(self, setup, store, session).await
    }

    async fn notes(&self, setup: &Setup) -> Result<MemoryListing, RpcError> {
        let library = self.memory(setup)?.library;
        Ok(notes::read(&library).await)
    }

    async fn change_notes(&self, setup: &Setup, change: MemoryChange) -> Result<(), RpcError> {
        let library = self.memory(setup)?.library;
        notes::change(&library, change).await.map_err(invalid)
    }

    fn branch(&self, project: &Path) -> Option<String> {
        // A command could have made it a pipe.
        let head = Some(hames_env::git_folders(project).first()?.join("HEAD"));
        let head = head
            .filter(|head| head.symlink_metadata().is_ok_and(|head| head.is_file() && head.len() < 1_000))?;
        Some(fs::read_to_string(head).ok()?.trim().strip_prefix("ref: refs/heads/")?.into())
    }

    fn models(&self, setup: &Setup, words: &[String]) -> Result<Vec<ModelListing>, String> {
        Wiring::resolve(self, setup, None)?.1.list_models(words)
    }

    fn providers(&self, setup: &Setup) -> Result<Vec<ProviderListing>, String> {
        Wiring::resolve(self, setup, None)?.1.list_providers()
    }

    fn login(&self, setup: &Setup, provider: &str, key: &str) -> Result<(), String> {
        Wiring::resolve(self, setup, None)?.1.keep_key(provider, key.trim())
    }

    fn configuration(&self, setup: &Setup) -> Result<Configuration, String> {
        let (_, wiring) = Wiring::resolve(self, setup, None)?;
        let rules = wiring.managed.iter().flat_map(|managed| &managed.rules).chain(&wiring.rules);
        Ok(Configuration {
            folder: setup.folder.components().collect(),
            settings: wiring.table.shown(),
            rules: rules.map(inspect::line).collect(),
        })
    }

    fn untrusted(&self, setup: &Setup) -> Result<Vec<Untrusted>, String> {
        self.find_untrusted(setup)
    }

    fn trust(&self, setup: &Setup, hashes: &[Hash]) -> Result<(), String> {
        let own = Wiring::without_rows(self, &Setup { bare: true, ..setup.clone() }, None, None)?.own;
        hashes.iter().try_for_each(|hash| own.trust(*hash))
    }

    fn save(&self, values: BTreeMap<String, Value>) -> Result<(), String> {
        saved::change(&self.host.data_folder, values)
    }
}
