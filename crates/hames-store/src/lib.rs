//! Where sessions are kept: one JSONL log each, their blobs, and a disposable index; or PostgreSQL.

mod accounts;
pub mod audit;
mod blobs;
pub mod bundle;
mod files;
pub mod identity;
mod index;
mod jsonl;
mod memory;
pub mod postgres;
mod reader;
pub mod scan;
mod summary;
pub mod trail;
mod writer;

pub use jsonl::JsonlStore;
pub use memory::MemoryStore;
