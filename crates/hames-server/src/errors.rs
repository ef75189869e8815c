//! The kernel's failures, as the protocol's.

use hames_kernel::SessionError;
use hames_kernel::parts::StoreError;
use hames_protocol::{ErrorCode, RpcError};

pub fn store_error(error: StoreError) -> RpcError {
    let code = match error {
        StoreError::NotFound(_) => ErrorCode::NotFound,
        StoreError::Locked(_) => ErrorCode::Busy,
        _ => ErrorCode::Failed,
    };
    RpcError::new(code, error)
}

pub fn session_error(error: SessionError) -> RpcError {
    match error {
        SessionError::Busy => busy(error),
        SessionError::Invalid(message) => invalid(message),
        SessionError::Store(error) => store_error(error),
    }
}

pub fn invalid(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

pub fn failed(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Failed, message)
}

pub fn busy(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Busy, message)
}
