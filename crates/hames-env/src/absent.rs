use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::*;
use hames_protocol::{ChangedFiles, Job};

/// The environment of a session that has no files and runs no commands.
pub struct Absent;

fn none<T>() -> Result<T, EnvError> {
    Err(EnvError::Failed(
        "This session has no files and runs no commands; the profile `coding` has both.".into(),
    ))
}

#[async_trait]
impl Env for Absent {
    fn isolation(&self) -> Isolation {
        Isolation::Absent
    }

    async fn resolve(&self, _: &Path) -> Result<Resolved, EnvError> {
        none()
    }

    async fn read(&self, _: &Path) -> Result<Entry, EnvError> {
        none()
    }

    async fn write(&self, _: Vec<Change>) -> Result<(), EnvError> {
        none()
    }

    async fn search(&self, _: Search) -> Result<Found, EnvError> {
        none()
    }

    async fn spawn(&self, _: Command) -> Result<u32, EnvError> {
        none()
    }

    async fn poll(&self, _: u32, _: Duration) -> Result<Poll, EnvError> {
        none()
    }

    async fn exited(&self, _: u32) -> Result<Option<Poll>, EnvError> {
        none()
    }

    async fn type_into(&self, _: u32, _: Vec<u8>) -> Result<(), EnvError> {
        none()
    }

    async fn kill(&self, _: u32) -> Result<(), EnvError> {
        none()
    }

    async fn spill(&self, _: Vec<u8>) -> Result<PathBuf, EnvError> {
        none()
    }

    async fn forward(&self, _: u16) -> Result<u16, EnvError> {
        none()
    }

    async fn jobs(&self) -> Result<Vec<Job>, EnvError> {
        Ok(Vec::new())
    }

    async fn changed_files(&self) -> ChangedFiles {
        ChangedFiles::default()
    }

    async fn close(&self) -> Vec<Job> {
        Vec::new()
    }
}
