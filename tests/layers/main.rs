//! Imports go in one direction, in every crate and at every depth.
//!
//! A module may use its parent's items, and a parent may use its children's. Siblings may not use
//! each other in a cycle, and the crates below also fix the order of their top-level modules.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use self::imports::Import;

/// Each crate's source folder, and its layers. A module imports only those listed before it.
const CRATES: [(&str, &str); 8] = [
    (
        "shared/src",
        "base fleet spec plan results queue compare study schedule doctor exchange wire",
    ),
    ("shared/client/src", ""),
    ("shared/sources/src", ""),
    ("agent/src", "policy process monitor executor builds engines prompts attempt link"),
    ("agent/host/src", ""),
    ("agent/load/src", ""),
    ("coordinator/src", "store ops background api"),
    ("cli/src", ""),
];

/// Each crate's manifest, and the other crates of the workspace that it may depend on.
const DEPENDENCIES: [(&str, &str); 7] = [
    ("shared", "proto"),
    ("shared/client", "proto shared"),
    ("shared/sources", "client shared"),
    ("agent/host", "shared"),
    ("agent/load", "host shared"),
    ("agent", "client host load proto shared sources"),
    ("coordinator", "proto shared sources"),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn no_module_imports_a_later_layer() {
    let mut faults = Vec::new();
    for (folder, layers) in CRATES {
        let layers: Vec<_> = layers.split_whitespace().collect();
        for layer in &layers {
            let module = root().join(folder).join(layer);
            assert!(
                module.is_dir() || module.with_extension("rs").is_file(),
                "{folder} has no {layer}"
            );
        }
        let position = |path: &[String]| {
            layers.iter().position(|layer| Some(*layer) == path.first().map(String::as_str))
        };
        for import in imports::of_crate(&root().join(folder)) {
            if let (Some(from), Some(to)) = (position(&import.from), position(&import.to))
                && to > from
            {
                faults.push(format!("{folder}: {import}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_folder_or_file_is_in_an_import_cycle() {
    let mut faults = Vec::new();
    for (folder, _) in CRATES {
        let imports = imports::of_crate(&root().join(folder));
        assert!(!imports.is_empty(), "no import was found in {folder}");
        faults.extend(in_cycles(&imports).into_iter().map(|import| format!("{folder}: {import}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_cycle_is_found_through_folders() {
    let import = |from: &str, to: &str| Import {
        from: from.split('/').map(str::to_owned).collect(),
        to: to.split('/').map(str::to_owned).collect(),
    };
    let one_way =
        [import("a/x", "b/y"), import("b/z", "c"), import("a/x", "a"), import("a", "a/x")];
    assert!(in_cycles(&one_way).is_empty());
    assert_eq!(in_cycles(&[&one_way[..], &[import("c", "a/w")]].concat()).len(), 3);
}

#[test]
fn crates_depend_only_on_the_crates_below_them() {
    for (folder, allowed) in DEPENDENCIES {
        let manifest = std::fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        for name in manifest["dependencies"].as_table().unwrap().keys() {
            if let Some(name) = name.strip_prefix("regatta-") {
                assert!(
                    allowed.split(' ').any(|allowed| allowed == name),
                    "{folder} depends on {name}"
                );
            }
        }
    }
}

#[test]
fn protocols_and_sql_stay_at_the_edge() {
    for (folder, library, allowed) in [
        ("shared/src", "regatta_proto", "wire"),
        ("coordinator/src", "regatta_proto", "api"),
        ("coordinator/src", "tonic", "api"),
        ("coordinator/src", "sqlx", "store error"),
    ] {
        let users = imports::users_of(&root().join(folder), library);
        assert_eq!(
            users,
            allowed.split(' ').map(str::to_owned).collect(),
            "the users of {library} in {folder}"
        );
    }
}

/// The imports between siblings that are part of a cycle.
fn in_cycles(imports: &[Import]) -> BTreeSet<&Import> {
    let mut graph = BTreeMap::<&[String], BTreeSet<&[String]>>::new();
    for (from, to) in imports.iter().filter_map(Import::siblings) {
        graph.entry(from).or_default().insert(to);
    }
    let is_in_cycle = |import: &&Import| {
        let Some((from, to)) = import.siblings() else { return false };
        let mut reached = BTreeSet::new();
        let mut unvisited = vec![to];
        while let Some(module) = unvisited.pop() {
            if reached.insert(module) {
                unvisited.extend(graph.get(module).into_iter().flatten());
            }
        }
        reached.contains(from)
    };
    imports.iter().filter(is_in_cycle).collect()
}
