//! What this machine's CPU offers.

use std::fs;
use std::sync::OnceLock;

use oarlock_abi::Level;

use crate::Error;

/// The highest level that this CPU and its operating system run.
#[cfg(target_arch = "x86_64")]
pub fn host_level() -> Level {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    if !has!("sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe") {
        Level::Baseline
    } else if !has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl") {
        Level::Avx2
    } else if !has!("avx512bf16", "avx512vnni") {
        Level::Avx512
    } else {
        Level::Avx512Bf16
    }
}

/// The highest level that this CPU and its operating system run.
#[cfg(target_arch = "aarch64")]
pub fn host_level() -> Level {
    Level::Neon
}

/// The level to compile for: the one that `OARLOCK_CPU` names, or else the host's.
pub fn selected_level() -> Result<Level, Error> {
    let name = std::env::var_os("OARLOCK_CPU").unwrap_or_default();
    select(&name.to_string_lossy(), host_level()).map_err(|reason| Error::Setting(format!("OARLOCK_CPU: {reason}")))
}

fn select(name: &str, host: Level) -> Result<Level, String> {
    if name.trim().is_empty() {
        return Ok(host);
    }
    let level: Level = name.parse()?;
    let runnable = levels_up_to(host);
    if runnable.contains(&level) {
        return Ok(level);
    }
    let names: Vec<_> = runnable.iter().map(|level| level.name()).collect();
    Err(format!("this CPU cannot run {level}; it runs {}", names.join(", ")))
}

/// The levels that a CPU of this one runs, lowest first.
pub fn levels_up_to(highest: Level) -> &'static [Level] {
    match highest {
        Level::Neon => &[Level::Neon],
        _ => Level::ALL.split_inclusive(|&level| level == highest).next().unwrap_or_default(),
    }
}

/// Whether a launch's output is large, and it moves so much that the output would not stay in the caches anyway.
pub fn should_stream(written_bytes: u64, moved_bytes: u64) -> bool {
    let cache = last_level_cache_bytes();
    written_bytes > cache / 4 && moved_bytes > cache / 8 * 7 && streaming_pays()
}

/// On Intel's servers before Ice Lake one core streams slower than it stores, until many cores fill the memory bus.
fn streaming_pays() -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") && !is_x86_feature_detected!("avx512vbmi") {
        return crate::num_threads().is_ok_and(|threads| threads >= 8);
    }
    true
}

/// The size of the first CPU's largest cache, or a common size where the system does not say.
pub fn last_level_cache_bytes() -> u64 {
    last_level_cache().0
}

/// What each of `threads` threads has of the last-level cache.
pub fn cache_share(threads: usize) -> u64 {
    let (bytes, sharers) = last_level_cache();
    bytes / sharers.min(threads as u64).max(1)
}

/// Its bytes, and how many CPUs share it.
fn last_level_cache() -> (u64, u64) {
    static CACHE: OnceLock<(u64, u64)> = OnceLock::new();
    let describe = |index| {
        let read = |name| fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
        let bytes = read("size")?.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10;
        Some((bytes, read("shared_cpu_map").map_or(u64::MAX, |map| count_cpus(&map))))
    };
    *CACHE.get_or_init(|| (0..8).filter_map(describe).max().unwrap_or((32 << 20, u64::MAX)))
}

fn count_cpus(hexadecimal_mask: &str) -> u64 {
    hexadecimal_mask.chars().filter_map(|digit| digit.to_digit(16)).map(|bits| u64::from(bits.count_ones())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpus_of_a_mask_are_counted() {
        assert_eq!(count_cpus("000000ff,00000103\n"), 11);
    }

    #[test]
    fn only_levels_up_to_the_hosts_can_be_selected() {
        assert_eq!(select("", Level::Avx2), Ok(Level::Avx2));
        assert_eq!(select("baseline", Level::Avx2), Ok(Level::Baseline));
        assert_eq!(select("avx512", Level::Avx2).unwrap_err(), "this CPU cannot run avx512; it runs baseline, avx2");
        assert!(select("neon", Level::Avx512Bf16).is_err());
        assert!(select("baseline", Level::Neon).is_err());
        assert!(select("sse9", Level::Avx2).unwrap_err().contains("unknown CPU level"));
    }
}
