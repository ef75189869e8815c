//! The method table: each method's parameters and response.

mod catalogue;
mod host;
mod loaded;
mod memory;
mod parts;
mod record;
mod server;
mod sessions;
mod setup;
mod turns;
mod work;

pub use catalogue::*;
pub use host::*;
pub use loaded::*;
pub use memory::*;
pub use parts::*;
pub use record::*;
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};
pub use server::*;
pub use sessions::*;
pub use setup::*;
pub use turns::*;
pub use work::*;

use crate::ledger::{CostParams, CostReport};
use crate::{Event, Method, SessionId, TurnEnded};

macro_rules! methods {
    ($($name:literal: $params:ty => $response:ty,)*) => {
        $(impl Method for $params {
            const NAME: &'static str = $name;
            type Response = $response;
        })*

        /// Every method's name.
        pub const NAMES: &[&str] = &[$($name),*];

        pub(crate) fn schemas(generator: &mut SchemaGenerator) -> Map<String, Value> {
            Map::from_iter([$((
                $name.into(),
                json!({"params": generator.subschema_for::<$params>(), "result": generator.subschema_for::<$response>()}),
            )),*])
        }
    };
}

methods! {
    "initialize": InitializeParams => InitializeResponse,
    "session/create": CreateParams => OpenResponse,
    "session/resume": ResumeParams => OpenResponse,
    "session/subscribe": SubscribeParams => (),
    "session/unsubscribe": UnsubscribeParams => (),
    "session/status": StatusParams => Status,
    "session/configure": ConfigureParams => (),
    "session/context": ContextParams => (),
    "session/loaded": LoadedParams => Vec<Loaded>,
    "session/detach": DetachParams => (),
    "session/close": CloseParams => CloseResponse,
    "session/find": FindParams => SessionId,
    "session/list": ListParams => Vec<SessionSummary>,
    "session/search": SearchParams => Vec<SearchHit>,
    "session/events": EventsParams => Vec<Event>,
    "session/blob": BlobParams => String,
    "session/request": RequestParams => String,
    "session/audit": AuditParams => AuditReport,
    "session/fork": ForkParams => SessionId,
    "session/delete": DeleteParams => Vec<SessionId>,
    "session/rewrite": RewriteParams => (),
    "session/forward": ForwardParams => u16,
    "session/diff": DiffParams => String,
    "session/restore": RestoreParams => Restoration,
    "turn/start": StartParams => StartResponse,
    "turn/input": InputParams => u64,
    "turn/withdraw": WithdrawParams => (),
    "turn/wait": WaitParams => TurnEnded,
    "turn/interrupt": InterruptParams => (),
    "turn/judge": JudgeParams => (),
    "approval/answer": AnswerParams => (),
    "tools/register": RegisterParams => (),
    "request/answer": ReplyParams => (),
    "files/search": FileSearchParams => Vec<String>,
    "job/stop": StopJobParams => (),
    "commands/list": CommandsParams => Vec<CommandListing>,
    "parts/list": PartsParams => Vec<PartRow>,
    "parts/change": ChangePartsParams => Vec<String>,
    "memory/read": MemoryParams => MemoryListing,
    "memory/change": ChangeMemoryParams => (),
    "models/list": ModelsParams => Vec<ModelListing>,
    "providers/list": ProvidersParams => Vec<ProviderListing>,
    "providers/login": LoginParams => (),
    "config/read": ConfigParams => Configuration,
    "config/save": SaveParams => (),
    "trust/list": UntrustedParams => Vec<Untrusted>,
    "trust/grant": TrustParams => (),
    "cost/report": CostParams => CostReport,
    "token/mint": MintParams => Token,
    "server/status": ServerStatusParams => ServerStatus,
    "server/stop": StopParams => (),
}
