//! A tenant's limit on concurrency. A session without a seat waits in its workflow, and holds no worker.

use hames_protocol::SessionId;

use super::custody::Custody;
use crate::fleet::{Address, Result, failed, query};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Seat {
    None = 0,
    /// To be opened, looked at or stopped.
    Visiting = 1,
    Working = 2,
}

impl Custody {
    fn limit(&self) -> Result<i64> {
        Ok(self.worker.fleet.tenant(&self.address.tenant)?.concurrency.get().into())
    }

    /// If there is none, the session is queued for it.
    pub async fn take_seat(&self, seat: Seat) -> Result<bool> {
        let sql = "SELECT fleet.take_seat($1, $2, $3, $4)";
        let rows = query!(self.worker.fleet, sql, self.address.tenant, self.key, seat as i16, self.limit()?)?;
        Ok(rows.iter().any(|row| row.get(0)))
    }

    /// Moves to a lower seat, and wakes those who have waited longest. Says whether others wait.
    pub async fn make_room(&self, seat: Seat) -> Result<bool> {
        let (fleet, tenant) = (&self.worker.fleet, &self.address.tenant);
        let sql = "UPDATE fleet.sessions SET seat = least(seat, $3) WHERE key = $1 AND fleet.holds($1, $2)
            RETURNING EXISTS (SELECT FROM fleet.sessions WHERE tenant = $4 AND wants IS NOT NULL AND key <> $1)";
        if !query!(fleet, sql, self.key, self.fence(), seat as i16, tenant)?.iter().any(|row| row.get(0)) {
            return Ok(false);
        }
        let sql = "UPDATE fleet.sessions SET called = now() WHERE key IN (
                SELECT next.key FROM unnest('{1,2}'::smallint[]) kind, LATERAL (
                    SELECT key FROM fleet.sessions WHERE tenant = $1 AND wants = kind
                    AND (called IS NULL OR called < now() - interval '1 minute') ORDER BY queued LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
                ) next WHERE fleet.has_room($1, 0, kind, $2)
            ) RETURNING id, key";
        for row in query!(fleet, sql, tenant, self.limit()?)? {
            let session = SessionId::try_from(row.get::<_, String>(0)).map_err(failed)?;
            let (fleet, address) = (fleet.clone(), Address { tenant: tenant.clone(), session });
            fleet.database.publish(&crate::mailbox::topic(row.get(1)), "");
            // If this is lost, the session's own timer has it look again.
            self.worker.visits.spawn(async move { fleet.signal(&address, "", 0).await });
        }
        Ok(true)
    }
}
