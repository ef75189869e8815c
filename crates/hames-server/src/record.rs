//! The methods that look into a stored session: its pictures and its requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_protocol::RpcError;
use hames_protocol::methods::{BlobParams, RequestParams};

use crate::Server;
use crate::errors::{failed, invalid, store_error};

impl Server {
    pub(crate) async fn blob(
        &self,
        BlobParams { session, blob, .. }: BlobParams,
    ) -> Result<String, RpcError> {
        Ok(BASE64_STANDARD.encode(self.store.blob(&session, blob).await.map_err(store_error)?))
    }

    pub(crate) async fn request(&self, params: RequestParams) -> Result<String, RpcError> {
        let replayed = hames_kernel::replay(&*self.store, &params.session, params.request).await;
        let (model, request) = replayed.map_err(invalid)?;
        self.composer.encode(&model, &request).map_err(failed)
    }
}
