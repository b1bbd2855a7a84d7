//! Generates the API from `regatta/v1`. The compiler is written in Rust, so building needs no
//! `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const SERVICES: &[&str] = &[
    "regatta/v1/bisection_service.proto",
    "regatta/v1/capacity_service.proto",
    "regatta/v1/exchange_service.proto",
    "regatta/v1/result_service.proto",
    "regatta/v1/tuning_service.proto",
    "regatta/v1/agent_service.proto",
    "regatta/v1/artifact_service.proto",
    "regatta/v1/fleet_service.proto",
    "regatta/v1/overview_service.proto",
    "regatta/v1/plan_service.proto",
    "regatta/v1/price_service.proto",
    "regatta/v1/run_service.proto",
    "regatta/v1/schedule_service.proto",
    "regatta/v1/share_service.proto",
    "regatta/v1/alert_service.proto",
    "regatta/v1/study_service.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=regatta");
    let descriptors = protox::compile(SERVICES, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), prost::Message::encode_to_vec(&descriptors))?;
    tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::codec::SmallBuffers")
        .compile_fds(descriptors)?;
    Ok(())
}
