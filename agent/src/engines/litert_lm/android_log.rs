//! Reads what `litert_lm_advanced_main` prints.

use anyhow::{Context as _, ensure};
use regatta_shared::spec::reply::without_reasoning;

use crate::engines::adapter::Repeat;

/// How the program names its OpenCL delegate, which runs a model on a phone's GPU.
const GPU_DELEGATE: &str = " node(s) with delegate (LITERT_CL)";

/// The work of each iteration. The medians that follow several iterations are left out.
pub(super) fn iterations(log: &str) -> anyhow::Result<Vec<Repeat>> {
    let iteration = |block| {
        let (prompt_tokens, prefill_tok_s) = first_turn(block, "Prefill")?;
        let (output_tokens, decode_tok_s) = first_turn(block, "Decode")?;
        Some(Repeat { prompt_tokens, prefill_tok_s, output_tokens, decode_tok_s })
    };
    let blocks = log.split("BenchmarkInfo:").skip(1).map(iteration);
    blocks.collect::<Option<_>>().context("an iteration reports no prefill or no decode")
}

/// Fails unless the log proves that the model ran on the back end that was asked for. With the GPU,
/// every graph that the delegate was given must be wholly on it.
pub(super) fn check_backend(backend: &str, log: &str) -> anyhow::Result<()> {
    // The log goes on with the model's reply, which could say anything.
    let start_up = log.split("Captured model output:").next().unwrap_or_default();
    let counts = start_up.lines().filter_map(|line| {
        line.split_once(GPU_DELEGATE)?.0.rsplit_once("Replacing ")?.1.split_once(" out of ")
    });
    let counts: Vec<_> = counts.collect();
    if backend != "gpu" {
        ensure!(counts.is_empty(), "the plan asks for the {backend}, but the model ran on the GPU");
        return Ok(());
    }
    ensure!(
        !counts.is_empty(),
        "the plan asks for the GPU, but the log does not show that the model ran on it; put \
         libLiteRtOpenClAccelerator.so of the same version into the build's folder"
    );
    for (on_gpu, all) in counts {
        ensure!(
            on_gpu == all,
            "only {on_gpu} of a graph's {all} operations ran on the GPU; use a model that was \
             converted for it, or backend = \"cpu\""
        );
    }
    Ok(())
}

/// Returns whether a reply has thinking in it, and the reply without a channel of thinking, which is
/// printed first as `[NAME] TEXT[/NAME]`.
pub(super) fn split_thought(stdout: &str) -> (bool, &str) {
    let channel = stdout.strip_prefix('[').and_then(|rest| {
        let (name, rest) = rest.split_once("] ")?;
        rest.split_once(&format!("[/{name}]\n"))
    });
    let (thought, text) = channel.unwrap_or(("", stdout));
    let text = text.strip_suffix('\n').unwrap_or(text);
    // A template that turns thinking off may leave a pair of tags with nothing between them.
    let inline = text.strip_suffix(without_reasoning(text)).unwrap_or_default();
    let inline = inline.replace("<think>", "").replace("</think>", "");
    (!thought.trim().is_empty() || !inline.trim().is_empty(), text)
}

/// The tokens and the speed of a phase's first turn. A second prefill turn is not the prompt's.
fn first_turn(block: &str, phase: &str) -> Option<(u32, f64)> {
    let (_, turn) = block.split_once(&format!("{phase} Turn 1: Processed "))?;
    let (_, speed) = turn.split_once(&format!("{phase} Speed: "))?;
    Some((turn.split(' ').next()?.parse().ok()?, speed.split_once(" tokens/sec")?.0.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use regatta_shared::fixtures::android_sample;

    use super::*;

    #[test]
    fn a_real_benchmark_gives_its_figures_and_proves_the_gpu() {
        let Some(log) = android_sample("galaxy-s26.litert-lm-benchmark.excerpt.txt") else {
            return;
        };
        let work = Repeat {
            prompt_tokens: 1_024,
            prefill_tok_s: 1_482.53,
            output_tokens: 256,
            decode_tok_s: 74.57,
        };
        assert_eq!(iterations(&log).unwrap(), [work]);
        check_backend("gpu", &log).unwrap();

        for (backend, log, cause) in [
            ("cpu", log.clone(), "ran on the GPU"),
            ("gpu", log.replace("LITERT_CL", "TfLiteXNNPackDelegate"), "does not show"),
            ("gpu", format!("Captured model output: {log}"), "does not show"),
            ("gpu", log.replace("830 out", "12 out"), "only 12 of a graph's 830"),
        ] {
            let error = check_backend(backend, &log).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        // A log that is cut anywhere gives the right figures or none.
        for end in 0..log.len() {
            let found = iterations(&log[..end]).unwrap_or_default();
            assert!(found.is_empty() || found == [work], "{end}");
        }
    }

    #[test]
    fn real_iterations_leave_out_the_second_prefill_turn_and_the_medians() {
        let Some(log) = android_sample("galaxy-s26.litert-lm-iterations.excerpt.txt") else {
            return;
        };
        let figures = |work: &Repeat| (work.prompt_tokens, work.prefill_tok_s, work.decode_tok_s);
        let found: Vec<_> = iterations(&log).unwrap().iter().map(figures).collect();
        assert_eq!(found, [(1_355, 1_257.17, 70.23), (1_355, 1_188.83, 73.5)]);
    }

    #[test]
    fn thinking_is_noticed_and_its_channel_is_not_a_part_of_the_reply() {
        assert_eq!(split_thought("[thought] #### 1[/thought]\n#### 2\n"), (true, "#### 2"));
        assert_eq!(split_thought("[1] is it\n"), (false, "[1] is it"));
        assert!(split_thought("<think>hm</think>2\n").0);
        assert!(!split_thought("<think>\n</think>2\n").0);
    }
}
