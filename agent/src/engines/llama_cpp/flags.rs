//! Turns settings into the flags of one build. Flags change from release to release.

use anyhow::bail;
use regatta_shared::spec::{
    settings::{ALL_LAYERS, Setting, Settings},
    slots::Slots,
    workload::{Cache, Operation},
};

use super::{conflicts::split_mode, devices, reserved::device_option, speculation};
use crate::{
    builds::Program, engines::adapter::StartContext, executor::Workspace, process::Invocation,
};

/// More layers than any model has.
const EVERY_LAYER: u64 = 999;
/// The server's own default for `-b`.
const DEFAULT_BATCH: u64 = 2_048;

pub(super) struct Flags {
    /// The program's `--help`, which shows which flags it has.
    help: String,
    /// The only devices that the program may use. Absent if the program chooses.
    devices: Option<Vec<String>>,
}

/// How a program separates the items of a list. To llama-bench, a comma starts another test.
#[derive(Clone, Copy)]
struct Separators {
    devices: &'static str,
    tensor_rules: &'static str,
}

const SERVER: Separators = Separators { devices: ",", tensor_rules: "," };
const BENCH: Separators = Separators { devices: "/", tensor_rules: ";" };

impl Flags {
    pub(super) async fn of(
        workspace: &Workspace,
        program: &Program,
        command: Invocation,
    ) -> anyhow::Result<Self> {
        let help = workspace.output_of(&program.executor, command.arg("--help")).await?;
        Ok(Self { help, devices: None })
    }

    /// Like [`Self::of`], and also finds the devices of the round.
    pub(super) async fn for_round(
        context: StartContext<'_>,
        command: impl Fn() -> Invocation,
    ) -> anyhow::Result<Self> {
        let StartContext { workspace, round, program, .. } = context;
        let mut flags = Self::of(workspace, program, command()).await?;
        if !flags.has("--device ") {
            return Ok(flags);
        }
        let mut gpus = workspace.gpus();
        // A GPU that holds no layers would still do the prefill.
        let is_on_cpu = Setting::GpuLayers.number_in(&round.engine.settings) == Some(0);
        if is_on_cpu || (workspace.is_confined() && gpus.is_empty()) {
            flags.devices = Some(args!["none"]);
        } else if workspace.is_confined() {
            // Left to choose, llama.cpp uses an integrated GPU only if there is no other.
            if !round.device.is_pinned() && gpus.iter().any(|gpu| !gpu.unified_memory) {
                gpus.retain(|gpu| !gpu.unified_memory);
            }
            let listing =
                workspace.output_of(&program.executor, command().arg("--list-devices")).await?;
            flags.devices = devices::names(&listing, &gpus);
        }
        if let (Some(devices), Some(option)) = (&flags.devices, device_option(&round.engine)) {
            bail!(
                "`{option}` cannot be used, because this job keeps to the devices [{}]; choose \
                 GPUs with the plan's `devices`",
                devices.join(", ")
            );
        }
        Ok(flags)
    }

    pub(super) fn for_server(
        &self,
        settings: &Settings,
        slots: Slots,
        threads: Option<u64>,
        cache: Cache,
    ) -> Vec<String> {
        // An explicit slot count gives each slot its own share of the context. Otherwise all slots
        // compete for one context.
        let mut flags = args!["-np", slots.count, "-c", slots.count * slots.tokens];
        flags.extend(self.common(settings, threads, SERVER));
        if Setting::CpuMoeLayers.word_in(settings) == Some(ALL_LAYERS) {
            flags.extend(args!["-cmoe"]);
        }
        // Older builds read `-np 1` as "automatic" unless they are also given `-kvu`.
        if slots.count == 1 && !self.has("-1 = auto") && self.has("--kv-unified") {
            flags.extend(args!["-kvu"]);
        }
        match Setting::FlashAttention.flag_in(settings) {
            Some(on) if self.has("on|off|auto") => flags.extend(args!["-fa", on_or_off(on)]),
            Some(true) => flags.extend(args!["-fa"]),
            Some(false) | None => {}
        }
        if let Some(on) = Setting::ContinuousBatching.flag_in(settings) {
            flags.extend(args![if on { "-cb" } else { "-nocb" }]);
        }
        if let Some(mib) = Setting::CacheRam.number_in(settings) {
            flags.extend(args!["--cache-ram", mib]);
        } else if cache == Cache::Cold && self.has("--cache-ram") {
            // The requests turn reuse off, but the server would still fill its cache in RAM.
            flags.extend(args!["--cache-ram", 0]);
        }
        // Fitting would change the settings that the plan leaves out.
        if self.has("--fit ") {
            flags.extend(args!["--fit", "off"]);
        }
        if self.has("--metrics") {
            flags.extend(args!["--metrics"]);
        }
        // Builds that have `--no-ui` log the settings in effect only at level 4. Older builds log
        // them anyway, and at level 4 would log every token.
        if self.has("--no-ui") {
            flags.extend(args!["-lv", 4]);
        }
        flags
    }

    /// The flags with which the server embeds or ranks texts.
    pub(super) fn for_operation(
        settings: &Settings,
        slots: Slots,
        operation: Operation,
    ) -> Vec<String> {
        let mut flags = match operation {
            Operation::Generate => return Vec::new(),
            Operation::Embed => args!["--embeddings"],
            Operation::Rerank => args!["--reranking"],
        };
        // The server refuses a text that does not fit in one micro-batch.
        let size = (slots.count * slots.tokens).min(DEFAULT_BATCH).max(slots.tokens);
        let size = Setting::MicroBatch.number_in(settings).unwrap_or(size);
        for (setting, flag) in [(Setting::Batch, "-b"), (Setting::MicroBatch, "-ub")] {
            if !settings.contains_key(&setting) {
                flags.extend(args![flag, size]);
            }
        }
        flags
    }

    /// The server's flags for speculation, but for the path of the draft model.
    pub(super) fn for_speculation(&self, settings: &Settings) -> anyhow::Result<Vec<String>> {
        let mut flags = speculation::flags(settings, &self.help)?;
        if settings.contains_key(&Setting::DraftModel) {
            let is_on_cpu = Setting::GpuLayers.number_in(settings) == Some(0);
            let default = if is_on_cpu { 0 } else { EVERY_LAYER };
            flags.extend(args![
                "-ngld",
                Setting::DraftGpuLayers.number_in(settings).unwrap_or(default)
            ]);
            // In older builds the draft model does not follow `-dev`.
            if let Some(devices) = &self.devices {
                flags.extend(args!["-devd", devices.join(SERVER.devices)]);
            }
        }
        Ok(flags)
    }

    /// The flags for a server that only applies the template and tokenises.
    pub(super) fn for_tokens(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if self.has("--no-repack") {
            flags.extend(args!["--no-repack"]);
        }
        if self.has("--fit ") {
            flags.extend(args!["--fit", "off"]);
        }
        if self.has("--jinja") {
            flags.extend(args!["--jinja"]);
        }
        flags.extend(args!["-np", 1, "-c", 256, "-ngl", 0, "--no-warmup"]);
        flags
    }

    pub(super) fn for_bench(
        &self,
        settings: &Settings,
        threads: Option<u64>,
        warms_up: bool,
    ) -> Vec<String> {
        let mut flags = self.common(settings, threads, BENCH);
        if Setting::CpuMoeLayers.word_in(settings) == Some(ALL_LAYERS) {
            flags.extend(args!["-ncmoe", EVERY_LAYER]);
        }
        match Setting::FlashAttention.flag_in(settings) {
            Some(on) if self.has("on|off|auto") => flags.extend(args!["-fa", on_or_off(on)]),
            // A build that wants 0 or 1 would read `on` as off.
            Some(on) => flags.extend(args!["-fa", u8::from(on)]),
            None => {}
        }
        if !warms_up {
            flags.extend(args!["--no-warmup"]);
        }
        flags
    }

    /// The flags that the server and the benchmark spell alike.
    fn common(
        &self,
        settings: &Settings,
        threads: Option<u64>,
        separators: Separators,
    ) -> Vec<String> {
        let mut flags =
            args!["-ngl", Setting::GpuLayers.number_in(settings).unwrap_or(EVERY_LAYER)];
        if let Some(devices) = &self.devices {
            flags.extend(args!["-dev", devices.join(separators.devices)]);
        }
        if let Some(mode) = split_mode(settings) {
            flags.extend(args!["-sm", mode]);
        }
        if let Some(shares) = Setting::TensorSplit.word_in(settings) {
            flags.extend(args!["-ts", shares.replace(',', separators.devices)]);
        }
        if let Some(rules) = Setting::OverrideTensor.word_in(settings) {
            flags.extend(args!["-ot", rules.replace(',', separators.tensor_rules)]);
        }
        if let Some(layers) = Setting::CpuMoeLayers.number_in(settings) {
            flags.extend(args!["-ncmoe", layers]);
        }
        if let Some(threads) = threads {
            flags.extend(args!["-t", threads]);
        }
        for (setting, value) in settings {
            let flag = match setting {
                Setting::Batch => "-b",
                Setting::MicroBatch => "-ub",
                Setting::CacheTypeK => "-ctk",
                Setting::CacheTypeV => "-ctv",
                Setting::Poll => "--poll",
                Setting::MainGpu => "-mg",
                _ => continue,
            };
            flags.extend(args![flag, value]);
        }
        flags
    }

    fn has(&self, text: &str) -> bool {
        self.help.contains(text)
    }
}

pub(crate) fn pre_tokenizer_flags(name: &str) -> [String; 2] {
    ["--override-kv".to_owned(), format!("tokenizer.ggml.pre=str:{name}")]
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::settings::Value;

    use super::*;

    #[test]
    fn a_build_gets_only_the_flags_that_it_has_and_in_its_own_spelling() {
        let settings =
            [(Setting::FlashAttention, Value::Flag(true)), (Setting::GpuLayers, Value::Number(0))]
                .into();
        let old = Flags { help: String::new(), devices: None };
        let new = Flags {
            help: "[on|off|auto] --cache-ram --no-ui --device X".into(),
            devices: Some(args!["none"]),
        };
        let server = |flags: &Flags| {
            flags
                .for_server(&settings, Slots { count: 2, tokens: 256 }, Some(4), Cache::Cold)
                .join(" ")
        };
        assert_eq!(server(&old), "-np 2 -c 512 -ngl 0 -t 4 -fa");
        assert_eq!(server(&new), "-np 2 -c 512 -ngl 0 -dev none -t 4 -fa on --cache-ram 0 -lv 4");
        assert_eq!(old.for_bench(&settings, None, true).join(" "), "-ngl 0 -fa 1");
    }

    #[test]
    fn lists_are_spelled_so_that_llama_bench_runs_one_test() {
        let word = |text: &str| Value::Word(text.into());
        let settings = Settings::from([
            (Setting::TensorParallel, Value::Number(2)),
            (Setting::TensorSplit, word("3,1")),
            (Setting::MainGpu, Value::Number(1)),
            (Setting::OverrideTensor, word("a=CPU,b=CPU")),
            (Setting::CpuMoeLayers, word("all")),
        ]);
        let flags = Flags { help: String::new(), devices: Some(args!["CUDA0", "CUDA1"]) };
        let slots = Slots { count: 2, tokens: 256 };
        assert_eq!(
            flags.for_server(&settings, slots, None, Cache::Cold).join(" "),
            "-np 2 -c 512 -ngl 999 -dev CUDA0,CUDA1 -sm tensor -ts 3,1 -ot a=CPU,b=CPU -mg 1 -cmoe"
        );
        assert_eq!(
            flags.for_bench(&settings, None, true).join(" "),
            "-ngl 999 -dev CUDA0/CUDA1 -sm tensor -ts 3/1 -ot a=CPU;b=CPU -mg 1 -ncmoe 999"
        );
    }
}
