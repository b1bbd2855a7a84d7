//! Checks that no file makes the importers panic, or gives a result that could not be stored.

#![no_main]

use regatta_shared::{
    base::limits,
    exchange::import::{Batch, Input, Names},
    results::result::JobResult,
};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(Input::Results(bytes)) = Input::read(std::io::Cursor::new(file.to_vec())) else {
        return;
    };
    let mut batch = Batch::default();
    if batch.add(&bytes, "file", &Names::default()).is_err() {
        assert!(batch.results.is_empty() && batch.skipped.is_empty());
        return;
    }
    assert!((1..=limits::IMPORTED_RESULTS).contains(&batch.results.len()));
    for result in &batch.results {
        let stored = serde_json::to_string(result).unwrap();
        let reread: JobResult = serde_json::from_str(&stored).unwrap();
        let values = reread.by_round.iter().flat_map(|round| round.values.values());
        assert!(values.copied().all(|value| value.is_finite() && value > 0.0));
    }
});
