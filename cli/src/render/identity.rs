//! One result in full: exactly what ran, every metric, and what the model generated.

use std::collections::BTreeSet;

use regatta_shared::{
    base::text::{self, figure},
    results::{
        metrics::{Figure, Metric},
        result::JobResult,
    },
    spec::settings,
};

use super::{Table, UNKNOWN, cache, maybe, paragraph, shares};

pub(crate) fn details(result: &JobResult) -> String {
    let mut facts = Facts(heading(result));
    facts.add_job(result);
    facts.add_model(result);
    facts.add_engine(result);
    facts.add_workload(result);
    facts.0 + "\n" + &metrics(result) + &cache::every_turn(result) + &shares::every_agent(result)
}

pub(crate) fn replies(result: &JobResult) -> String {
    let mut page = heading(result);
    for reply in &result.replies {
        page += "\n";
        for (mark, message) in [(">", &reply.prompt), ("<", &reply.text)] {
            for line in text::printable(message).lines() {
                page += &format!("  {mark} {line}\n");
            }
        }
    }
    page
}

fn heading(JobResult { job, agent, model, engine_label, workload, .. }: &JobResult) -> String {
    paragraph("", &format!("job {job}: {agent} / {model} / {engine_label} / {workload}"))
}

/// A page of labelled lines.
struct Facts(String);

impl Facts {
    /// Adds a line, unless the value is absent or empty.
    fn add(&mut self, label: &str, value: impl Into<Option<String>>) {
        if let Some(value) = value.into()
            && !value.is_empty()
        {
            self.0 += &paragraph(&format!("  {label:10} "), &value);
        }
    }

    fn add_job(&mut self, result: &JobResult) {
        self.add("machine", result.machine());
        self.add("void", result.void.clone());
        if let Some(imported) = &result.imported {
            self.add("imported", format!("from {}, by {}", imported.file, imported.tool));
            self.add("settings", settings::describe(&imported.settings));
            self.add("figures", settings::describe(&imported.figures));
        }
        self.add("snapshot", result.hardware.as_ref().map(|hardware| hardware.snapshot.clone()));
        if result.lost_attempts > 0 {
            let rounds = text::counted(result.lost_attempts, "round");
            self.add("retried", format!("{rounds}, because the agent stopped"));
        }
        self.add("auto", super::rounds::stop(result));
        self.add("remeasured", super::rounds::remeasured(result));
        self.add("pinned to", result.device.text());
        self.add("beside", result.neighbours.join("; "));
        self.add("shared", shares::summary(result));
    }

    fn add_model(&mut self, result: &JobResult) {
        let served = || result.engine_facts.as_ref()?.served_model.clone();
        self.add("model", result.model_origin.clone().or_else(served));
        self.add("sha256", result.model_sha256.clone());
        if let Some(recipe) = &result.model_recipe {
            let tools = recipe.tools.join(" and ");
            self.add(
                "converted",
                format!(
                    "to {}, pre-tokenizer {}, by {tools}",
                    recipe.quantize, recipe.pre_tokenizer
                ),
            );
        }
    }

    fn add_engine(&mut self, result: &JobResult) {
        let engine = result.engine_facts.clone().unwrap_or_default();
        self.add("build", engine.build);
        self.add("server", engine.server);
        let version: Vec<_> = [engine.version, engine.commit].into_iter().flatten().collect();
        self.add("version", version.join(", commit "));
        self.add("device", engine.device);
        self.add("features", engine.cpu_features.join(" "));
        self.add("requested", settings::describe(&result.settings));
        self.add("in effect", settings::describe(&engine.settings));
        let buffers =
            engine.buffers.iter().map(|(kind, size)| format!("{kind} {}", text::bytes(*size)));
        self.add("buffers", Vec::from_iter(buffers).join(", "));
        if let Some(peak) = &result.peak {
            self.add("peak", format!("{} GB/s ({})", figure(peak.bandwidth_gb_s), peak.source));
        }
        self.add("variables", settings::describe(&result.env));
        self.add("command", engine.command);
    }

    fn add_workload(&mut self, result: &JobResult) {
        self.add(
            "canary",
            result.canary.as_ref().map(|canary| format!("{} passed", canary.passed)),
        );
        let dataset = result.workload_spec.as_ref().and_then(|workload| workload.dataset.as_ref());
        self.add("data set", dataset.map(|dataset| dataset.origin.clone()));
        let left_out =
            dataset.and_then(|dataset| dataset.parts_left_out).filter(|count| *count > 0);
        let describe = |count| format!("{} of its entries", text::counted(count, "part"));
        self.add("not sent", left_out.map(describe));
        self.add("workload", result.workload_digest.to_string());
        self.add("input", result.input_digest.map(|digest| digest.to_string()));
        let tokens = result.tokens;
        let [input, output, cached] = [tokens.input, tokens.output, tokens.cached]
            .map(|count| count.map_or("unknown".to_owned(), |count| count.to_string()));
        self.add("tokens", format!("{input} in, {output} out, {cached} cached"));
        let errors = result.requests.errors.iter().map(|(kind, count)| format!("{count} {kind}"));
        self.add("errors", Vec::from_iter(errors).join(", "));
    }
}

fn metrics(result: &JobResult) -> String {
    let with_value = result.metrics.keys().filter(|metric| result.headline(**metric).is_some());
    let metrics: BTreeSet<Metric> = result.sources.keys().chain(with_value).copied().collect();
    let or_unknown = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.to_owned());

    let mut table = Table::new("<>>>>>><");
    table.row(["", "value/p50", "95% interval", "mean", "p90", "p99", "count", "measured by"]);
    for metric in metrics {
        let is_size = metric.as_str().ends_with("_bytes");
        let show = |value: f64| if is_size { text::bytes(value as u64) } else { figure(value) };
        let interval = result.intervals.get(&metric);
        let mut row = vec![
            metric.to_string(),
            or_unknown(result.headline(metric).map(show)),
            or_unknown(interval.map(|range| format!("{}-{}", show(range.low), show(range.high)))),
        ];
        row.extend(match result.metrics.get(&metric) {
            Some(Figure::Distribution(distribution)) => [
                maybe(distribution.mean),
                maybe(distribution.p90),
                maybe(distribution.p99),
                or_unknown(distribution.count.map(|count| count.to_string())),
            ],
            _ => Default::default(),
        });
        row.push(or_unknown(result.sources.get(&metric).map(ToString::to_string)));
        table.row(row);
    }
    table.draw()
}
