//! The signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::cli::{Failure, exit};

pub struct Signals([(SignalKind, Signal); 3]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let listen = |kind| signal(kind).map(|signal| (kind, signal));
        Ok(Self([
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> Failure {
        let arrived = std::future::poll_fn(|context| {
            let kind = self
                .0
                .iter_mut()
                .find_map(|(kind, signal)| signal.poll_recv(context).is_ready().then_some(*kind));
            kind.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        });
        let number = arrived.await.as_raw_value();
        Failure {
            code: exit::SIGNAL + number as u8,
            message: format!("stopped by signal {number}; --continue goes on from here"),
        }
    }
}
