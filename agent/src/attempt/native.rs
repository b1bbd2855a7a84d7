//! Measures a round with the engine's own tool. Such tools can exit 0 on failure and cut work short,
//! so their figures count only if they cover exactly the work that was asked for.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use regatta_shared::{
    base::warning::{Code, Warning},
    queue::task::Round,
    results::{
        report::RoundReport,
        sample::{Sample, TokenSource},
    },
    spec::{settings::describe, workload::Workload},
};

use super::spool::Spool;
use crate::{
    builds::Program,
    engines::{Repeat, Tool},
    executor::Workspace,
};

pub(super) async fn measure(
    workspace: &Workspace,
    round: &Round,
    program: &Program,
    tool: Tool,
    spool: &Spool,
) -> anyhow::Result<RoundReport> {
    let workload = &round.workload;
    let name = tool.invocation.name.clone();
    workspace.progress.phase(format!("running {name}"));
    let process =
        workspace.spawn(&program.executor, tool.invocation.capture_stdout(), None).await?;
    let runs = f64::from(workload.requests + workload.warmup);
    let ended =
        process.wait(Duration::from_secs_f64(workload.timeouts.request_seconds * runs)).await;
    let log = process.log();
    let stdout = process.read_stdout()?;
    ended?;

    let read = (tool.read)(&stdout, &log)
        .and_then(|(repeats, facts)| Ok((samples(&repeats, workload)?, facts)));
    let (samples, facts) = read.with_context(|| format!("{name} gave no sound figures"))?;
    spool.add(samples)?;

    let mut ignored = round.engine.settings.clone();
    ignored.retain(|setting, _| !tool.settings.contains(setting));
    let message = format!("{name} has no use for {}", describe(&ignored));
    let warning = Warning::new(
        Code::SettingChanged,
        message,
        "those settings apply only to the engine's server",
    );
    Ok(RoundReport {
        facts,
        input_digest: workload.digest(),
        samples: workload.requests,
        warnings: (!ignored.is_empty()).then_some(warning).into_iter().collect(),
        ..RoundReport::default()
    })
}

fn samples(repeats: &[Repeat], workload: &Workload) -> anyhow::Result<Vec<Sample>> {
    let found = repeats.len();
    let wanted = workload.requests;
    ensure!(
        found == wanted as usize,
        "it reported {found} of {wanted} repeats; see `regatta logs`"
    );
    let asked_in = workload.prompts.tokens().unwrap_or(0);
    let asked_out = workload.output_tokens;
    let sample = |(request, repeat): (u32, &Repeat)| {
        let Repeat { prompt_tokens, output_tokens, .. } = *repeat;
        ensure!(
            prompt_tokens == asked_in && output_tokens == asked_out,
            "it ran {prompt_tokens} tokens in and {output_tokens} out, not {asked_in} and {asked_out}"
        );
        sample_of(request, *repeat)
    };
    (0..).zip(repeats).map(sample).collect()
}

/// A sample with the engine's own times, and none of the client's.
pub(super) fn sample_of(request: u32, repeat: Repeat) -> anyhow::Result<Sample> {
    let Repeat { prompt_tokens, output_tokens, .. } = repeat;
    let nanoseconds = |steps: u32, rate: f64| {
        ensure!(
            steps == 0 || (rate.is_finite() && rate > 0.0),
            "it reported {rate} tokens a second"
        );
        Ok((steps > 0).then(|| (f64::from(steps) * 1e9 / rate).round() as u64))
    };
    Ok(Sample {
        request,
        input_tokens: Some(prompt_tokens),
        cached_tokens: Some(0),
        output_tokens,
        token_source: TokenSource::Server,
        engine_prefill_ns: nanoseconds(prompt_tokens, repeat.prefill_tok_s)?,
        engine_decode_ns: nanoseconds(output_tokens.saturating_sub(1), repeat.decode_tok_s)?,
        ..Sample::default()
    })
}

#[cfg(test)]
mod tests {
    use regatta_shared::{
        fixtures::{self, assert_near},
        results::metrics::{Metric, Source},
        spec::workload::Prompts,
    };

    use super::*;

    #[test]
    fn only_the_work_that_was_asked_for_becomes_a_result() {
        let workload = Workload {
            prompts: Prompts::Native { prompt_tokens: 256, depth: 0 },
            ..fixtures::workload()
        };
        let sound = Repeat {
            prompt_tokens: 256,
            prefill_tok_s: 102.46,
            output_tokens: 11,
            decode_tok_s: 15.49,
        };
        let result =
            fixtures::result(workload.clone(), &[samples(&[sound; 2], &workload).unwrap()]);
        assert_near(result.headline(Metric::Prefill), 102.46, 1e-6);
        assert_near(result.headline(Metric::Decode), 15.49, 1e-6);
        assert_eq!(
            (result.sources[&Metric::Decode], result.headline(Metric::Ttft)),
            (Source::Engine, None)
        );
        assert_eq!(result.warnings, []);

        for (repeats, cause) in [
            (&[sound][..], "1 of 2 repeats"),
            (&[sound, Repeat { output_tokens: 9, ..sound }], "9 out, not 256 and 11"),
            (&[sound, Repeat { prefill_tok_s: 0.0, ..sound }], "0 tokens a second"),
        ] {
            assert!(
                samples(repeats, &workload).unwrap_err().to_string().contains(cause),
                "{cause}"
            );
        }
    }
}
