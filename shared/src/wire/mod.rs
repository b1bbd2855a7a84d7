//! Converts between domain types and the messages of `regatta.v1`.
//!
//! Every incoming message is checked here: numbers must be finite, and NUL characters are replaced
//! because PostgreSQL refuses them.

#[macro_use]
mod records;

mod compare;
pub mod downgrade;
mod fleet;
mod overview;
mod queue;
mod results;
pub mod rpcs;
mod schedule;
mod spec;
mod study;

use std::collections::BTreeMap;

use prost::Message as _;
use regatta_proto::v1;

pub use self::overview::shipped_plans;
use crate::{
    base::{keyword::Keyword, text::Invalid},
    results::sample::Sample,
};

/// A quarter of gRPC's default 4 MiB message limit. The largest sample fits in one batch.
pub(crate) const BATCH_BYTES: usize = 1 << 20;

/// A domain type that is sent as the protobuf type `W`.
pub trait Wire<W>: Sized {
    fn into_wire(self) -> W;
    fn from_wire(wire: W) -> Result<Self, Invalid>;
}

/// Splits samples into batches that each fit in one message, and keeps their order.
pub fn batches(samples: Vec<Sample>) -> Vec<Vec<v1::Sample>> {
    let mut batches: Vec<Vec<_>> = Vec::new();
    let mut free_bytes = 0;
    for sample in samples {
        let sample: v1::Sample = sample.into_wire();
        let size = sample.encoded_len();
        match batches.last_mut() {
            Some(batch) if size <= free_bytes => batch.push(sample),
            _ => {
                batches.push(vec![sample]);
                free_bytes = BATCH_BYTES;
            }
        }
        free_bytes = free_bytes.saturating_sub(size);
    }
    batches
}

macro_rules! as_itself {
    ($($name:ty),+) => {$(
        impl Wire<$name> for $name {
            fn into_wire(self) -> Self {
                self
            }
            fn from_wire(wire: Self) -> Result<Self, Invalid> {
                Ok(wire)
            }
        }
    )+};
}

/// Sends a type as its `Display` text, and reads it with `FromStr`.
macro_rules! as_text {
    ($name:ty) => {
        impl Wire<String> for $name {
            fn into_wire(self) -> String {
                self.to_string()
            }
            fn from_wire(wire: String) -> Result<Self, Invalid> {
                wire.parse()
            }
        }
    };
}

as_itself!(bool, u32, u64, i64);
as_text!(crate::base::digest::Digest);
as_text!(crate::compare::prices::Target);
as_text!(crate::results::filter::Filter);
as_text!(crate::fleet::selector::Selector);

impl<K: Keyword> Wire<String> for K {
    fn into_wire(self) -> String {
        self.to_string()
    }

    fn from_wire(wire: String) -> Result<Self, Invalid> {
        K::read(&wire)
    }
}

impl Wire<f64> for f64 {
    fn into_wire(self) -> f64 {
        self
    }

    fn from_wire(wire: f64) -> Result<Self, Invalid> {
        if wire.is_finite() { Ok(wire) } else { Err(Invalid::new("a number is not finite")) }
    }
}

impl Wire<String> for String {
    fn into_wire(self) -> String {
        self
    }

    fn from_wire(wire: String) -> Result<Self, Invalid> {
        Ok(if wire.contains('\0') { wire.replace('\0', "\u{fffd}") } else { wire })
    }
}

impl<T: Wire<W>, W> Wire<Option<W>> for Option<T> {
    fn into_wire(self) -> Option<W> {
        self.map(T::into_wire)
    }

    fn from_wire(wire: Option<W>) -> Result<Self, Invalid> {
        wire.map(T::from_wire).transpose()
    }
}

impl<T: Wire<W>, W> Wire<Vec<W>> for Vec<T> {
    fn into_wire(self) -> Vec<W> {
        self.into_iter().map(T::into_wire).collect()
    }

    fn from_wire(wire: Vec<W>) -> Result<Self, Invalid> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

impl<K: Wire<String> + Ord, T: Wire<W>, W> Wire<BTreeMap<String, W>> for BTreeMap<K, T> {
    fn into_wire(self) -> BTreeMap<String, W> {
        self.into_iter().map(|(key, value)| (key.into_wire(), value.into_wire())).collect()
    }

    fn from_wire(wire: BTreeMap<String, W>) -> Result<Self, Invalid> {
        wire.into_iter()
            .map(|(key, value)| Ok((K::from_wire(key)?, T::from_wire(value)?)))
            .collect()
    }
}

/// Adds the field's name to an error.
fn in_field<T>(field: &str, value: Result<T, Invalid>) -> Result<T, Invalid> {
    value.map_err(|invalid| Invalid(format!("{field}: {invalid}")))
}

/// Unwraps a `oneof`. The field is empty if a later release sent an alternative that this release
/// does not know.
fn chosen<T>(choice: Option<T>) -> Result<T, Invalid> {
    choice.ok_or_else(|| Invalid::new("none of the alternatives that this version knows is set"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, results::result::JobResult, spec::run::RunSpec};

    #[test]
    fn batches_are_cut_by_size_not_by_count() {
        let long = Sample { chunk_gaps_us: vec![1_000_000; 130_000], ..Sample::default() };
        let sizes: Vec<_> = batches(vec![long; 5]).iter().map(Vec::len).collect();
        assert_eq!(sizes, [2, 2, 1]);
    }

    #[test]
    fn specs_and_results_survive_the_wire() {
        let spec: v1::RunSpec = fixtures::spec().into_wire();
        assert_eq!(RunSpec::from_wire(spec), Ok(fixtures::spec()));
        let round = |last| vec![fixtures::sample(0.0, 0.1, last, 5)];
        let result = fixtures::result(fixtures::workload(), &[round(1.0), round(1.1)]);
        let wire: v1::JobResult = result.clone().into_wire();
        assert_eq!(JobResult::from_wire(wire), Ok(result));
    }

    #[test]
    fn what_arrives_is_cleaned_or_refused() {
        let sample = Sample { error_message: Some("a\0b".into()), ..Sample::default() };
        let wire: v1::Sample = sample.into_wire();
        assert_eq!(Sample::from_wire(wire).unwrap().error_message.unwrap(), "a\u{fffd}b");

        let mut spec: v1::RunSpec = fixtures::spec().into_wire();
        spec.workloads[0].max_seconds = Some(f64::NAN);
        let error = RunSpec::from_wire(spec).unwrap_err();
        assert_eq!(error.0, "workloads: max_seconds: a number is not finite");
    }
}
