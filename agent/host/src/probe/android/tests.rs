//! The parsers on what real phones printed, and on damaged output.

use regatta_shared::{fixtures::android_sample as sample, fleet::hardware::Hardware};

use super::{
    hardware::Description,
    listing::{State, parse_listing},
    reading::{EngineReading, Reading},
    thermal::Heat,
};

fn hardware(properties: &str) -> Option<Hardware> {
    let output = format!(
        "@@properties\n{properties}\n@@cpuinfo\nprocessor\t: 0\nFeatures\t: fp asimd asimddp\n\
         @@cores\n0-7\n@@clocks\n2016000\n2016000\n3014400\n@@memory\nMemTotal: 8 kB\n"
    );
    Description::new(&output).hardware("SERIAL")
}

#[test]
fn real_properties_name_the_phone_its_chip_and_its_android() {
    for (file, description, version, api_level) in [
        ("poco-f6", "Xiaomi POCO F6, SM8635, 8 cores", "Android 15", 35),
        ("poco-x5-pro", "Xiaomi POCO X5 Pro 5G, SM7325, 8 cores", "Android 12", 31),
    ] {
        let Some(properties) = sample(&format!("{file}.getprop.excerpt.txt")) else { return };
        let hardware = hardware(&properties).unwrap();
        assert!(hardware.describe().starts_with(description), "{}", hardware.describe());
        assert!(hardware.hostname.starts_with(file), "{}", hardware.hostname);
        assert_eq!(hardware.os_version.as_deref(), Some(version));
        assert_eq!(hardware.phone.unwrap().api_level, Some(api_level));
        assert_eq!([&hardware.arch, &hardware.accelerators[0].name], ["aarch64", "Adreno GPU"]);
        assert_eq!(hardware.cpu.features, ["neon", "dotprod"]);
        assert_eq!(hardware.cpu.kinds["at 2.02 GHz"], 2);
    }
}

#[test]
fn a_phone_s_name_is_plain_and_holds_only_a_hash_of_its_serial_number() {
    let with_serial = |serial: &str| {
        let properties = format!(
            "[ro.build.version.release]: [9]\n[ro.product.model]: [../A $(b)]\n[ro.soc.model]: []\n\
             [ro.board.platform]: [msm]\n[ro.serialno]: [{serial}]"
        );
        hardware(&properties).unwrap()
    };
    let phone = with_serial("abc");
    assert_eq!((&*phone.hostname, phone.cpu.model.as_deref()), ("a-b-ba7816", Some("msm")));
    assert_ne!(with_serial("abd").hostname, phone.hostname);
    assert!(!format!("{:?}", with_serial("R5CT1234")).contains("R5CT1234"));
    assert_eq!(hardware("sh: getprop: not found"), None);
}

#[test]
fn real_listings_give_each_connection_s_state() {
    let Some((long, short)) = sample("adb-devices-long.txt").zip(sample("adb-devices.txt")) else {
        return;
    };
    let listed = parse_listing(&long);
    let transports: Vec<_> = listed.iter().filter_map(|listed| listed.transport).collect();
    assert_eq!(transports, [27, 2, 15, 82, 74, 1]);
    assert!(listed[..5].iter().all(|listed| listed.state == State::Ready));
    assert_eq!((&*listed[2].serial, listed[5].state), ("XX000000000002", State::Offline));

    let listed = parse_listing(&short);
    assert_eq!(listed[0].serial, "adb-00000004-XXXXXX (2)._adb-tls-connect._tcp");
    assert_eq!([listed[0].state, listed[1].state], [State::Ready, State::NoPermissions]);
}

#[test]
fn real_batteries_give_their_charge_and_temperature_unless_they_are_simulated() {
    for (file, celsius) in [("samsung.battery.excerpt", 30.9), ("xiaomi-android16.battery", 27.0)] {
        let Some(dump) = sample(&format!("{file}.txt")) else { return };
        let reading = Reading::parse(&format!("@@battery\n{dump}"));
        assert_eq!(
            [reading.battery_percent, reading.battery_celsius],
            [Some(100.0), Some(celsius)]
        );
        let simulated = Reading::parse(&format!("@@battery\n  (UPDATES STOPPED)\n{dump}"));
        assert_eq!(simulated, Reading::default());
    }
}

#[test]
fn real_temperatures_come_from_the_current_readings_or_else_from_the_zones() {
    let service = sample("galaxy-a52.thermalservice.txt");
    let Some((service, zones)) = service.zip(sample("xiaomi-android16.thermal-zones.excerpt.txt"))
    else {
        return;
    };
    let with_stale_cache = service.replacen("25.6", "75.6", 1);
    assert_eq!(
        Heat::parse(&with_stale_cache, ""),
        Heat {
            status: Some(0),
            cpu_celsius: Some(25.6),
            gpu_celsius: None,
            skin_celsius: Some(24.7)
        }
    );
    assert_eq!(
        Heat::parse("HAL Ready: false", &format!("zone cpu-hw-trip-0 105000\n{zones}")),
        Heat {
            status: None,
            cpu_celsius: Some(32.3),
            gpu_celsius: Some(30.7),
            skin_celsius: Some(27.0)
        }
    );
    let overridden = service.replace("IsStatusOverride: false", "IsStatusOverride: true");
    assert_eq!(Heat::parse(&overridden, "").status, None);
    for absent in ["NaN", "0.0", "-3.4028235E38"] {
        assert_eq!(Heat::parse(&service.replace("25.6", absent), "").cpu_celsius, None);
    }
}

const READING: &str = "@@cpu\ncpu  100 20 30 9000 70 4 6 0 0 0\ncpu0 1\n@@engine_time\n\
    42 (a) b) R 1 42 42 0 -1 0 9 0 0 0 250 50 0 0 20 0\n@@engine_memory\nVmHWM:\t 3 kB\n\
    VmRSS:\t 2 kB\n@@limits\n1000\n2000\n@@power_saving\n1\n";

#[test]
fn cpu_time_is_read_for_the_phone_and_for_the_engine() {
    let reading = Reading::parse(READING);
    assert_eq!((reading.busy_seconds, reading.clock_limit_khz), (Some(1.6), Some(3_000)));
    assert!(reading.is_saving_power);
    assert_eq!(
        reading.engine,
        Some(EngineReading {
            id: 42,
            cpu_seconds: 3.0,
            resident_bytes: Some(2_048),
            peak_resident_bytes: Some(3_072)
        })
    );
}

#[test]
fn output_with_any_part_cut_out_gives_no_panic_and_no_impossible_time() {
    for start in 0..READING.len() {
        for end in start..=READING.len() {
            let reading = Reading::parse(&format!("{}{}", &READING[..start], &READING[end..]));
            assert!(reading.busy_seconds.is_none_or(|seconds| seconds >= 0.0));
            assert!(reading.engine.is_none_or(|engine| engine.cpu_seconds.is_finite()));
        }
    }
}
