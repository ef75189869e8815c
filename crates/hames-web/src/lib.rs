//! The web interface's side of the binary: its page, the pairing of a browser, and TLS for one on another device.
//!
//! The page is an ordinary client of the protocol. Its source is in `web/`, from which `dist` is built.

mod page;
mod pairing;
mod qr;
pub mod tls;

pub use page::routes;
pub use pairing::Pairing;
pub use qr::picture;
