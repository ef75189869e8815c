//! Policies: each allows, asks about or denies a call, going by its declared effects.

mod mode;

pub use mode::{Mode, ModePolicy};
