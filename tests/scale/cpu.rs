//! Measures the user and system time of a process and its children.

use regatta_host::Census;

pub(crate) struct CpuClock {
    census: Census,
    process: u32,
}

impl CpuClock {
    pub(crate) fn start(process: u32) -> Self {
        let mut census = Census::default();
        census.count(&[process], &[]);
        Self { census, process }
    }

    pub(crate) fn seconds(mut self) -> f64 {
        self.census.scan_next();
        self.census.count(&[self.process], &[]).engine_seconds
    }
}
