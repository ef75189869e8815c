//! The store on a real PostgreSQL server.

mod cluster;
mod replicas;
mod store;
