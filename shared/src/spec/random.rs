//! Seeded random numbers that are the same on every platform and in every release.
//!
//! The distributions are written out here, because libraries may change their methods. Logarithms
//! come from `libm`, because the last bit of the system's differs between platforms.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};

use crate::base::digest::Digest;

pub(super) struct Random(ChaCha8Rng);

impl Random {
    /// Each `purpose` and `index` has a sequence of its own, so no draw depends on how many came
    /// before it.
    pub(super) fn new(purpose: &str, seed: u32, index: u64) -> Self {
        Self(ChaCha8Rng::from_seed(Digest::of(format!("{purpose} {seed} {index}")).0))
    }

    pub(super) fn from_number(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// A whole number from 0 to `count - 1`.
    pub(super) fn below(&mut self, count: u64) -> u64 {
        self.0.next_u64() % count
    }

    /// An exponential number with mean 1.
    pub(super) fn exponential(&mut self) -> f64 {
        -libm::log(self.fraction())
    }

    /// A standard normal number, by the Box-Muller transform.
    pub(super) fn normal(&mut self) -> f64 {
        let radius = (2.0 * self.exponential()).sqrt();
        radius * libm::cos(std::f64::consts::TAU * self.fraction())
    }

    /// A gamma number with mean `shape`, by the method of Marsaglia and Tsang (2000).
    pub(super) fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * libm::pow(self.fraction(), 1.0 / shape);
        }
        let base = shape - 1.0 / 3.0;
        loop {
            let normal = self.normal();
            let root = 1.0 + normal / (9.0 * base).sqrt();
            let cube = root * root * root;
            let bound = normal * normal / 2.0 + base * (1.0 - cube + libm::log(cube));
            if cube > 0.0 && libm::log(self.fraction()) < bound {
                return base * cube;
            }
        }
    }

    /// A uniform number that is above 0 and at most 1.
    fn fraction(&mut self) -> f64 {
        1.0 - (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}
