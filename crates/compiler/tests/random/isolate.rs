//! Runs a job in a child process, so that a crash or a hang is a result like any other.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const TIME_LIMIT_SECONDS: u32 = 60;

/// The job announces each stage that it enters. An error is the last stage, a colon, and what went wrong.
pub fn isolate(job: impl FnOnce(&dyn Fn(&str)) -> Result<(), String>) -> Result<(), String> {
    let (mut reader, writer) = std::io::pipe().expect("a pipe");
    // SAFETY: this test has no harness and its parent process starts no thread, so the child inherits no held lock.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "cannot fork");
    if child == 0 {
        let panics = writer.try_clone().expect("a pipe");
        std::panic::set_hook(Box::new(move |panic| _ = write!(&panics, "{panic}")));
        // SAFETY: these set only this process's timer and limit.
        unsafe {
            libc::alarm(TIME_LIMIT_SECONDS);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        }
        let job = || job(&|stage| _ = write!(&writer, "\0{stage}: ")).map_err(|problem| write!(&writer, "{problem}"));
        let passed = matches!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)), Ok(Ok(())));
        // SAFETY: the child must not return into its parent's code.
        unsafe { libc::_exit((!passed).into()) };
    }
    drop(writer);
    let (mut log, mut status) = (String::new(), 0);
    reader.read_to_string(&mut log).expect("the child's log");
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    let (last, status) = (log.rsplit('\0').next().unwrap_or_default(), ExitStatus::from_raw(status));
    match status.signal() {
        None if status.success() => Ok(()),
        None => Err(last.into()),
        Some(libc::SIGALRM) => Err(format!("{last}no end after {TIME_LIMIT_SECONDS} s")),
        Some(_) => Err(format!("{last}{status}")),
    }
}
