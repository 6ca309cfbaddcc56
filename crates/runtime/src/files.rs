//! Replaces a file so that readers, and a crash, see all of the old one or all of the new.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    remove_abandoned_drafts(path);
    let (draft, mut file) = new_draft(path)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// The draft is locked while its file is open, which tells it from one whose writer was killed.
fn new_draft(path: &Path) -> io::Result<(PathBuf, File)> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    loop {
        // Containers that share a folder share process ids too.
        let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let draft = with_suffix(path, &format!(".{}-{}-{nanos}.part", std::process::id(), COUNT.fetch_add(1, Relaxed)));
        let file = File::create_new(&draft)?;
        // Where there are no locks, no draft is ever removed.
        _ = file.lock();
        // Another writer may have found it before it was locked.
        if draft.try_exists()? {
            return Ok((draft, file));
        }
    }
}

fn remove_abandoned_drafts(path: &Path) {
    let Some(name) = path.file_name() else { return };
    for entry in fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten() {
        if is_draft_of(name.as_bytes(), entry.file_name().as_bytes())
            && let Ok(file) = OpenOptions::new().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn is_draft_of(name: &[u8], candidate: &[u8]) -> bool {
    let middle = || candidate.strip_prefix(name)?.strip_prefix(b".")?.strip_suffix(b".part");
    let is_number = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    middle().is_some_and(|middle| middle.split(|&byte| byte == b'-').map(is_number).eq([true; 3]))
}
