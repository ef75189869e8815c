//! The audit of a stored session, for clients.

use std::sync::Arc;

use hames_kernel::parts::Store;
use hames_protocol::methods::{AuditReport, Integrity, Setup};
use hames_protocol::{ErrorCode, RpcError, SessionId};
use hames_store::audit::{Audit, each_event};
use hames_store::trail::Trail;

use crate::Runtime;

pub async fn report(
    runtime: &Runtime,
    setup: &Setup,
    store: Arc<dyn Store>,
    session: SessionId,
) -> Result<AuditReport, RpcError> {
    // A session that is not there is no broken one.
    if store.find(session.as_str()).await.is_ok_and(|found| !found.contains(&session)) {
        return Err(RpcError::new(ErrorCode::NotFound, format!("there is no session {session}")));
    }
    let (mut audit, mut trail) = (Audit::new(runtime.identity(setup)?.public_keys()), Trail::default());
    let (folder, handle) = (runtime.host.data_folder.clone(), tokio::runtime::Handle::current());
    // Hashing a long log would hold up every other session.
    let checked = tokio::task::spawn_blocking(move || {
        let each = |event: &_| audit.add(event).and_then(|()| trail.add(event));
        let (integrity, finding) = match handle.block_on(each_event(&folder, &*store, &session, each)) {
            Ok(()) => audit
                .finish()
                .map_or_else(|tail| (Integrity::Unsigned, tail), |all| (Integrity::Verified, all)),
            Err(fault) => (Integrity::Broken, fault),
        };
        AuditReport { integrity, finding, calls: trail.calls }
    });
    checked.await.map_err(|error| RpcError::new(ErrorCode::Failed, error))
}
