//! Writes one thread's records.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::spool::{self, CHUNK_BYTES, ChunkHeader, HEAD_BYTES, Mapping, RECORDS_START, Spool, Tag};

/// A record, with its extra bytes in two parts.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub tag: Tag,
    pub kind: u8,
    pub number: u32,
    pub name: &'a [u8],
    pub extra: [&'a [u8]; 2],
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(tag: Tag, number: u32, name: &'a [u8]) -> Self {
        Draft { tag, kind: 0, number, name: spool::cut(name), extra: [&[], &[]] }
    }
}

pub struct Stream {
    chunk: Mapping,
    /// Where the next record goes.
    at: usize,
}

impl Stream {
    pub fn new(spool: &Spool) -> io::Result<Stream> {
        let (file, number) = spool.append(&vec![0; CHUNK_BYTES])?;
        let stream = Stream { chunk: Mapping::new(&file, number)?, at: RECORDS_START };
        // SAFETY: the chunk is ours alone.
        unsafe { stream.chunk.0.cast::<ChunkHeader>().as_mut().stream = number };
        Ok(stream)
    }

    #[inline(always)]
    pub fn write(&mut self, spool: &Spool, draft: Draft) -> io::Result<()> {
        let Draft { tag, kind, number, name, extra } = draft;
        let extra_bytes = extra[0].len() + extra[1].len();
        let size = HEAD_BYTES + name.len() + extra_bytes;
        // A copy's time falls outside the range that it is made for.
        let mut time = spool.header().clock.now();
        if self.at + size > CHUNK_BYTES {
            self.copy_out(spool)?;
            if !matches!(tag, Tag::Pop | Tag::End) {
                time = spool.header().clock.now();
            }
        }
        // SAFETY: only this thread writes to the chunk, and texts are cut so that any record fits an empty one.
        let record = unsafe { std::slice::from_raw_parts_mut(self.chunk.0.as_ptr().add(self.at), size) };
        let (head, mut rest) = record.split_at_mut(HEAD_BYTES);
        head[..8].copy_from_slice(&spool::first_word(tag, kind, name.len(), extra_bytes, number).to_le_bytes());
        head[8..].copy_from_slice(&time.to_le_bytes());
        for part in [name, extra[0], extra[1]] {
            if !part.is_empty() {
                let place;
                (place, rest) = rest.split_at_mut(part.len());
                place.copy_from_slice(part);
            }
        }
        self.at += size;
        self.header().used.store((self.at - RECORDS_START) as u64, Release);
        Ok(())
    }

    /// A death part of the way through leaves the same records twice, which the reader sees by their sequence.
    #[cold]
    fn copy_out(&mut self, spool: &Spool) -> io::Result<()> {
        // SAFETY: only this thread writes to the chunk.
        spool.append(unsafe { std::slice::from_raw_parts(self.chunk.0.as_ptr(), CHUNK_BYTES) })?;
        self.at = RECORDS_START;
        self.header().used.store(0, Relaxed);
        self.header().sequence.fetch_add(1, Release);
        Ok(())
    }

    #[inline]
    fn header(&self) -> &ChunkHeader {
        // SAFETY: the chunk is aligned, and any bytes make a header.
        unsafe { self.chunk.0.cast().as_ref() }
    }
}
