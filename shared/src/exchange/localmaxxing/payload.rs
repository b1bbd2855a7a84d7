//! Turns a result into the JSON that LocalMaxxing accepts.

use serde_json::{Map, Value, json};

use super::machine::{GIB, machine};
use crate::{
    base::{
        text::{self, Invalid},
        url::{is_loopback, parse_url},
    },
    results::{
        metrics::{Metric, Source},
        result::JobResult,
    },
    spec::{
        settings::Setting,
        workload::{Kind, KindInfo},
    },
};

/// Facts that the user supplies, because a result may lack them.
#[derive(Default)]
pub struct Facts {
    pub hf_id: Option<String>,
    pub quantization: Option<String>,
    pub notes: Option<String>,
    /// Another spelling of the name of the GPU or chip.
    pub gpu_name: Option<String>,
    pub engine_name: Option<String>,
}

/// Builds the payload for `result`. A submission cannot be withdrawn, so any doubtful result is
/// refused.
pub(super) fn payload(result: &JobResult, facts: &Facts) -> Result<Value, Invalid> {
    let refuse =
        |reason: &str| Invalid(format!("job {} cannot go to LocalMaxxing: {reason}", result.job));
    let (Some(workload), Some(hardware), Some(engine)) =
        (&result.workload_spec, &result.hardware, &result.engine_facts)
    else {
        return Err(refuse("Regatta did not measure it"));
    };
    if let Some(reason) = refusal_reason(result) {
        return Err(refuse(&reason));
    }
    let on_gpu = engine.is_on_gpu().or((hardware.gpus().count() == 0).then_some(false));
    let on_gpu = on_gpu.ok_or_else(|| refuse("its engine did not say whether it ran on a GPU"))?;
    let hub = result
        .model_origin
        .as_deref()
        .and_then(|origin| text::pattern!("^hf://([^/]+/[^/@]+)@([0-9a-f]+)").captures(origin));
    let hf_id = facts.hf_id.clone().or(hub.as_ref().map(|captures| captures[1].to_owned()));
    let quantization = facts.quantization.as_ref().or(result.quantization.as_ref());
    let own_engine =
        engine.server.as_deref().unwrap_or(&result.engine).replace("llama-cpp", "llama.cpp");
    let name = facts.engine_name.as_ref().unwrap_or(&own_engine);
    let machine = machine(hardware, &result.device, on_gpu, facts.gpu_name.as_deref())
        .map_err(|reason| refuse(&reason))?;
    // Readers of the site can see what a flag changed.
    let own_names = [
        machine.own_name.as_ref().filter(|_| facts.gpu_name.is_some()),
        Some(&own_engine).filter(|own| *own != name),
    ];
    let own_names: String =
        own_names.into_iter().flatten().map(|own| format!(" Detected as {own}.")).collect();
    let dataset = workload.dataset.as_ref();
    let reply = result.replies.first();
    let per_request = |tokens: Option<u64>| {
        Some((tokens? as f64 / result.requests.completed? as f64).round() as u64)
    };
    let setting = |setting: Setting| setting.number_in(&engine.settings);
    let warnings: Vec<_> =
        result.warnings.iter().map(|warning| format!(" Warning: {}.", warning.message)).collect();
    let notes = format!(
        "{} Measured by Regatta: medians over {}; decode is (n-1) tokens over first to last.{own_names}{}",
        facts.notes.as_deref().unwrap_or_default(),
        text::counted(result.rounds, "round"),
        warnings.concat()
    );
    let flags = engine.command.as_ref().map(|command| {
        json!({
            "commandSnippet": command,
            "gpuLayers": setting(Setting::GpuLayers),
            "tensorParallel": setting(Setting::TensorParallel),
            "pipelineParallel": setting(Setting::PipelineParallel),
            "flashAttn": Setting::FlashAttention.flag_in(&engine.settings),
            "concurrency": 1,
            "temperature": workload.sampling.temperature,
            "topP": workload.sampling.top_p,
        })
    });
    let is_vram = result.sources.get(&Metric::PeakMemory) == Some(&Source::DeviceMemory);
    let hf_id =
        hf_id.ok_or_else(|| refuse("its model is not from the Hub; give --hf-id OWNER/REPO"))?;
    let revision = match hub {
        Some(captures) if facts.hf_id.is_none() => Some(captures[2].to_owned()),
        _ => None,
    };
    if name == "openai" {
        return Err(refuse("its server is of an unknown kind; give --engine-name"));
    }
    let commit =
        engine.commit.as_ref().filter(|commit| text::pattern!("^[0-9a-f]{7,64}$").is_match(commit));
    let quantization =
        quantization.ok_or_else(|| refuse("its quantization is unknown; give --quantization"))?;
    let decode = result.headline(Metric::Decode).ok_or_else(|| refuse("it has no decode speed"))?;
    let vram_bytes = if is_vram { result.headline(Metric::PeakMemory) } else { None };
    // Samples are sent only for the site's own prompt. A user's prompt and reply may be private.
    let prompt_sample = dataset.and_then(|dataset| dataset.prompt.as_ref());
    let output_sample = prompt_sample.and(reply).map(|reply| &reply.text);
    Ok(without_nulls(json!({
        "hfId": hf_id,
        "modelRevision": revision,
        "engineName": name,
        "engineVersion": result.version(),
        "engineCommit": commit,
        "quantization": quantization,
        "hardware": machine.json,
        "tokSOut": decode,
        "ttftMs": result.headline(Metric::Ttft),
        "tokSPrefill": result.headline(Metric::Prefill),
        "peakVramGb": vram_bytes.map(|bytes| bytes / GIB),
        "promptTokens": per_request(result.tokens.input),
        "outputTokens": per_request(result.tokens.output),
        "prefillTokens": per_request(result.tokens.cached),
        "contextLength": setting(Setting::Context),
        "batchSize": 1,
        "promptSha256": dataset.and_then(|dataset| dataset.prompt_sha256.as_ref()),
        "promptSample": prompt_sample,
        "outputSample": output_sample,
        "engineTimingsRaw": reply.and_then(|reply| counters(reply.counters.as_ref()?)),
        "engineFlags": flags,
        "notes": text::shorten(notes.trim(), 2_000),
    })))
}

fn refusal_reason(result: &JobResult) -> Option<String> {
    let is_remote = |url: &str| parse_url(url).is_ok_and(|url| !is_loopback(&url));
    let reason = match result.disturbance() {
        _ if !result.is_comparable() => "it is void, or did not succeed",
        _ if !result.workload_info().is_some_and(KindInfo::is_load_test) => "no client timed it",
        _ if !matches!(result.kind()?, Kind::Serving | Kind::Fixed) => {
            "the site ranks replies to single prompts, from a `serving` or `fixed` workload"
        }
        _ if result.workload_spec.as_ref()?.has_images() => "its prompts had images",
        _ if result.streams() != Some(1) => {
            "the site ranks the speed of one stream, and it had more"
        }
        _ if result.workload_spec.as_ref()?.cache.is_on() => "its prompts were cached",
        // The workload's faults come first, because measuring again would not cure them.
        Some(warning) => return Some(format!("its rounds were disturbed ({})", warning.code)),
        _ if result.hides_reasoning() => "its TTFT includes reasoning that was not streamed",
        _ if result.sources.get(&Metric::Decode) == Some(&Source::Estimate) => {
            "its token counts are estimates"
        }
        _ if is_remote(&result.engine_facts.as_ref()?.build) => {
            "its server is not on the machine that was probed"
        }
        _ => return None,
    };
    Some(reason.to_owned())
}

/// Keeps an event's counts and timings, and drops its paths and ids.
fn counters(event: &str) -> Option<Value> {
    let mut event: Map<String, Value> = serde_json::from_str(event).ok()?;
    event.retain(|key, _| {
        ["usage", "timings"].contains(&&**key)
            || key.ends_with("_count")
            || key.ends_with("_duration")
    });
    Some(event.into())
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(object) = value else { return value };
    object
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, without_nulls(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        fleet::hardware::{Accelerator, Hardware},
    };

    #[test]
    fn the_hardware_is_what_the_engine_ran_on_and_doubt_is_refused() {
        let mut result = fixtures::decoding("r-1", &[8.0], |_| ());
        result.model_origin = Some("hf://a/b@12/m.gguf".into());
        result.quantization = Some("Q8_0".into());
        let gpu =
            Accelerator { name: "Apple M4 Max".into(), unified_memory: true, ..Default::default() };
        result.hardware =
            Some(Hardware { accelerators: vec![gpu], os: "linux".into(), ..Default::default() });
        let on = |device: Option<&str>| {
            let mut result = result.clone();
            result.engine_facts.as_mut().unwrap().device = device.map(str::to_owned);
            payload(&result, &Facts::default())
        };
        assert_eq!(
            on(Some("CPU")).unwrap()["hardware"],
            json!({"hwClass": "CPU_ONLY", "os": "linux"})
        );
        let sent = on(Some("Metal")).unwrap();
        assert_eq!(
            [&sent["hfId"], &sent["tokSOut"], &sent["hardware"]["chipFamily"]],
            [&json!("a/b"), &json!(8.0), &json!("M4")]
        );
        assert!(on(None).unwrap_err().0.contains("did not say"));
        let lagging =
            fixtures::decoding("r-1", &[8.0], |sample| sample.read_lag_ns = Some(80_000_000));
        assert!(payload(&lagging, &Facts::default()).unwrap_err().0.contains("disturbed"));
    }
}
