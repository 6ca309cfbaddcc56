//! The file that all processes of a recording write to, and that is turned into a trace afterwards.
//!
//! It is made of chunks: a header, then each thread's records. A thread writes to a chunk that it has mapped, and
//! appends a copy to the file when that is full. The kernel thus holds every record as soon as it is written, and
//! nothing needs flushing when a process dies.

use std::cmp::Ordering;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::Kind;
pub use crate::clock::Clock;

/// Each ends in its format's version, and the last is written. Format 2 only adds fields, tags and kinds.
const MAGICS: [[u8; 16]; 2] = [*b"oarlock-spool-1\n", *b"oarlock-spool-2\n"];
/// A multiple of every page size.
pub const CHUNK_BYTES: usize = 64 << 10;
/// Longer names and configs are cut.
pub const MAX_TEXT_BYTES: usize = 1024;
/// Deeper ranges are dropped, so that pushes without pops take no memory.
pub const MAX_DEPTH: usize = 4096;

/// The spools of the recordings that this process is part of, one a line.
pub fn paths() -> Vec<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    let list = std::env::var_os("_OARLOCK_SPOOLS").unwrap_or_default();
    let lines = list.as_bytes().split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| std::ffi::OsStr::from_bytes(line).into()).collect()
}

/// Which occurrences of a range to record.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    /// `*` stands for any text.
    pub pattern: &'a str,
    pub skip: u64,
    pub count: u64,
}

/// What a recording keeps.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Of each [`Quota`].
    pub max_ranges: u64,
    pub window: Option<Window<'a>>,
    /// Whether only the time from the program's `nvprof_start` to its `nvprof_stop` is recorded.
    pub capture_range: bool,
    pub operators: bool,
    pub gpu: bool,
}

/// These are limited apart, so that a framework's many operators and kernels never crowd out the user's ranges.
#[derive(Clone, Copy, PartialEq)]
pub enum Quota {
    Ranges,
    Operators,
    Gpu,
}

impl Quota {
    pub(crate) const ALL: [Quota; 3] = [Quota::Ranges, Quota::Operators, Quota::Gpu];

    #[inline]
    pub(crate) fn of(kind: u8) -> Quota {
        match kind.cmp(&(Kind::Operator as u8)) {
            Ordering::Less => Quota::Ranges,
            Ordering::Equal => Quota::Operators,
            Ordering::Greater => Quota::Gpu,
        }
    }
}

#[repr(C)]
pub struct Budget {
    /// How many more may be recorded.
    pub(crate) allowance: AtomicU64,
    pub dropped: AtomicU64,
}

/// The first chunk. Any bytes make a valid one.
#[repr(C)]
pub struct Header {
    magic: [u8; 16],
    pub clock: Clock,
    /// When the recording ended, or 0.
    pub end: AtomicU64,
    pub(crate) skip: u64,
    /// 0 if there is no window.
    pub(crate) count: u64,
    pattern_bytes: u64,
    /// In how many processes the window is open.
    pub(crate) open_windows: AtomicU64,
    pattern: [u8; MAX_TEXT_BYTES],
    pub(crate) chunks: AtomicU64,
    ranges: Budget,
    /// The most occurrences of the window's range in any process, or 1 once a capture range has begun.
    pub occurrences: AtomicU64,
    /// The error that stopped a thread from writing, or 0.
    pub errno: AtomicI32,
    operators: Budget,
    gpu: Budget,
    /// Each is 0 or 1, as in [`Options`].
    has_capture_range: u8,
    wants: [u8; 3],
}

impl Header {
    #[inline]
    pub fn budget(&self, quota: Quota) -> &Budget {
        match quota {
            Quota::Ranges => &self.ranges,
            Quota::Operators => &self.operators,
            Quota::Gpu => &self.gpu,
        }
    }

    #[inline]
    pub fn wants(&self, quota: Quota) -> bool {
        self.wants[quota as usize] != 0
    }

    #[inline]
    pub fn has_capture_range(&self) -> bool {
        self.has_capture_range != 0
    }

    /// Whether only a part of the run is recorded.
    pub fn is_bounded(&self) -> bool {
        self.count != 0 || self.has_capture_range()
    }

    pub(crate) fn pattern(&self) -> &[u8] {
        &self.pattern[..(self.pattern_bytes as usize).min(MAX_TEXT_BYTES)]
    }

    pub fn window(&self) -> Option<Window<'_>> {
        let pattern = std::str::from_utf8(self.pattern()).ok()?;
        (self.count != 0).then_some(Window { pattern, skip: self.skip, count: self.count })
    }
}

/// The start of every other chunk.
#[repr(C)]
pub(crate) struct ChunkHeader {
    /// The number of the mapped chunk that these records were written to.
    pub stream: u64,
    /// How many times that chunk had been filled before.
    pub sequence: AtomicU64,
    /// Bytes of records.
    pub used: AtomicU64,
}

pub(crate) const RECORDS_START: usize = size_of::<ChunkHeader>();

/// Returns a chunk's stream, its place in that stream, and its records.
pub fn parse_chunk(chunk: &[u8]) -> Option<(u64, u64, &[u8])> {
    let word = |index: usize| Some(u64::from_le_bytes(*chunk.get(8 * index..)?.first_chunk()?));
    let records = chunk.get(RECORDS_START..)?;
    Some((word(0)?, word(1)?, &records[..records.len().min(word(2)? as usize)]))
}

/// What a record tells. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    /// The records that follow are of this process, whose id is the number.
    Process = 1,
    /// The records that follow are of this thread.
    Thread,
    /// Renames the thread with this id.
    ThreadName,
    ThreadExit,
    /// The number tells domains apart, each of which has a stack of its own. The extra bytes are a user's domain,
    /// or else the grid, bytes, operations and config. A call of a driver has its correlation id for a domain.
    Push,
    Pop,
    /// The extra bytes are the range's id, then its domain.
    Start,
    End,
    Mark,
    /// The process has met the window's range, so what it recorded during other processes' windows was warm-up.
    Restart,
    /// A name for this stream's later activities, which know it by the number.
    Name,
    /// The number is the correlation id of the call that launched it, and the extra bytes are an [`Activity`].
    Activity,
    /// The extra bytes are the wall clock and the recording's clock at one instant.
    Clocks,
    /// The kind is a [`Status`].
    Status,
}

/// What a process says about its recording. The numbers are part of the format.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    /// The name is a sentence for the report.
    Note = 0,
    /// A vendor's library holds activities that a sudden end would lose.
    Tracing = 1,
    Flushed = 2,
    /// The number counts activities that the vendor's library dropped, or that had not ended.
    Lost = 3,
}

/// A kernel, copy or fill on a GPU.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub device: u32,
    pub stream: u32,
    /// Nanoseconds of the wall clock.
    pub start: u64,
    pub end: u64,
    pub grid: [u32; 3],
    pub bytes: u64,
}

impl Activity {
    pub(crate) fn encode(&self, name: u32) -> [[u8; 8]; 6] {
        let &Activity { device, stream, start, end, grid: [x, y, z], bytes } = self;
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [pair(device, stream), start, end, pair(x, y), pair(z, name), bytes].map(u64::to_le_bytes)
    }

    /// Also returns the number of its name.
    pub fn decode(extra: &[u8]) -> Option<(Activity, u32)> {
        let [place, start, end, xy, z_and_name, bytes] = extra.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let [[device, stream], [x, y], [z, name]] = [place, xy, z_and_name].map(|it| [it as u32, (it >> 32) as u32]);
        Some((Activity { device, stream, start, end, grid: [x, y, z], bytes }, name))
    }
}

/// What a record's length allows. A C++ symbol must be whole to be read.
pub(crate) const MAX_SYMBOL_BYTES: usize = 0xfff;

pub(crate) const HEAD_BYTES: usize = 16;

/// From the lowest bit: 4 for the tag, 4 for the kind, 12 for each of the two lengths, then the number.
#[inline]
pub(crate) fn first_word(tag: Tag, kind: u8, name_bytes: usize, extra_bytes: usize, number: u32) -> u64 {
    tag as u64
        | u64::from(kind & 15) << 4
        | (name_bytes as u64) << 8
        | (extra_bytes as u64) << 20
        | u64::from(number) << 32
}

/// On disk: the first word, the time, the name and the extra bytes.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub tag: Tag,
    pub kind: u8,
    pub number: u32,
    pub time: u64,
    pub name: &'a [u8],
    pub extra: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the next record off `bytes`, if a whole one is there.
    pub fn parse(bytes: &mut &'a [u8]) -> Option<Record<'a>> {
        use Tag::*;
        let (word, rest) = bytes.split_first_chunk().map(|(word, rest)| (u64::from_le_bytes(*word), rest))?;
        let (time, rest) = rest.split_first_chunk().map(|(time, rest)| (u64::from_le_bytes(*time), rest))?;
        let (name, rest) = rest.split_at_checked(word as usize >> 8 & 0xfff)?;
        let (extra, rest) = rest.split_at_checked(word as usize >> 20 & 0xfff)?;
        *bytes = rest;
        let tags = [
            Process, Thread, ThreadName, ThreadExit, Push, Pop, Start, End, Mark, Restart, Name, Activity, Clocks,
            Status,
        ];
        let tag = *tags.get((word as usize & 15).checked_sub(1)?)?;
        Some(Record { tag, kind: word as u8 >> 4, number: (word >> 32) as u32, time, name, extra })
    }
}

/// One chunk of the file, shared with every process that maps it.
pub(crate) struct Mapping(pub NonNull<u8>);

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping gives out only the header, whose changing fields are atomic.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The chunk must have been written, since touching a hole in a full file system is fatal.
    pub fn new(file: &File, chunk: u64) -> io::Result<Mapping> {
        let (access, offset) = (libc::PROT_READ | libc::PROT_WRITE, (chunk * CHUNK_BYTES as u64) as libc::off_t);
        // SAFETY: it makes a new mapping, and changes no other.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), CHUNK_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), offset)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => NonNull::new(start.cast()).map(Mapping).ok_or_else(io::Error::last_os_error),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        unsafe { libc::munmap(self.0.as_ptr().cast(), CHUNK_BYTES) };
    }
}

/// An open spool. It keeps no descriptor, since the recorded program may close any.
pub struct Spool {
    pub(crate) path: PathBuf,
    header: Mapping,
}

impl Spool {
    /// Fills the empty file at `path`.
    pub fn create(path: &Path, options: Options) -> io::Result<()> {
        let Options { max_ranges, window, capture_range, operators, gpu } = options;
        let Window { pattern, skip, count } = window.unwrap_or(Window { pattern: "", skip: 0, count: 0 });
        let file = open(path)?;
        file.write_all_at(&vec![0; CHUNK_BYTES], 0)?;
        let mapping = Mapping::new(&file, 0)?;
        // SAFETY: nobody else knows of the file yet.
        let header = unsafe { mapping.0.cast::<Header>().as_mut() };
        let pattern = cut(pattern.as_bytes());
        header.pattern[..pattern.len()].copy_from_slice(pattern);
        (header.pattern_bytes, header.skip, header.count) = (pattern.len() as u64, skip, count);
        header.clock = Clock::choose();
        for quota in Quota::ALL {
            header.budget(quota).allowance.store(max_ranges, Relaxed);
        }
        (header.has_capture_range, header.wants) = (capture_range.into(), [true, operators, gpu].map(u8::from));
        (header.chunks, header.magic) = (1.into(), MAGICS[1]);
        Ok(())
    }

    pub fn open(path: &Path) -> io::Result<Spool> {
        let (file, mut magic) = (open(path)?, [0; 16]);
        if file.metadata()?.len() < CHUNK_BYTES as u64
            || file.read_exact_at(&mut magic, 0).is_err()
            || !MAGICS.contains(&magic)
        {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "it is cut short, or from another release of Oarlock",
            ));
        }
        Ok(Spool { path: path.to_owned(), header: Mapping::new(&file, 0)? })
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the chunk is aligned and large enough, and what changes in it is atomic.
        unsafe { self.header.0.cast().as_ref() }
    }

    /// Ends the recording, also for processes that live on.
    pub fn close(&self) {
        _ = self.header().end.compare_exchange(0, self.header().clock.now(), Relaxed, Relaxed);
    }

    /// Adds a chunk at the end, and returns its number.
    pub(crate) fn append(&self, chunk: &[u8]) -> io::Result<(File, u64)> {
        let file = open(&self.path)?;
        let number = self.header().chunks.fetch_add(1, Relaxed);
        file.write_all_at(chunk, number * CHUNK_BYTES as u64)?;
        Ok((file, number))
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(path)
}

/// Keeps UTF-8 characters whole.
#[inline]
pub(crate) fn cut(text: &[u8]) -> &[u8] {
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    let is_start = |&at: &usize| text[at] & 0xc0 != 0x80;
    &text[..(MAX_TEXT_BYTES - 3..=MAX_TEXT_BYTES).rfind(is_start).unwrap_or(MAX_TEXT_BYTES)]
}
