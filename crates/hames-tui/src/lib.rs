//! The terminal interface of hames.
