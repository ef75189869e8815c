//! The log's events, and the client of the method table.

pub use hames_protocol::{
    Actor, AgentCertified, AgentState, AgentUpdated, ApprovalAnswered, ApprovalRequested, Aside, Budget,
    Call, CallId, CallMade, CallResult, CallStatus, Certificate, ChangedFiles, Client, Content, ContextAdded,
    Delta, Effects, Effort, ErrorCode, Event, EventError, FORMAT, FilesRestored, Fragment, Hash, Head,
    HistoryCompacted, HistoryRepaired, Image, Input, InputKind, InputTaken, InputWithdrawn, Item, Job, Kind,
    Lasting, LogSigned, Method, ModelProfile, Nanos, NetworkAccessed, NoticeRaised, Notification, OnlyCall,
    Outcome, Parent, PartRecord, PartsChanged, Payload, Prices, Prompt, Raw, Reply, RequestFailed,
    RequestFinished, RequestSettings, RequestStarted, RpcError, Rule, RuleKind, Scope, SessionCreated,
    SessionId, SessionMoved, Spend, StateSet, Stop, ToolFinished, ToolOutput, ToolSpec, ToolStarted,
    TurnEnded, TurnJudged, TurnOptions, TurnStarted, Usage, Values, WorkerReported, dollars, nanos,
};

/// The methods that act on sessions, for `Client::call`. [`Client::request`] takes any method, by name and in JSON.
pub mod methods {
    pub use hames_protocol::methods::{
        Activity, AnswerParams, Approval, Ask, BlobParams, ChangePartsParams, CloseParams, CloseResponse,
        CommandListing, CommandsParams, ConfigureParams, ContextParams, CreateParams, DeleteParams,
        DetachParams, DiffParams, EventsParams, FileSearchParams, FileText, FindParams, ForkParams,
        ForwardParams, HostEffects, HostTool, InputContent, InputParams, InterruptParams, JudgeParams,
        ListParams, Loaded, LoadedParams, Mode, OpenResponse, PartRow, PartsChange, PartsParams,
        RegisterParams, ReplyParams, RequestParams, Restoration, RestoreParams, ResumeParams, RewriteParams,
        SearchHit, SearchParams, SessionSummary, Setting, Setup, Share, StartParams, StartResponse, Status,
        StatusParams, StopJobParams, SubscribeParams, ToolCall, ToolResult, UnsubscribeParams, Verdict,
        WaitParams, Way, WithdrawParams,
    };
}
