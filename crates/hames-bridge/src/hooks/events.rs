//! The events that hooks are listed under, and the occasion that each stands for.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    SessionStart,
    Prompt,
    BeforeTool,
    Permission,
    AfterTool,
    ToolFailed,
    Notification,
    Stop,
    AgentStop,
    StopFailure,
    BeforeCompaction,
    AfterCompaction,
    SessionEnd,
}

/// Whose JSON a hook reads. Cursor has some events for one kind of call alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Claude,
    Cursor,
    Shell,
    Mcp,
    Read,
    Edit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub name: &'static str,
    pub occasion: Occasion,
    pub shape: Shape,
}

const EVENTS: &[(&str, Occasion, Shape)] = {
    use {Occasion::*, Shape::*};
    &[
        ("SessionStart", SessionStart, Claude),
        ("UserPromptSubmit", Prompt, Claude),
        ("PreToolUse", BeforeTool, Claude),
        ("PermissionRequest", Permission, Claude),
        ("PostToolUse", AfterTool, Claude),
        ("PostToolUseFailure", ToolFailed, Claude),
        ("Notification", Notification, Claude),
        ("Stop", Stop, Claude),
        ("SubagentStop", AgentStop, Claude),
        ("StopFailure", StopFailure, Claude),
        ("PreCompact", BeforeCompaction, Claude),
        ("PostCompact", AfterCompaction, Claude),
        ("SessionEnd", SessionEnd, Claude),
        ("sessionStart", SessionStart, Cursor),
        ("beforeSubmitPrompt", Prompt, Cursor),
        ("preToolUse", BeforeTool, Cursor),
        ("beforeShellExecution", BeforeTool, Shell),
        ("beforeMCPExecution", BeforeTool, Mcp),
        ("beforeReadFile", BeforeTool, Read),
        ("postToolUse", AfterTool, Cursor),
        ("postToolUseFailure", ToolFailed, Cursor),
        ("afterShellExecution", AfterTool, Shell),
        ("afterMCPExecution", AfterTool, Mcp),
        ("afterFileEdit", AfterTool, Edit),
        ("afterAgentResponse", Stop, Cursor),
        ("stop", Stop, Cursor),
        ("preCompact", BeforeCompaction, Cursor),
        ("sessionEnd", SessionEnd, Cursor),
    ]
};

/// Real events, which never happen here.
const WITHOUT_OCCASION: &str = "Setup UserPromptExpansion PermissionDenied PostToolBatch MessageDisplay \
    SubagentStart TaskCreated TaskCompleted TeammateIdle InstructionsLoaded ConfigChange CwdChanged \
    FileChanged WorktreeCreate WorktreeRemove Elicitation ElicitationResult DirectoryAdded PreModelSwitch \
    PostModelSwitch afterAgentThought beforeTabFileRead afterTabFileEdit workspaceOpen";

impl Event {
    pub fn named(wanted: &str) -> Option<Self> {
        let exact = EVENTS.iter().find(|(name, ..)| *name == wanted);
        let found = exact.or_else(|| EVENTS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(wanted)));
        found.map(|&(name, occasion, shape)| Self { name, occasion, shape })
    }

    pub fn never_happens(name: &str) -> bool {
        WITHOUT_OCCASION.split_whitespace().any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// Whether a file that cannot be parsed seems to list a hook that guards calls.
pub fn mentions_guard(text: &str) -> bool {
    let text = text.to_lowercase();
    EVENTS
        .iter()
        .any(|(name, occasion, _)| *occasion == Occasion::BeforeTool && text.contains(&name.to_lowercase()))
}
