//! What a recording's header has to tell its reader.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_trace::spool::{self, Header, Quota};

pub fn dropped(header: &Header) -> [u64; 3] {
    [Quota::Ranges, Quota::Operators, Quota::Gpu].map(|quota| header.budget(quota).dropped.load(Relaxed))
}

pub fn of(header: &Header) -> Vec<String> {
    let mut notes = vec![];
    let [ranges, operators, gpu] = dropped(header);
    match header.errno.load(Relaxed) {
        0 => {
            let too_deep = format!(" or for nesting {} deep", spool::MAX_DEPTH);
            let kinds = [
                (ranges, "ranges and marks", too_deep.as_str()),
                (operators, "of the frameworks' operators", ""),
                (gpu, "of the GPU's launches, kernels and copies", ""),
            ];
            notes.extend(kinds.into_iter().filter(|it| it.0 > 0).map(|(count, what, or)| {
                format!(
                    "{count} {what} were dropped, for coming after the most that are kept{or}. Record a window, or \
                     raise the limit."
                )
            }));
        }
        errno => notes.push(format!(
            "{} ranges and marks were dropped, and some ends may be missing, because the recording could not be \
             written: {}.",
            ranges + operators + gpu,
            io::Error::from_raw_os_error(errno)
        )),
    }
    match (header.window(), header.occurrences.load(Relaxed)) {
        (Some(spool::Window { pattern, .. }), 0) => {
            notes.push(format!("The window never opened: no range matched \"{pattern}\". * stands for any text."));
        }
        (Some(spool::Window { pattern, skip, .. }), seen) if seen <= skip => notes.push(format!(
            "The window never opened: \"{pattern}\" occurred {seen} times, and {skip} were to be skipped."
        )),
        (None, 0) if header.has_capture_range() => notes.push(
            "The capture range never began: the program called none of nvprof_start, torch.cuda.profiler.start and \
             cudaProfilerStart."
                .into(),
        ),
        _ => {}
    }
    notes
}
