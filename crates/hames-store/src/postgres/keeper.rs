//! The one connection that a process keeps: it holds the lease, and carries the bus.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_fn;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::bus::Bus;
use super::database::{ANSWER_TIME, Database, Fault};

const RECONNECT: Duration = Duration::from_millis(250);
/// The lock may be taken for a moment by one who asks whether it is free, so each renewal tries it.
const RENEW: &str = "INSERT INTO hames.processes SELECT $1, clock_timestamp(), make_interval(secs => $2)
    FROM pg_try_advisory_lock($1) ON CONFLICT (id) DO UPDATE SET seen = excluded.seen";
const BEGIN: &str = "LISTEN hames; SET synchronous_commit = off;
    DELETE FROM hames.processes WHERE seen + lease < now() - interval '1 hour' AND NOT hames.lives(id)";

/// When it is dropped, all that the process holds is free.
pub struct Keeper(JoinHandle<()>);

struct Link {
    config: Config,
    tls: MakeRustlsConnect,
    bus: Arc<Bus>,
    process: i64,
    lease: Duration,
}

impl Keeper {
    pub async fn start(database: &Database) -> Result<Self, Fault> {
        let link = Link {
            config: database.config.clone(),
            tls: database.tls.clone(),
            bus: database.bus.clone(),
            process: database.process(),
            lease: database.options.lease,
        };
        let (report, first) = oneshot::channel();
        let keeper = Self(tokio::spawn(async move {
            let mut report = Some(report);
            loop {
                let Err(fault) = link.hold(&mut report).await;
                if let Some(report) = report.take() {
                    return drop(report.send(Err(fault)));
                }
                sleep(RECONNECT).await;
            }
        }));
        first.await.map_err(|error| Fault::Lasting(error.to_string()))?.map(|()| keeper)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Fault> {
    Ok(timeout(ANSWER_TIME, work).await.map_err(|_| Fault::Passing("it did not answer".into()))??)
}

type Report = Option<oneshot::Sender<Result<(), Fault>>>;
type Never = std::convert::Infallible;

impl Link {
    async fn hold(&self, report: &mut Report) -> Result<Never, Fault> {
        let (client, mut connection) = in_time(self.config.connect(self.tls.clone())).await?;
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    self.bus.receive(notification.payload());
                }
            }
            Err(Fault::Passing("the connection was closed".into()))
        };
        tokio::select! {
            lost = receive => lost,
            lost = self.send(&client, report) => lost,
        }
    }

    async fn send(&self, client: &Client, report: &mut Report) -> Result<Never, Fault> {
        in_time(client.batch_execute(BEGIN)).await?;
        let renew = in_time(client.prepare(RENEW)).await?;
        let notify =
            in_time(client.prepare("SELECT pg_notify('hames', packet) FROM unnest($1::text[]) packet"))
                .await?;
        self.bus.connected();
        let mut due = interval(self.lease / 4);
        due.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = due.tick() => {
                    in_time(client.execute(&renew, &[&self.process, &self.lease.as_secs_f64()])).await?;
                    let _started = report.take().map(|report| report.send(Ok(())));
                    self.bus.upkeep();
                }
                packets = self.bus.packets() => {
                    in_time(client.execute(&notify, &[&packets])).await?;
                }
            }
        }
    }
}
