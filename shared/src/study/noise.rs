//! Seeded noise for the simulations of studies.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};
use statrs::distribution::{ContinuousCDF as _, Normal};

pub(super) struct Noise(ChaCha8Rng);

impl Noise {
    pub(super) fn new() -> Self {
        Self(ChaCha8Rng::seed_from_u64(1851))
    }

    /// A number between 0 and 1, both left out.
    pub(super) fn uniform(&mut self) -> f64 {
        (f64::from(self.0.next_u32()) + 0.5) / 2_f64.powi(32)
    }

    /// A factor whose logarithm is normal, with this standard deviation.
    pub(super) fn factor(&mut self, deviation: f64) -> f64 {
        (deviation * Normal::standard().inverse_cdf(self.uniform())).exp()
    }
}
