//! The distribution that a prompt's or a reply's length is drawn from.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{
    base::{limits::within, text::Invalid},
    spec::random::Random,
};

/// Lengths from `min` to `max` tokens. They are normal if `mean` and `stddev` are given, and
/// otherwise uniform. A normal draw beyond a bound takes that bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lengths {
    pub min: u32,
    pub max: u32,
    pub mean: Option<f64>,
    pub stddev: Option<f64>,
}

impl Lengths {
    pub fn uniform(min: u32, max: u32) -> Self {
        Self { min, max, mean: None, stddev: None }
    }

    /// The length, if there is only one.
    pub fn exact(self) -> Option<u32> {
        (self.min == self.max).then_some(self.min)
    }

    /// The `index`th length of the sequence for `purpose`.
    pub(super) fn draw(self, purpose: &str, seed: u32, index: u32) -> u32 {
        let mut random = Random::new(purpose, seed, index.into());
        let length = match self.mean.zip(self.stddev) {
            Some((mean, stddev)) => (mean + stddev * random.normal()).round() as u32,
            None => {
                self.min + random.below(u64::from(self.max.saturating_sub(self.min)) + 1) as u32
            }
        };
        length.max(self.min).min(self.max)
    }

    pub(crate) fn check(self, key: &str, allowed: &RangeInclusive<u32>) -> Result<(), Invalid> {
        within(&format!("the `min` of `{key}`"), self.min, allowed)?;
        within(&format!("the `max` of `{key}`"), self.max, &(self.min..=*allowed.end()))?;
        match (self.mean, self.stddev) {
            (None, None) => Ok(()),
            (Some(mean), Some(stddev)) => {
                within(
                    &format!("the `mean` of `{key}`"),
                    mean,
                    &(self.min.into()..=self.max.into()),
                )?;
                let widest = f64::from(*allowed.end());
                within(&format!("the `stddev` of `{key}`"), stddev, &(0.0..=widest)).map(drop)
            }
            _ => Err(Invalid(format!("`{key}` needs both `mean` and `stddev`"))),
        }
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.exact(), self.mean.zip(self.stddev)) {
            (Some(tokens), _) => write!(f, "{tokens}"),
            (None, Some((mean, stddev))) => write!(f, "{mean} ± {stddev}"),
            (None, None) => write!(f, "{} to {}", self.min, self.max),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::{assert_near, seeded};

    #[test]
    fn uniform_lengths_include_both_ends() {
        let drawn = (0..200).map(|index| Lengths::uniform(4, 7).draw("a", 0, index));
        assert_eq!(drawn.collect::<BTreeSet<_>>(), [4, 5, 6, 7].into());
    }

    #[test]
    fn normal_lengths_have_their_mean_and_deviation() {
        let lengths = Lengths { min: 1, max: 256, mean: Some(128.0), stddev: Some(32.0) };
        let drawn = || (0..10_000).map(|index| f64::from(lengths.draw("a", 0, index)));
        let variance = drawn().map(|length| (length - 128.0).powi(2)).sum::<f64>() / 10_000.0;
        assert_near(Some(drawn().sum::<f64>() / 10_000.0), 128.0, 1.0);
        assert_near(Some(variance.sqrt()), 32.0, 1.0);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_draw_stays_within_its_bounds(
            min in 1..99u32, width in 0..99u32, stddev in proptest::option::of(0.0..500.0), seed: u32,
        ) {
            let lengths = Lengths { min, max: min + width, mean: stddev.map(|_| min.into()), stddev };
            prop_assert!((min..=min + width).contains(&lengths.draw("a", seed, 0)));
        }
    }
}
