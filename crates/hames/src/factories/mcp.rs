//! Builds mcp.

use crate::{Part, Row, Wiring};

pub fn build(_row: &Row, _wiring: &Wiring) -> Result<Part, String> {
    Ok(Part::Several(Vec::new()))
}
