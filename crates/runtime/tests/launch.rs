//! Loads and launches kernels that the system's C compiler builds.

use std::process::Command;
use std::sync::LazyLock;

use oarlock_abi::{Elem, KernelInfo, Location, ParamInfo, Site, SiteKind};
use oarlock_runtime::{Error, Kernel, Launch, set_num_threads};

const THREADS: u32 = 4;
const COUNT: u64 = 0;
const MEET: u64 = 1;
const FAIL: u64 = 2;
const COPY: u64 = 3;

fn compile(name: &str, flags: &[&str]) -> Vec<u8> {
    let path = format!("{}/{name}-{}.o", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut command = Command::new("cc");
    command.args(["-O2", "-fPIC", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-c", "tests/kernels.c", "-o", &path]);
    if cfg!(target_arch = "aarch64") {
        command.arg("-mno-outline-atomics");
    }
    assert!(command.args(flags).status().unwrap().success());
    let object = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    object
}

static OBJECT: LazyLock<Vec<u8>> = LazyLock::new(|| compile("plain", &[]));

fn info() -> KernelInfo {
    let param = |elem| ParamInfo { name: "p".into(), elem, read: true, written: true };
    KernelInfo {
        name: "test".into(),
        params: vec![param(Elem::I64), param(Elem::Ptr)],
        sites: vec![Site {
            kind: SiteKind::Assert { message: "x > 0".into() },
            location: Location { file: "k.py".into(), line: 7 },
            shape: vec![2, 8],
            values: vec![],
        }],
        scratch_bytes: 64,
        work: 100,
        has_loops: false,
        merged_programs: 1,
        defers_updates: false,
        waits: false,
        atomics: Default::default(),
        assumes_disjoint: false,
        checks: None,
        counts: Default::default(),
    }
}

fn load(info: KernelInfo) -> Kernel {
    set_num_threads(THREADS as usize).unwrap();
    Kernel::load(&OBJECT, info).unwrap()
}

fn launch(kernel: &Kernel, which: u64, data: &mut [u64], grid: [u32; 3]) -> Result<(), Error> {
    let arguments = &[which, data.as_mut_ptr() as u64];
    // SAFETY: each test passes as much data as its kernel touches.
    unsafe { kernel.launch(&Launch { arguments, grid, ..Launch::default() }) }
}

fn each_program_runs_once(kernel: &Kernel, grid: [u32; 3]) -> bool {
    let mut counts = vec![0; grid.iter().product::<u32>() as usize];
    launch(kernel, COUNT, &mut counts, grid).is_ok() && counts.iter().all(|&count| count == 1)
}

fn programs_meet(kernel: &Kernel, programs: u32) -> bool {
    let mut data = [0, programs.into(), 0];
    launch(kernel, MEET, &mut data, [programs, 1, 1]).is_ok() && data[2] == 0
}

#[test]
fn concurrent_launches_run_each_program_once() {
    let kernels = [info(), KernelInfo { has_loops: true, ..info() }, KernelInfo { waits: true, ..info() }].map(load);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for kernel in kernels.iter().cycle().take(150) {
                    for grid in [[0, 5, 1], [1, 1, 1], [3, 1, 1], [7, 11, 13]] {
                        assert!(each_program_runs_once(kernel, grid));
                    }
                }
            });
        }
    });
}

#[test]
fn constants_and_imports_are_linked() {
    for object in [&*OBJECT, &compile("table", &["-fno-plt"])] {
        let mut data = [24, 0, 0, 0];
        launch(&Kernel::load(object, info()).unwrap(), COPY, &mut data, [1; 3]).unwrap();
        assert_eq!(data, [2, 3, 5, 0]);
    }
}

#[test]
fn other_imports_are_refused() {
    let error = Kernel::load(&compile("import", &["-Dmemmove=stranger"]), info()).err().unwrap();
    assert!(error.to_string().contains("it imports stranger"), "{error}");
}

#[test]
fn damaged_objects_never_panic() {
    for at in 0..OBJECT.len() {
        assert!(Kernel::load(&OBJECT[..at], info()).is_err());
        let mut object = OBJECT.clone();
        object[at] ^= 0xff;
        _ = Kernel::load(&object, info());
    }
}

#[test]
fn waiting_programs_get_a_thread_each() {
    let kernel = load(KernelInfo { waits: true, ..info() });
    assert!(programs_meet(&kernel, THREADS));
    assert!(programs_meet(&kernel, THREADS + 1));
}

#[test]
fn an_assert_names_its_place_and_releases_waiting_programs() {
    let error = launch(&load(KernelInfo { waits: true, ..info() }), FAIL, &mut [23], [2, 3, 4]).unwrap_err();
    assert_eq!(error.to_string(), "k.py:7: device assertion failed in program (1, 2, 3), lane (1, 3): x > 0");
}

#[test]
fn bad_launches_are_refused() {
    let kernel = load(info());
    let refusal = |launch: Launch| {
        // SAFETY: no program runs.
        unsafe { kernel.launch(&launch) }.unwrap_err().to_string()
    };
    let launch = Launch { arguments: &[0, 0], grid: [1025, 1, 1], ..Launch::default() };
    assert!(refusal(Launch { cooperative: true, ..launch }).contains("1025 programs running at once"));
    assert!(refusal(Launch { grid: [1 << 31, 1, 1], ..launch }).contains("too large"));
    assert!(refusal(Launch { arguments: &[0], ..launch }).contains("takes 2 arguments"));
}

/// The child also has the pool to itself, which standby help needs.
#[test]
fn a_forked_child_gets_help_with_a_launch_that_used_to_be_tiny() {
    let kernel = load(KernelInfo { has_loops: true, ..info() });
    assert!(programs_meet(&load(KernelInfo { waits: true, ..info() }), 2), "the parent has started its pool");
    // SAFETY: the child only launches, then exits without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            for _ in 0..100 {
                _ = launch(&kernel, MEET, &mut [0; 3], [2, 1, 1]);
            }
            libc::_exit((!programs_meet(&kernel, 2)).into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}
