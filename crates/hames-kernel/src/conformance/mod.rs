//! What every [`Store`](crate::parts::Store) and [`Env`](crate::parts::Env) must do, as the guarantees rest on them.

mod env;
mod store;

use std::fmt::{Debug, Display};
use std::time::Duration;

pub use env::check_env;
pub use store::check_store;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Each check's name, and why it failed if it did.
pub type Report = Vec<(&'static str, Result<(), String>)>;

struct Failure(String);

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

type Checked<T = ()> = Result<T, Failure>;

fn same<T: PartialEq + Debug>(what: &str, found: T, wanted: T) -> Checked {
    let differs = || Failure(crate::shorten(&format!("{what}: expected {wanted:?}, found {found:?}"), 600));
    if found == wanted { Ok(()) } else { Err(differs()) }
}

async fn outcome(check: impl Future<Output = Checked>) -> Result<(), String> {
    let ended = tokio::time::timeout(TIME_LIMIT, check).await;
    ended.map_err(|_| format!("it did not end within {TIME_LIMIT:?}"))?.map_err(|Failure(why)| why)
}
