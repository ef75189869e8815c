//! The built-in prompts that a person can send by name.

use hames_kernel::parts::Context;
use hames_protocol::methods::CommandListing;

const ALL: [[&str; 4]; 2] = [
    ["init", "Write an AGENTS.md for this project", "[what to include]", include_str!("init.md")],
    [
        "review",
        "Review uncommitted changes, a branch or a commit",
        "[branch, commit or focus]",
        include_str!("review.md"),
    ],
];

/// Supplies `init` and `review`.
pub struct Commands;

#[async_trait::async_trait]
impl Context for Commands {
    fn commands(&self) -> Vec<CommandListing> {
        ALL.map(|[name, description, hint, _]| {
            CommandListing::new(name.into(), description.into()).hint(hint.into())
        })
        .into()
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        ALL.iter().find(|[own, ..]| *own == name).map(|[.., text]| Ok(text.replace("$ARGUMENTS", arguments)))
    }
}
