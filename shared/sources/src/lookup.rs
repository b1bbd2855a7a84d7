//! Stores the answer to a lookup, and falls back on it when the host cannot be reached.

use regatta_shared::base::{digest::Digest, text::Invalid};
use serde::{Serialize, de::DeserializeOwned};

use crate::cache::Cache;

pub struct Lookup<T> {
    pub value: T,
    /// Set if the value is a stored answer that may be out of date. The text is for the user.
    pub notice: Option<String>,
}

impl<T: Serialize + DeserializeOwned> Lookup<T> {
    /// Stores a successful answer under `key`, or else returns the last stored one. An [`Invalid`]
    /// error is always returned, because it means that the host rejected the reference itself.
    pub(crate) fn fresh_or_stored(
        cache: &Cache,
        key: Digest,
        subject: &str,
        answer: anyhow::Result<T>,
    ) -> anyhow::Result<Self> {
        let error = match answer {
            Ok(value) => {
                cache.write_note(key, &value)?;
                return Ok(Self { value, notice: None });
            }
            Err(error) => error,
        };
        match cache.read_note(key) {
            Some(value) if !error.is::<Invalid>() => {
                let notice = format!("using {subject} as it was last seen: {error:#}");
                Ok(Self { value, notice: Some(notice) })
            }
            _ => Err(error),
        }
    }
}
