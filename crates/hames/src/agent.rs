//! The short way to an agent in a Rust program.

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Tool, ToolError};
use hames_protocol::methods::*;
use hames_protocol::{Client, Content, Effects, ErrorCode, RpcError, SessionId, ToolSpec, TurnEnded};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Host, Part, Runtime};

/// Describes an agent that runs in this process. It starts from the `embedded` profile, with nobody there to approve.
///
/// ```no_run
/// # async fn example(key: String) -> Result<(), hames::protocol::RpcError> {
/// use hames::{Agent, Host, protocol::methods::HostEffects};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Order { number: u32 }
///
/// let session = Agent::new(Host::new("data".into(), "hames".into()))
///     .set("model", "openai/NAME")
///     .setup(|setup| setup.api_key = Some(key))
///     .function("status", "An order's status", HostEffects::ReadOnly, async |order: Order| Ok(format!("{} has shipped", order.number)))
///     .start()
///     .await?;
/// println!("{}", session.run("Where is order 7?").await?.answer);
/// session.close().await
/// # }
/// ```
pub struct Agent {
    runtime: Runtime,
    setup: Setup,
}

impl Agent {
    /// An agent without tools. [`Host::binary`] is needed only by the `coding` profile.
    pub fn new(host: Host) -> Self {
        let setup = Setup {
            profile: Some(crate::config::profile::EMBEDDED.into()),
            folder: ".".into(),
            headless: true,
            entry: "rust".into(),
            ..Setup::default()
        };
        Self { runtime: Runtime::new(host), setup }
    }

    /// Sets a configuration key, such as `model`, `budget_usd` or `permissions.allow`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.setup.settings.push(Setting {
            key: key.into(),
            value: value.into(),
            source: "Agent::set".into(),
        });
        self
    }

    /// Changes the rest: the profile, key, system prompt, fragments, labels and so on.
    pub fn setup(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        change(&mut self.setup);
        self
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        let (name, tool) = (tool.spec().name, Arc::new(tool));
        let implementation = format!("host:{name}");
        self.runtime = self.runtime.with(&implementation, move |_, _| Ok(Part::Tool(tool.clone())));
        self.set(&format!("parts.tool.{name}.use"), implementation)
            .set(&format!("parts.tool.{name}.enabled"), true)
    }

    /// Adds a function as a tool. Its argument's type gives the schema, and the model is told of an error.
    /// An external one is denied unless a rule `tool(NAME)` allows it.
    pub fn function<A, F>(
        self,
        name: &str,
        description: &str,
        effects: HostEffects,
        run: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        let spec = ToolSpec::new(name.into(), description.into(), hames_kernel::arguments::schema::<A>());
        self.tool(Function { spec, effects, run, arguments: PhantomData })
    }

    /// Starts a session. It must be called within a Tokio runtime.
    pub async fn start(self) -> Result<Session, RpcError> {
        let (client, setup) = self.connect()?;
        Ok(Session { id: client.call(CreateParams::new(setup)).await?.session, client })
    }

    /// Goes on with a stored session.
    pub async fn resume(self, id: SessionId) -> Result<Session, RpcError> {
        let (client, setup) = self.connect()?;
        client.call(ResumeParams::new(id.clone(), setup)).await?;
        Ok(Session { id, client })
    }

    fn connect(self) -> Result<(Box<dyn Client>, Setup), RpcError> {
        let store = self.runtime.store(&self.setup)?;
        Ok((self.runtime.connect(store), Setup { bound: true, ..self.setup }))
    }
}

/// An open session. Dropped, it is closed in the background.
pub struct Session {
    id: SessionId,
    client: Box<dyn Client>,
}

impl Session {
    /// Its id.
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// For every other method, and for events.
    pub fn client(&self) -> &dyn Client {
        &*self.client
    }

    /// Runs a turn to its end. Its `outcome` says whether that is done.
    pub async fn run(&self, text: &str) -> Result<TurnEnded, RpcError> {
        let started = self.client.call(StartParams::new(self.id.clone(), text).wait(true)).await?;
        started.ended.ok_or_else(|| RpcError::new(ErrorCode::Failed, "the turn has not ended"))
    }

    /// Stops its work and jobs, and releases its log.
    pub async fn close(self) -> Result<(), RpcError> {
        self.client.call(CloseParams::new(self.id)).await.map(drop)
    }
}

struct Function<A, R> {
    spec: ToolSpec,
    effects: HostEffects,
    run: R,
    arguments: PhantomData<fn(A)>,
}

#[async_trait]
impl<A, F, R> Tool for Function<A, R>
where
    A: DeserializeOwned + JsonSchema,
    F: Future<Output = Result<String, String>> + Send,
    R: Fn(A) -> F + Send + Sync,
{
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        let external = self.effects == HostEffects::External;
        hames_kernel::arguments::parse::<A>(&self.spec.name, arguments).map(|_| Effects {
            external,
            replayable: !external,
            ..Effects::default()
        })
    }

    async fn run(&self, arguments: &Value, _: &CallContext) -> Result<Vec<Content>, ToolError> {
        let work = (self.run)(hames_kernel::arguments::parse(&self.spec.name, arguments)?);
        Ok(vec![Content::text(work.await?)])
    }
}
