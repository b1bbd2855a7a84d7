//! Regatta's gRPC API: the messages, clients and servers generated from `regatta/v1/*.proto`.

use tonic::metadata::{AsciiMetadataValue, errors::InvalidMetadataValue};

/// Version 1 of the API. Later releases only add to it.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod v1 {
    tonic::include_proto!("regatta.v1");
}

/// The encoded `FileDescriptorSet` of [`v1`], comments included, as served by reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A channel to a coordinator that presents a token on every call.
pub type Connection =
    tonic::service::interceptor::InterceptedService<tonic::transport::Channel, Bearer>;

/// Adds `authorization: Bearer TOKEN` to each request. The default adds nothing.
#[derive(Clone, Debug, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    /// Fails if the token cannot be sent as a header.
    pub fn new(token: &str) -> Result<Self, InvalidMetadataValue> {
        let mut value: AsciiMetadataValue = format!("Bearer {token}").parse()?;
        value.set_sensitive(true);
        Ok(Self(Some(value)))
    }
}

impl tonic::service::Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}
