//! Policies: each allows, asks about or denies a call, going by its declared effects.

mod ceiling;
pub mod claude;
mod mode;
mod permissions;
mod review;
mod shell;

pub use ceiling::Ceiling;
pub use mode::{ExitPlan, KEPT_MODE, Mode, ModeSwitch};
pub use permissions::{Permissions, covers};
pub use review::{REVIEW, Reviewer, Trial};
pub use shell::check_pattern;
