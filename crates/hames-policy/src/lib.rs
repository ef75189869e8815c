//! Policies: each allows, asks about or denies a call, going by its declared effects.

mod ceiling;
mod mode;
mod permissions;
mod review;
mod shell;

pub use ceiling::Ceiling;
pub use mode::{ExitPlan, KEPT_MODE, Mode, ModeSwitch};
pub use permissions::Permissions;
pub use review::{REVIEW, Reviewer, Trial};
pub use shell::check_pattern;
