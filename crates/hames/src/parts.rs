//! The traits that parts implement, and the values that they exchange.

pub use hames_kernel::parts::{
    Change, Checkpoints, Claim, Command, CompactRequest, Compactor, Context, ContextRequest, Decision,
    Driver, Ended, Entry, Env, EnvError, Epoch, Exit, Fetch, Fetched, Finished, Found, Grant, Hit, Isolation,
    Launcher, Lease, MAX_FILE_BYTES, Model, ModelError, ModelErrorKind, ModelEvent, Moment, Observer,
    Offered, Patience, Policy, PolicyRequest, Poll, Process, Program, Question, Request, Resolved, Screening,
    Search, Spill, Store, StoreError, Task, Tool, ToolError, ToolSource, Traffic, TypedTool, Wanted, Worker,
};
pub use hames_kernel::{Clip, Exposure, Fill, Secrets, TurnState};
