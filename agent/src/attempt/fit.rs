//! Checks that a model fits in memory. The estimate leaves out the engine's own buffers, so a
//! doubtful round runs, and the watchdog stops it if it does not fit.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use regatta_shared::{
    base::text::bytes,
    fleet::hardware::{Accelerator, Hardware},
    queue::task::Round,
    spec::{
        engine_kind::EngineKind,
        model::{Format, ModelSource},
        settings::{Setting, keeps_weights_in_ram},
    },
};

use crate::{engines, executor::Workspace};

/// A driver can take a moment to free the memory of the engine of the round before.
const MIN_WAIT_SECONDS: f64 = 3.0;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The memory that a round needs.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// Includes the draft model's weights.
    weights_bytes: u64,
    kv_cache_bytes: u64,
    place: Place,
    /// Whether `gpu_layers` could make room.
    has_gpu_layers: bool,
}

/// Where an engine puts the model on a machine with graphics cards.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Ram,
    Cards,
    Both,
}

/// Whether the engine draws every request's KV cache from one pool, so that it runs as long as one
/// request fits.
fn pools_kv_cache(kind: EngineKind) -> bool {
    kind.private.is_some_and(|private| private.settings.contains(&Setting::MemoryFraction))
}

impl Need {
    /// Absent if the model's size is unknown, or if the plan turns the check off.
    pub(super) fn of(round: &Round, kind: EngineKind) -> Option<Self> {
        let settings = &round.engine.settings;
        // An engine that quantises as it loads needs less than the files show.
        if round.guard.ignore_fit || settings.contains_key(&Setting::Quantization) {
            return None;
        }
        let shape = round.weights.as_ref()?.shape?;
        let slots = engines::slots(round);
        let requests = if pools_kv_cache(kind) { 1 } else { slots.count };
        let layers = Setting::GpuLayers.number_in(settings);
        let is_all_on_gpu = kind.private.is_some_and(|private| !private.spills_to_ram)
            && !keeps_weights_in_ram(settings)
            && layers.is_none_or(|layers| Some(layers) >= shape.layers);
        let place = if layers == Some(0) && round.engine.abilities.format == Some(Format::Gguf) {
            Place::Ram
        } else if is_all_on_gpu {
            Place::Cards
        } else {
            Place::Both
        };
        // Some of a draft model's layers may be in RAM while the model is on the cards.
        let is_draft_apart =
            place == Place::Cards && settings.contains_key(&Setting::DraftGpuLayers);
        let draft = round.engine.draft_model().filter(|_| !is_draft_apart);
        let draft_bytes = draft.and_then(ModelSource::size_bytes).unwrap_or(0);
        Some(Self {
            weights_bytes: shape.weights_bytes.saturating_add(draft_bytes),
            kv_cache_bytes: shape.kv_cache_bytes(requests, slots.tokens, settings),
            place,
            has_gpu_layers: kind
                .private
                .is_some_and(|private| private.settings.contains(&Setting::GpuLayers)),
        })
    }

    /// Returns the reason if the model cannot fit even on empty GPUs.
    pub(super) fn check_capacity(self, workspace: &Workspace) -> Option<String> {
        self.shortfall(workspace.hardware(), &workspace.gpus(), &BTreeMap::new())
    }

    /// Waits until other processes leave room on the GPUs. Returns the reason if they have not done
    /// so `max_seconds` after `started`.
    pub(super) async fn wait_for_room(
        self,
        workspace: &Workspace,
        started: Instant,
        max_seconds: f64,
    ) -> Option<String> {
        loop {
            let used = workspace.monitor.used_gpu_bytes().await;
            let reason = self.shortfall(workspace.hardware(), &workspace.gpus(), &used)?;
            if started.elapsed().as_secs_f64() > max_seconds.max(MIN_WAIT_SECONDS) {
                return Some(reason);
            }
            workspace.progress.phase("waiting for free GPU memory");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the reason if the model does not fit. `used` has the bytes in use on each GPU.
    fn shortfall(
        self,
        hardware: &Hardware,
        gpus: &[&Accelerator],
        used: &BTreeMap<String, u64>,
    ) -> Option<String> {
        let Self { weights_bytes, kv_cache_bytes, place, has_gpu_layers } = self;
        let cards = gpus.iter().filter(|gpu| !gpu.unified_memory && place != Place::Ram);
        let vram = cards.clone().map(|gpu| gpu.memory_bytes).sum::<Option<u64>>()?;
        let taken: u64 = cards.clone().filter_map(|gpu| used.get(&gpu.id)).sum();
        let free_vram = vram.saturating_sub(taken);
        let ram = usable_ram(hardware, gpus)?;
        let on_cards = if cards.count() > 1 { "on the GPUs" } else { "on the GPU" };
        let (room, which) = if vram == 0 {
            (ram, "of RAM is available".to_owned())
        } else if place == Place::Cards {
            let fix =
                if has_gpu_layers { " (`gpu_layers` can put some layers in RAM)" } else { "" };
            (free_vram, format!("is free {on_cards}{fix}"))
        } else {
            (ram.saturating_add(free_vram), format!("is available in RAM and {on_cards} together"))
        };
        let needed = weights_bytes.saturating_add(kv_cache_bytes);
        if needed <= room {
            return None;
        }
        let others = (taken > 0).then(|| {
            format!(
                "; other processes hold {} {on_cards}, and [guard] wait_for_quiet_seconds waits \
                 for them",
                bytes(taken)
            )
        });
        Some(format!(
            "it would not fit: weights of {} and a KV cache of {} need {}, and {} {which}{}; to \
             try all the same, set [guard] ignore_fit = true",
            bytes(weights_bytes),
            bytes(kv_cache_bytes),
            bytes(needed),
            bytes(room),
            others.unwrap_or_default(),
        ))
    }
}

/// The most RAM that an engine on these GPUs may be able to get.
fn usable_ram(hardware: &Hardware, gpus: &[&Accelerator]) -> Option<u64> {
    // An APU's carve-out and the pools of NVIDIA's driver do not count as available RAM.
    let has_hidden_ram = |gpu: &&&Accelerator| {
        gpu.unified_memory && (gpu.vendor == "amd" || hardware.has_memory_pools())
    };
    let of_gpu = gpus.iter().filter(has_hidden_ram).filter_map(|gpu| gpu.memory_bytes).max();
    Some(hardware.memory.available_bytes?.max(of_gpu.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use regatta_shared::{
        fixtures,
        fleet::hardware::MEMORY_POOLS_NOTE,
        spec::{gguf::Shape, model::Weights, settings::Value},
    };

    use super::*;

    const NEED: Need = Need {
        weights_bytes: 29 << 30,
        kv_cache_bytes: 1 << 30,
        place: Place::Cards,
        has_gpu_layers: true,
    };

    fn gpu(id: &str, gib: u64, unified_memory: bool) -> Accelerator {
        let memory_bytes = Some(gib << 30);
        Accelerator { id: id.into(), memory_bytes, unified_memory, ..Accelerator::default() }
    }

    fn with_16_gib_available() -> Hardware {
        let mut hardware = Hardware::default();
        hardware.memory.available_bytes = Some(16 << 30);
        hardware
    }

    #[test]
    fn a_draft_model_counts_and_a_pooled_kv_cache_needs_room_for_one_request() {
        let mut draft = fixtures::spec().models[0].sources[0].clone();
        draft.files[0].size_bytes = Some(30);
        let mut engine = fixtures::engine("e");
        engine.draft_models.insert("small".into(), draft);
        engine.settings.extend([
            (Setting::DraftModel, Value::Word("small".into())),
            (Setting::Parallel, Value::Number(4)),
            (Setting::Context, Value::Number(1_024)),
        ]);
        let shape = Shape { weights_bytes: 100, key_values: Some(1), ..Shape::default() };
        let round = Round {
            model: String::new(),
            engine,
            workload: fixtures::workload(),
            weights: Some(Weights { files: Vec::new(), recipe: None, shape: Some(shape) }),
            input: None,
            marker_seed: 0,
            run: String::new(),
            device: Default::default(),
            guard: Default::default(),
            canary: None,
            canary_input: None,
            warnings: Vec::new(),
            share: None,
        };
        let bytes = |kind: &str| {
            let need = Need::of(&round, engines::adapter(kind).unwrap().kind()).unwrap();
            (need.weights_bytes, need.kv_cache_bytes)
        };
        assert_eq!([bytes("llama-cpp"), bytes("vllm")], [(130, 2_048), (130, 512)]);
    }

    #[test]
    fn a_model_must_fit_in_the_free_memory_of_the_job_s_whole_set() {
        let hardware = with_16_gib_available();
        let [a, b] = ["a", "b"].map(|id| gpu(id, 24, false));
        let used = |id: &str, gib: u64| BTreeMap::from([(id.to_owned(), gib << 30)]);
        assert!(NEED.shortfall(&hardware, &[&a], &used("a", 0)).is_some());
        assert_eq!(NEED.shortfall(&hardware, &[&a, &b], &used("b", 1)), None);
        assert_eq!(NEED.shortfall(&hardware, &[&a, &b], &used("c", 20)), None);

        let reason = NEED.shortfall(&hardware, &[&a, &b], &used("b", 20)).unwrap();
        assert!(reason.contains("28.0 GiB is free on the GPUs"), "{reason}");
        assert!(reason.contains("other processes hold 20.0 GiB"), "{reason}");
        let spilling = Need { place: Place::Both, ..NEED };
        assert_eq!(spilling.shortfall(&hardware, &[&a, &b], &used("b", 20)), None);
    }

    #[test]
    fn ram_that_the_driver_keeps_for_reuse_is_no_reason_to_skip() {
        let mut hardware = with_16_gib_available();
        let gb10 = gpu("a", 120, true);
        assert!(NEED.shortfall(&hardware, &[&gb10], &BTreeMap::new()).is_some());

        hardware.notes.insert(MEMORY_POOLS_NOTE.to_owned(), String::new());
        assert_eq!(NEED.shortfall(&hardware, &[&gb10], &BTreeMap::new()), None);
        let too_large = Need { weights_bytes: 130 << 30, ..NEED };
        assert!(too_large.shortfall(&hardware, &[&gb10], &BTreeMap::new()).is_some());
    }
}
