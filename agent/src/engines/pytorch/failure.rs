//! Finds why a server did not start. Its log ends with errors that only pass the failure on from
//! one process to the next, so the first exception is the cause.

/// The engines' messages name their own flags, so each gets the fix in a plan's words.
const FIXES: [(&[&str], &str); 7] = [
    (
        &["To serve at least one request", "No available memory for the cache blocks"],
        "lower `context`, or give the KV cache more with `memory_fraction` or `kv_cache_mib`",
    ),
    (
        &["Loaded weights leave no GPU memory", "Not enough memory"],
        "raise `memory_fraction`, or split the model with `tensor_parallel`",
    ),
    (
        &["is less than desired GPU memory utilization", "The memory capacity is unbalanced"],
        "stop the other programs that use the GPU, or lower `memory_fraction`",
    ),
    (&["Available memory on node"], "size the KV cache with `kv_cache_mib`"),
    (
        &["out of memory"],
        "lower `memory_fraction` or `batch`, or split the model with `tensor_parallel`",
    ),
    (
        &["greater than the derived"],
        "lower `context`, of which each of the `parallel` requests gets an equal share",
    ),
    (
        &["Failed to infer device type", "No accelerator", "driver on your system is too old"],
        "this build does not suit the machine's GPU or its driver; use another build or an `image`",
    ),
];

pub(super) fn parse_error(line: &str) -> Option<&str> {
    let message = without_prefix(line);
    // Pydantic puts the cause of a `ValidationError` on a later line.
    if message.contains(" [type=") && message.starts_with("  ") {
        let cause = message.split(" [type=").next()?.trim_start();
        return Some(cause.trim_start_matches("Value error, "));
    }
    let name = message.split(':').next()?;
    let is_exception = !name.contains(' ')
        && (name.ends_with("Error") || name.ends_with("Exception"))
        && !name.ends_with("ValidationError");
    let is_usage_error = ["vllm", "sglang"].iter().any(|program| name.starts_with(program))
        && message.contains(": error: ");
    (is_exception || is_usage_error || message.starts_with("docker: ")).then_some(message)
}

/// Removes the process's name and the header of an error. A warning keeps its header, so that the
/// exceptions which a server survives are not taken for the cause.
fn without_prefix(line: &str) -> &str {
    fn after<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
        Some(text.strip_prefix(start)?.split_once(end)?.1)
    }
    let line = after(line, "(", ") ").unwrap_or(line);
    after(line, "ERROR ", "] ").or_else(|| after(line, "[rank", "]: ")).unwrap_or(line)
}

pub(super) fn with_fix(error: String) -> String {
    match FIXES.iter().find(|(phrases, _)| phrases.iter().any(|phrase| error.contains(phrase))) {
        Some((_, fix)) => format!("{}; {fix}", error.trim_end_matches('.')),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::failure_cause;

    #[test]
    fn a_healthy_log_has_no_error() {
        let start = include_str!("../../../../tests/captures/vllm/startup-log.txt");
        let stop = include_str!("../../../../tests/captures/vllm/shutdown-log.txt");
        assert_eq!(start.lines().chain(stop.lines()).find_map(parse_error), None);
    }

    #[test]
    fn real_failures_get_their_cause_and_a_fix() {
        let failures = include_str!("../../../../tests/captures/vllm/startup-failures.txt");
        let logs = failures.split("$ vllm").skip(1);
        let errors = Vec::from_iter(logs.map(|log| with_fix(failure_cause(log, parse_error))));
        let [too_long, no_room] = &errors[..] else { panic!("{errors:?}") };
        assert!(too_long.starts_with("User-specified max_model_len (99999)"), "{too_long}");
        assert!(too_long.contains("; lower `context`"), "{too_long}");
        assert!(no_room.starts_with("ValueError: To serve at least one request"), "{no_room}");
        assert!(no_room.ends_with("`kv_cache_mib`"), "{no_room}");
    }

    #[test]
    fn the_cause_is_the_first_exception_that_was_not_survived() {
        for (log, cause) in [
            (
                "(Worker pid=1) WARNING 12-25 20:36:41 [a.py:7] ImportError: no kernels\n\
                 (Worker pid=1) ERROR 12-25 20:36:41 [a.py:9]     raise ValueError(\n\
                 (Worker pid=1) ERROR 12-25 20:36:41 [a.py:9] torch.OutOfMemoryError: CUDA\n\
                 (APIServer pid=2) RuntimeError: Engine core initialization failed.",
                "torch.OutOfMemoryError: CUDA",
            ),
            (
                "[2026-01-01 TP0] Scheduler hit an exception: Traceback (most recent call last):\n\
                 AssertionError\n[2026-01-01] Received sigquit from a child process.",
                "AssertionError",
            ),
            ("[rank1]: RuntimeError: NCCL error\nkilled", "RuntimeError: NCCL error"),
            ("usage: a\nsglang serve: error: no --b\nend", "sglang serve: error: no --b"),
        ] {
            assert_eq!(failure_cause(log, parse_error), cause);
        }
    }
}
