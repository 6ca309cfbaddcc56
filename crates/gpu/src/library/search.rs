//! Where a library is looked for, and the account of a search that failed.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};

use super::{Handle, Loaded, Spec, loader};
use crate::error::Result;
use crate::{Error, Vendor};

pub fn find(spec: &Spec) -> Result<Loaded> {
    let mut search = Search { spec, in_process: loader::loaded(), tried: Vec::new(), folders: Vec::new() };
    let found = search.run();
    let mut refused = search.tried.iter().filter(|attempt| attempt.exists);
    if let Some((handle, path)) = found {
        // A copy that a flag names must not be passed over in silence.
        let named = refused.filter(|attempt| spec.flags.contains(&attempt.source));
        let passed_over =
            named.map(|it| format!("{} names {}, which does not load: {}", it.source, it.path, it.reason));
        return Ok(Loaded { handle, path, passed_over: passed_over.collect() });
    }
    let tried: String =
        search.tried.iter().map(|it| format!("\n  {} ({}): {}", it.path, it.source, it.reason)).collect();
    let (name, vendor, flag) = (spec.name, spec.vendor, spec.flags[0]);
    let message = format!("cannot load {vendor}'s {name}. Install it, or set {flag} to its folder. Tried:{tried}");
    Err(if refused.next().is_some() { Error::BadLibrary(message) } else { Error::NoLibrary(message) })
}

/// Says which of the library's flags point nowhere.
pub fn stray_flags(spec: &Spec) -> Vec<String> {
    let stray = |(rank, flag): (usize, &&str)| {
        let folder = variable(flag)?;
        // A toolkit's flag covers several libraries, so its folder may well lack one.
        let is_own = rank == 0 && spec.flags.len() > 1;
        let lacks_it = || below(&folder).iter().all(|folder| matching(spec, entries(folder)).is_empty());
        let problem = match folder.is_dir() {
            false => "is no folder".into(),
            true if is_own && lacks_it() => format!("has no {}", spec.name),
            true => return None,
        };
        Some(format!("{flag} is {}, which {problem}", folder.display()))
    };
    spec.flags.iter().enumerate().filter_map(stray).collect()
}

struct Attempt {
    path: String,
    source: &'static str,
    reason: String,
    /// Whether a file was there, and was refused.
    exists: bool,
}

struct Search<'a> {
    spec: &'a Spec,
    in_process: Vec<PathBuf>,
    tried: Vec<Attempt>,
    folders: Vec<PathBuf>,
}

type Found = Option<(Handle, PathBuf)>;

impl Search<'_> {
    fn run(&mut self) -> Found {
        let (homes, usual): (&[_], &[_]) = match self.spec.vendor {
            Vendor::Nvidia => (&["CUDA_HOME", "CUDA_PATH"], &["/usr/local/cuda", "/usr/lib/wsl"]),
            Vendor::Amd => (&["ROCM_PATH", "HIP_PATH"], &["/opt/rocm"]),
        };
        self.already_loaded()
            .or_else(|| self.spec.flags.iter().chain(homes).find_map(|name| self.under(&variable(name)?, name)))
            .or_else(|| self.wheel_folders().iter().find_map(|folder| self.inside(folder, "pip")))
            .or_else(|| conda_prefixes().iter().find_map(|prefix| self.inside(&prefix.join("lib"), "conda")))
            .or_else(|| self.on_loader_path())
            .or_else(|| usual.iter().find_map(|folder| self.under(Path::new(folder), "the usual place")))
    }

    /// A second copy would know nothing of the first one's streams and memory.
    fn already_loaded(&mut self) -> Found {
        let copies = matching(self.spec, self.in_process.clone());
        copies.iter().find_map(|path| self.open(path, "already loaded"))
    }

    fn on_loader_path(&mut self) -> Found {
        let mut names = self.spec.files.iter().flat_map(|(stem, majors)| {
            majors.iter().map(move |major| format!("{stem}.so.{major}")).chain([format!("{stem}.so")])
        });
        names.find_map(|name| self.open(Path::new(&name), "the loader's path"))
    }

    fn under(&mut self, root: &Path, source: &'static str) -> Found {
        below(root).iter().find_map(|folder| self.inside(folder, source))
    }

    fn inside(&mut self, folder: &Path, source: &'static str) -> Found {
        if self.folders.iter().any(|seen| seen == folder) {
            return None;
        }
        self.folders.push(folder.into());
        let files = matching(self.spec, entries(folder));
        if files.is_empty() {
            let reason = match folder.read_dir() {
                Ok(_) => format!("it has no {}.so", self.spec.files[0].0),
                Err(error) => error.to_string(),
            };
            self.tried.push(Attempt { path: folder.display().to_string(), source, reason, exists: false });
        }
        files.iter().find_map(|path| self.open(path, source))
    }

    fn open(&mut self, path: &Path, source: &'static str) -> Found {
        let attempt = |reason: String| {
            let exists = !reason.starts_with("cannot open shared object file");
            Attempt { path: path.display().to_string(), source, reason, exists }
        };
        loader::open(path).map_err(|reason| self.tried.push(attempt(reason))).ok()
    }

    fn wheel_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for site in site_packages(&self.in_process) {
            match (self.spec.vendor, self.spec.wheel) {
                (Vendor::Nvidia, None) => {}
                (Vendor::Nvidia, Some(own)) => {
                    // From CUDA 13 on, most wheels share one folder, such as `cu13`.
                    folders.extend(starting(&site.join("nvidia"), "cu1").into_iter().rev());
                    folders.push(site.join("nvidia").join(own));
                }
                (Vendor::Amd, _) => {
                    folders.extend(starting(&site, "_rocm_sdk_"));
                    folders.push(site.join("torch"));
                }
            }
        }
        let mut folders: Vec<_> = folders.iter().map(|folder| folder.join("lib")).collect();
        // Triton brings a copy for its own profiler.
        if self.spec.wheel == Some("cuda_cupti") {
            folders
                .extend(site_packages(&self.in_process).iter().map(|it| it.join("triton/backends/nvidia/lib/cupti")));
        }
        folders
    }
}

/// Those that are the library: by its best name, then newest first.
fn matching(spec: &Spec, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let rank = |path: &PathBuf| {
        let name = path.file_name()?.to_str()?;
        spec.files.iter().enumerate().find_map(|(rank, (stem, _))| Some((rank, Reverse(major_version(name, stem)?))))
    };
    paths.retain(|path| rank(path).is_some());
    paths.sort_by_key(rank);
    paths.dedup_by_key(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
    paths
}

/// Some number if `file` is `stem`'s, and 0 if it has no version. Wheels rename their copies, as in
/// `libnvrtc-a34b3233.so.12`, but `libnvrtc-builtins.so` is another library.
fn major_version(file: &str, stem: &str) -> Option<u32> {
    let (tag, version) = file.strip_prefix(stem)?.split_once(".so")?;
    let is_hash = |tag: &str| tag.len() == 8 && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !tag.is_empty() && !tag.strip_prefix('-').is_some_and(is_hash) {
        return None;
    }
    if version.is_empty() { Some(0) } else { version.strip_prefix('.')?.split('.').next()?.parse().ok() }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A flag may name the libraries' folder, or the one above it.
fn below(root: &Path) -> Vec<PathBuf> {
    let inner =
        ["lib64", "lib", "extras/CUPTI/lib64"].map(|name| root.join(name)).into_iter().filter(|folder| folder.is_dir());
    [root.into()].into_iter().chain(inner).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn starting(folder: &Path, start: &str) -> Vec<PathBuf> {
    let starts = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    entries(folder).into_iter().filter(starts).collect()
}

/// The environment of the running program, if it was started by its full path, and then the active ones.
fn prefixes() -> impl Iterator<Item = PathBuf> {
    let program = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
    let own = program.and_then(|path| Some(path.parent()?.parent()?.into()));
    [own, variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")].into_iter().flatten()
}

fn conda_prefixes() -> Vec<PathBuf> {
    prefixes().filter(|prefix| prefix.join("conda-meta").is_dir()).collect()
}

/// Found without asking Python, which a C program does not have.
fn site_packages(in_process: &[PathBuf]) -> Vec<PathBuf> {
    let is_site = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let of_loaded = in_process.iter().filter_map(|path| path.ancestors().find(is_site)).map(PathBuf::from);
    let pythons = prefixes().flat_map(|prefix| starting(&prefix.join("lib"), "python3"));
    let mut sites = Vec::new();
    for site in of_loaded.chain(pythons.map(|python| python.join("site-packages"))) {
        if site.is_dir() && !sites.contains(&site) {
            sites.push(site);
        }
    }
    sites
}
