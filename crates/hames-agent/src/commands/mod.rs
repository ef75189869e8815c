//! The built-in prompts that a person can send by name.

use hames_kernel::parts::Context;
use hames_protocol::methods::CommandListing;

/// Supplies `init` and `review`.
pub struct Commands;

impl Context for Commands {
    fn commands(&self) -> Vec<(CommandListing, String)> {
        let all = [
            ("init", "Write an AGENTS.md for this project", "[what to include]", include_str!("init.md")),
            (
                "review",
                "Review uncommitted changes, a branch or a commit",
                "[branch, commit or focus]",
                include_str!("review.md"),
            ),
        ];
        let listed = |(name, description, hint, text): (&str, &str, &str, &str)| {
            (
                CommandListing { name: name.into(), description: description.into(), hint: hint.into() },
                text.into(),
            )
        };
        all.map(listed).into()
    }
}
