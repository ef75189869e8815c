//! The methods about a session's files.

use std::time::Duration;

use hames_kernel::Opening;
use hames_kernel::parts::{Search, StoreError};
use hames_protocol::RpcError;
use hames_protocol::methods::*;
use nucleo_matcher::pattern::{CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher};

use crate::Server;
use crate::errors::{failed, invalid, session_error, store_error};
use crate::sessions::DEFAULT_LIMIT;

const MAX_FILES: usize = 100_000;
const MAX_QUERY_BYTES: usize = 1_000;
const SEARCH_TIME: Duration = Duration::from_secs(1);

impl Server {
    /// In the session's own folder, if that is still there.
    fn within(&self, opening: &Opening, setup: Setup) -> Setup {
        let own = Some(opening.state().folder.clone()).filter(|folder| folder.is_dir());
        self.complete(Setup { folder: own.unwrap_or(setup.folder), ..setup })
    }

    pub(crate) async fn diff(
        &self,
        DiffParams { session, turn, setup, .. }: DiffParams,
    ) -> Result<String, RpcError> {
        if self.slot(&session).is_ok() {
            let live = self.live(&session).await?;
            let Some(checkpoints) = &live.session.parts().checkpoints else { return Ok(String::new()) };
            return checkpoints
                .diff(&session, turn, live.session.activity().await != Activity::Idle)
                .await
                .map_err(failed);
        }
        let (setup, opening) = match Opening::resume(self.store.clone(), session.clone()).await {
            Err(StoreError::Locked(_)) => (self.complete(setup), None),
            other => {
                other.map(|opening| (self.within(&opening, setup), Some(opening))).map_err(store_error)?
            }
        };
        let diff = match self.composer.keepers(&setup) {
            Ok((checkpoints, _)) => checkpoints.diff(&session, turn, opening.is_none()).await.map_err(failed),
            Err(message) => Err(invalid(message)),
        };
        if let Some(opening) = opening {
            opening.abandon().await;
        }
        diff
    }

    pub(crate) async fn restore(&self, params: RestoreParams) -> Result<Restoration, RpcError> {
        if self.slot(&params.session).is_ok() {
            return self.live(&params.session).await?.session.restore(&params).await.map_err(session_error);
        }
        // As its writer, so that no turn runs meanwhile.
        let opening =
            Opening::resume(self.store.clone(), params.session.clone()).await.map_err(store_error)?;
        match self.composer.keepers(&self.within(&opening, params.setup.clone())) {
            Ok((checkpoints, signer)) => {
                opening.restore(&*checkpoints, signer, &params).await.map_err(session_error)
            }
            Err(message) => {
                opening.abandon().await;
                Err(invalid(message))
            }
        }
    }

    pub(crate) async fn search_files(
        &self,
        FileSearchParams { session, query, limit, .. }: FileSearchParams,
    ) -> Result<Vec<String>, RpcError> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(invalid(format!(
                "the query has more than {MAX_QUERY_BYTES} bytes; give a part of the path"
            )));
        }
        let live = self.live(&session).await?;
        let parts = live.session.parts();
        let root = parts.env.folder().unwrap_or(&parts.folder).to_owned();
        let search =
            Search { root: root.clone(), limit: MAX_FILES, time_limit: SEARCH_TIME, ..Search::default() };
        let found = parts.env.search(search).await.map_err(failed)?;
        let ranked = move || {
            let paths = found.hits.iter().filter_map(|hit| hit.path.strip_prefix(&root).ok()?.to_str());
            let pattern = Pattern::parse(&query, CaseMatching::Smart, Normalization::Smart);
            let mut matches = pattern.match_list(paths, &mut Matcher::new(Config::DEFAULT.match_paths()));
            matches.sort_by_key(|(path, score)| (std::cmp::Reverse(*score), path.len()));
            matches
                .into_iter()
                .take(limit.unwrap_or(DEFAULT_LIMIT) as usize)
                .map(|(path, _)| path.into())
                .collect()
        };
        tokio::task::spawn_blocking(ranked).await.map_err(failed)
    }
}
