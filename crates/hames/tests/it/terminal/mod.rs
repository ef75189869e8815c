//! The terminal interface, on a real pseudo-terminal whose output an emulator turns into a screen.

mod commands;
mod composer;
mod endings;
mod learning;
mod project;
pub mod pty;
mod screen;
mod task;
