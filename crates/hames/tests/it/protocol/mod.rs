//! `hames serve` and the daemon, spoken to as a program in another language would.

mod browser;
mod conformance;
mod daemon;
mod hosts;
mod http;
mod library;
pub mod link;
mod sessions;
