//! An agent measures only the CPUs and GPUs that it was given.

use std::fs;

use regatta_host::Host;
use regatta_testkit::fake_nvml;

use crate::harness::User;

fn machine(files: &[(&str, &str)]) -> (User, Host) {
    let folder = User::new();
    for (name, text) in files {
        fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, text);
    }
    let host = Host::in_folder(&folder.path(""), "linux", "x86_64");
    (folder, host)
}

fn usable_gpus(host: &Host, variables: &[(&str, &str)]) -> Vec<String> {
    let with = |host: Host, (name, value): &(&str, &str)| host.with_variable(name, value);
    let hardware = variables.iter().fold(host.clone(), with).probe();
    hardware.gpus().map(|gpu| gpu.id.clone()).collect()
}

#[test]
fn only_the_given_cpus_are_counted_and_watched() {
    let cpuinfo: String = (0..4).map(|cpu| format!("processor\t: {cpu}\n\n")).collect();
    let (folder, host) = machine(&[
        ("proc/cpuinfo", &cpuinfo),
        ("proc/self/status", "Cpus_allowed_list:\t0-127"),
        (
            "proc/stat",
            "cpu  1500 0 0 0 0 0 0 40\ncpu0 100 0 0 0 0 0 0 10\ncpu1 200 0 0 0 0 0 0 10\n\
                       cpu2 400 0 0 0 0 0 0 10\ncpu3 800 0 0 0 0 0 0 10",
        ),
        ("sys/devices/system/cpu/online", "0-3"),
        ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,2"),
        ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,3"),
        ("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2"),
        ("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "1,3"),
        ("sys/class/powercap/intel-rapl:0/name", "package-0"),
        ("sys/class/powercap/intel-rapl:0/energy_uj", "5"),
    ]);
    let whole = host.probe();
    let reading = host.sensors(&whole).read(&[]);
    assert_eq!((whole.cpu.logical_cores, whole.cpu.physical_cores), (4, Some(2)));
    assert_eq!((reading.busy_seconds, reading.cpu_joules), (Some(15.0), Some(0.0)));

    folder.write("proc/self/status", "Cpus_allowed_list:\t1,3");
    let part = host.probe();
    let reading = host.sensors(&part).read(&[]);
    assert_eq!((part.cpu.logical_cores, part.cpu.physical_cores), (2, Some(1)));
    assert_eq!((reading.busy_seconds, reading.stolen_seconds), (Some(10.0), Some(0.2)));
    assert_eq!(reading.cpu_joules, None);
    assert_ne!(part.class(&Default::default()), whole.class(&Default::default()));
}

#[test]
#[cfg(target_os = "linux")]
fn an_allocation_that_slurm_does_not_enforce_is_kept_to() {
    if Host::this().given_cpus().is_some() {
        return eprintln!("skipped: this machine gives the test only some of its CPUs");
    }
    let probed = User::new().with("SLURM_CPUS_ON_NODE", "1").run("probe --json").exits(0).json();
    assert_eq!(probed["cpu"]["logical_cores"], 1);
}

#[test]
fn cuda_s_variable_is_read_as_cuda_reads_it() {
    let (folder, host) = machine(&[]);
    fake_nvml("h100", &folder.path(""));
    let all = usable_gpus(&host, &[]);
    let [first, second] = [all[0].as_str(), all[1].as_str()];
    for (list, expected) in [
        ("1", &[second][..]),
        ("1, 0", &[first, second]),
        ("GPU-00000002", &[second]),
        ("0,7,1", &[first]),
        ("", &[]),
        ("-1", &[]),
        ("NoDevFiles", &[]),
    ] {
        assert_eq!(usable_gpus(&host, &[("CUDA_VISIBLE_DEVICES", list)]), expected, "{list}");
    }
}

#[test]
fn amd_s_and_intel_s_variables_choose_among_their_own_gpus() {
    let (folder, host) = machine(&[]);
    let cards = [("1", "1002", "amdgpu"), ("2", "1002", "amdgpu"), ("3", "8086", "xe")];
    for (bus, vendor, driver) in cards {
        let card = folder.path(&format!("sys/bus/pci/devices/0000:0{bus}:00.0"));
        fs::create_dir_all(&card).unwrap();
        let uevent = format!("DRIVER={driver}");
        let files = [("class", "0x030000"), ("vendor", vendor), ("device", "0x0001")];
        for (name, text) in files.into_iter().chain([("uevent", &*uevent), ("unique_id", bus)]) {
            fs::write(card.join(name), text).unwrap();
        }
    }
    for (variables, expected) in [
        (&[("ROCR_VISIBLE_DEVICES", "1")][..], "2 3"),
        (&[("ROCR_VISIBLE_DEVICES", "GPU-1")], "1 3"),
        (&[("ROCR_VISIBLE_DEVICES", "1"), ("HIP_VISIBLE_DEVICES", "0")], "2 3"),
        (&[("ZE_AFFINITY_MASK", "0.1")], "1 2 3"),
        (&[("ZE_AFFINITY_MASK", "1")], "1 2"),
        (&[("ZE_AFFINITY_MASK", ""), ("CUDA_VISIBLE_DEVICES", "")], "1 2 3"),
    ] {
        let gpus = usable_gpus(&host, variables);
        let buses: Vec<_> = gpus.iter().map(|id| &id[6..7]).collect();
        assert_eq!(buses.join(" "), expected, "{variables:?}");
    }
}
