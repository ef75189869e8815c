//! A package's processes: one for each kind of part, so that a tool's crash spares the driver. Each starts when it is first needed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use hames_kernel::parts::{Context, Finished, Launcher, Program};
use hames_kernel::{CallContext, Secrets, Turn};
use hames_protocol::{Content, ErrorCode, Fragment, RpcError};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::link::{Fault, Link, Waiting};
use super::{Description, Kind};

const START_LIMIT: Duration = Duration::from_secs(30);
const MAX_FAULTS: usize = 20;

/// What starts a process for parts of a kind at the moment. When that changes, as with the mode, so does the process.
pub type Launchers = Box<dyn Fn(Kind) -> Arc<dyn Launcher> + Send + Sync>;

type Slot = tokio::sync::Mutex<Option<(Arc<dyn Launcher>, Arc<Link>)>>;

/// A package that has a program.
pub struct Plugin {
    pub(super) name: String,
    program: Program,
    /// Where it works, for `initialize`.
    places: Value,
    launchers: Launchers,
    pub(super) secrets: Secrets,
    pub(super) faults: Arc<Faults>,
    slots: Mutex<HashMap<Kind, Arc<Slot>>>,
}

impl Plugin {
    /// Starts nothing yet. `places` has `folder`, `project` and `data`.
    pub fn new(
        name: &str,
        program: Program,
        places: Value,
        launchers: Launchers,
        secrets: Secrets,
        faults: Arc<Faults>,
    ) -> Self {
        Self { name: name.into(), program, places, launchers, secrets, faults, slots: Mutex::default() }
    }

    /// Starts a process only to ask for its parts.
    pub async fn describe(&self) -> Result<Description, String> {
        self.start(&*(self.launchers)(Kind::Tool)).await.map(|(_, description)| description)
    }

    async fn start(&self, launcher: &dyn Launcher) -> Result<(Link, Description), String> {
        let unusable = |why: &dyn std::fmt::Display| {
            self.secrets.mask(format!("the plugin {} cannot start: {why}", self.name))
        };
        let link = Link::new(launcher.launch(self.program.clone()).await.map_err(|error| unusable(&error))?);
        let mut params = self.places.clone();
        (params["versions"], params["hames"]) = (json!([super::VERSION]), env!("CARGO_PKG_VERSION").into());
        let serve =
            |_, _| async { Err(RpcError::new(ErrorCode::Invalid, "`initialize` has no callbacks")) }.boxed();
        let waiting =
            Waiting { patience: START_LIMIT, cancelled: std::future::pending().boxed(), serve: &serve };
        let answer = link.request("initialize", params, waiting).await.map_err(|fault| match fault {
            Fault::Lost(why) if why == "exited" => {
                unusable(&"it exited without a word; does it end with `plugin.serve()`?")
            }
            Fault::Lost(why) => unusable(&format!(
                "it {}",
                why.replace("; if it is only slow, raise its row's `patience`", "")
            )),
            other => unusable(&other),
        })?;
        Ok((link, Description::read(answer).map_err(|why| unusable(&why))?))
    }

    pub(super) async fn link(&self, kind: Kind) -> Result<Arc<Link>, String> {
        let (slot, launcher) = (self.slots.lock().entry(kind).or_default().clone(), (self.launchers)(kind));
        let mut slot = slot.lock().await;
        slot.take_if(|(own, link)| !link.is_usable() || !Arc::ptr_eq(own, &launcher));
        if let Some((_, link)) = &*slot {
            return Ok(link.clone());
        }
        let link = Arc::new(self.start(&*launcher).await?.0);
        Ok(slot.insert((launcher, link)).1.clone())
    }
}

/// The failures of parts that the work goes on without. As a context, it tells the person of them.
#[derive(Default)]
pub struct Faults(Mutex<Vec<String>>);

impl Faults {
    /// The person is told at the next input, result or answer.
    pub fn add(&self, fault: String) {
        let mut all = self.0.lock();
        if all.len() < MAX_FAULTS && !all.contains(&fault) {
            all.push(fault);
        }
    }

    async fn tell(&self, turn: &Turn) {
        let all = std::mem::take(&mut *self.0.lock());
        for fault in all {
            turn.notify(&fault).await;
        }
    }
}

#[async_trait]
impl Context for Faults {
    async fn with_input(&self, _: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        self.tell(turn).await;
        Ok(Vec::new())
    }

    async fn with_result(&self, result: &Finished<'_>, _: &CallContext) -> Vec<Fragment> {
        self.tell(result.turn).await;
        Vec::new()
    }

    async fn objection(&self, _: &str, turn: &Turn) -> Option<String> {
        self.tell(turn).await;
        None
    }
}
