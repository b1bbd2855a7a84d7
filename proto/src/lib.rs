//! Regatta's gRPC API: the messages, clients and servers generated from `regatta/v1/*.proto`.

mod codec;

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

/// A client that sends this header, with the value `open`, accepts words that are newer than
/// release 0.1, such as new metrics and warning codes. Other clients are never sent them.
pub const OPEN_WORDS_HEADER: &str = "regatta-words";

/// Adds `authorization: Bearer TOKEN` to each request. The default adds nothing.
#[derive(Clone, Debug, Default)]
pub struct Bearer {
    authorization: Option<AsciiMetadataValue>,
    open_words: bool,
}

impl Bearer {
    /// Fails if the token cannot be sent as a header.
    pub fn new(token: &str) -> Result<Self, InvalidMetadataValue> {
        let mut value: AsciiMetadataValue = format!("Bearer {token}").parse()?;
        value.set_sensitive(true);
        Ok(Self { authorization: Some(value), open_words: false })
    }

    /// Also adds [`OPEN_WORDS_HEADER`] to each request.
    pub fn with_open_words(self) -> Self {
        Self { open_words: true, ..self }
    }
}

impl tonic::service::Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(value) = &self.authorization {
            request.metadata_mut().insert("authorization", value.clone());
        }
        if self.open_words {
            request
                .metadata_mut()
                .insert(OPEN_WORDS_HEADER, AsciiMetadataValue::from_static("open"));
        }
        Ok(request)
    }
}
