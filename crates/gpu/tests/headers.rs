//! Holds each table's constants, structs and signatures against the vendor's own header, as a C++ compiler reads it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use oarlock_gpu::library::Declarations;
use oarlock_gpu::probe;

/// Prints shapes as `CType` does. What a handle points to is the vendor's business, so only a struct that the table
/// declares counts as one.
const PRELUDE: &str = r#"
#include <cstddef>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <iostream>
#include <string>
#include <type_traits>

template <class T> constexpr bool declared = false;
template <class Qualified> std::string shape() {
    using T = std::remove_cv_t<Qualified>;
    if constexpr (std::is_pointer_v<T>) return "*" + shape<std::remove_pointer_t<T>>();
    else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return "i" + std::to_string(sizeof(T));
    else if constexpr (std::is_floating_point_v<T>) return "f" + std::to_string(sizeof(T));
    else if constexpr (declared<T>) return "s" + std::to_string(sizeof(T));
    else return "_";
}
template <class R, class... A> struct Signature {
    static std::string text() { return (shape<R>() + ... + (" " + shape<A>())); }
};
template <class R, class... A> Signature<R, A...> signature(R (*)(A...));
"#;

/// Each line that the program should print, and the C++ that prints it.
fn claims(table: &Declarations) -> Vec<(String, String)> {
    let mut claims = Vec::new();
    let mut claim = |name: &str, ours: String, theirs: String| {
        claims.push((format!("{name}: {ours}"), format!("std::cout << \"{name}: \" << {theirs} << '\\n';\n")));
    };
    for (name, value) in &table.constants {
        claim(name, value.to_string(), format!("(long long){name}"));
    }
    for (name, size, fields) in &table.structs {
        claim(name, size.to_string(), format!("sizeof({name})"));
        for field in fields.iter().filter(|field| !field.name.starts_with('_')) {
            let member = field.name.trim_start_matches("r#");
            let theirs = format!("offsetof({name}, {member}) << '+' << sizeof({name}::{member})");
            claim(&format!("{name}.{member}"), format!("{}+{}", field.offset, field.size), theirs);
        }
    }
    for (name, shapes) in &table.functions {
        claim(name, shapes.join(" "), format!("decltype(signature({name}))::text()"));
    }
    claims
}

/// The lines on which the table and the header differ.
fn differences(name: &str, table: &Declarations, includes: &[PathBuf]) -> Vec<String> {
    let claims = claims(table);
    let mut source = PRELUDE.to_string();
    for header in table.headers {
        // As C++, HIP's header overloads its functions with templates, and they then have no one type.
        let as_c = if header.ends_with("hip_runtime_api.h") { "#undef __cplusplus\n" } else { "" };
        source += &format!("{as_c}#include <{header}>\n");
    }
    source.extend(
        table.structs.iter().map(|(name, ..)| format!("template <> constexpr bool declared<{name}> = true;\n")),
    );
    source += &format!("int main() {{\n{}}}\n", claims.iter().map(|claim| &*claim.1).collect::<String>());

    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(program.with_extension("cc"), source).unwrap();
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-w", "-D__HIP_PLATFORM_AMD__", "-o"]);
    compiler.arg(&program).arg(program.with_extension("cc"));
    compiler.args(includes.iter().map(|folder| format!("-I{}", folder.display())));
    assert!(compiler.status().unwrap().success(), "{name} does not compile");
    let printed = String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap();
    assert_eq!(printed.lines().count(), claims.len());
    let pairs = claims.iter().zip(printed.lines()).filter(|((ours, _), theirs)| ours != theirs);
    pairs.map(|((ours, _), theirs)| format!("{ours}, but the header has {theirs}")).collect()
}

fn tritons_headers() -> Vec<PathBuf> {
    let script = "import importlib.util as u; print(u.find_spec('triton').submodule_search_locations[0])";
    let found = Command::new("python").args(["-c", script]).output().expect("no python on the PATH");
    assert!(found.status.success(), "the headers come from Triton, which python does not find");
    let triton = PathBuf::from(String::from_utf8(found.stdout).unwrap().trim());
    ["nvidia", "amd"].map(|vendor| triton.join("backends").join(vendor).join("include")).into()
}

fn check(wanted: impl Fn(&str) -> bool, includes: &[PathBuf], label: &str) -> usize {
    let libraries: Vec<_> = probe::all().map(|probe| probe.library).filter(|it| wanted(it.spec.name)).collect();
    let differences = libraries.iter().flat_map(|library| {
        differences(&format!("{label} {}", library.spec.name), &(library.declarations)(), includes)
    });
    assert_eq!(differences.collect::<Vec<_>>(), [""; 0]);
    libraries.len()
}

#[test]
fn the_drivers_match_the_headers_in_triton() {
    assert_eq!(check(|name| ["CUDA driver", "HIP", "ROCTX"].contains(&name), &tritons_headers(), "triton"), 3);
}

#[test]
fn the_tracing_libraries_match_the_headers_in_triton() {
    use oarlock_gpu::tables::{cupti, rocprofiler};
    let mut amds = (rocprofiler::LIBRARY.declarations)();
    // Triton's copy of AMD's headers leaves these out.
    let lacks = |name: &str| {
        ["_context", "_status_string", "_timestamp", "_copy_record_t"].iter().any(|end| name.ends_with(end))
    };
    amds.functions.retain(|(name, _)| !lacks(name));
    amds.structs.retain(|(name, ..)| !lacks(name));
    assert_eq!(differences("rocprofiler", &amds, &tritons_headers()), [""; 0]);
    assert_eq!(differences("cupti", &(cupti::LIBRARY.declarations)(), &tritons_headers()), [""; 0]);
}

/// The recorder reads whichever version of a record CUPTI writes as if it were that of CUDA 12.0.
#[test]
fn cuptis_later_records_keep_the_fields_that_we_read() {
    let tritons = tritons_headers();
    let site = tritons[0].ancestors().nth(4).unwrap();
    let wheels = fs::read_dir(site.join("nvidia")).unwrap().map(|entry| entry.unwrap().path().join("include"));
    let mut checked = 0;
    for folder in wheels.chain([tritons[0].clone()]).filter(|folder| folder.join("cupti.h").exists()) {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let text = read("cupti_activity.h") + &read("cupti_activity_deprecated.h");
        let declare = oarlock_gpu::tables::cupti::LIBRARY.declarations;
        let mut table = declare();
        for (index, (name, ..)) in declare().structs.into_iter().enumerate() {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let later = name[stem.len()..].parse().into_iter().flat_map(|ours: u32| ours + 1..ours + 10);
            for name in later.map(|version| format!("{stem}{version}")).filter(|it| text.contains(&format!("}} {it};")))
            {
                table.structs.push((name.leak(), 0, declare().structs.swap_remove(index).2));
                checked += 1;
            }
        }
        let mut found = differences("later", &table, &[vec![folder], tritons.clone()].concat());
        // Only their sizes are new.
        found.retain(|line| line.split_once(": 0,").is_none());
        assert_eq!(found, [""; 0]);
    }
    assert!(checked >= 3, "the headers have only {checked} later records");
}

#[test]
#[ignore = "tests/integration/gpu/run.sh fetches the headers"]
fn every_table_matches_its_header() {
    let folders = std::env::var_os("VENDOR_HEADERS").expect("VENDOR_HEADERS lists the folders");
    let includes: Vec<_> = std::env::split_paths(&folders).chain(tritons_headers()).collect();
    assert_eq!(check(|_| true, &includes, "vendor"), 14);
}

#[test]
fn a_wrong_declaration_is_noticed() {
    let mut table = (oarlock_gpu::tables::cuda::LIBRARY.declarations)();
    table.constants[0].1 += 1;
    table.structs[0].2[1].offset += 4;
    table.functions[1].1[1] = "*i8".into();
    assert_eq!(differences("wrong", &table, &tritons_headers()).len(), 3);
}
