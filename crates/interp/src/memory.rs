//! The memory that a kernel runs on.

/// One active lane's access.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: u64,
    pub bytes: u32,
    pub program: u64,
    /// The same for the lanes of one run of one op, and different for any other.
    pub step: u64,
    pub atomic: bool,
}

/// An error gives the reason why the access is refused.
pub trait Memory {
    fn load(&mut self, access: Access) -> Result<u64, String>;
    fn store(&mut self, access: Access, bits: u64) -> Result<(), String>;
}

/// Buffers that lie far apart, with their bounds checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Buffers(Vec<Vec<u8>>);

const SPACING: u64 = 1 << 48;

impl Buffers {
    /// Returns the new buffer's address.
    pub fn add(&mut self, bytes: impl IntoIterator<Item = u8>) -> u64 {
        self.0.push(bytes.into_iter().collect());
        self.0.len() as u64 * SPACING
    }

    /// The buffer that [`Buffers::add`] gave this address.
    pub fn get(&self, address: u64) -> &[u8] {
        &self.0[(address / SPACING) as usize - 1]
    }

    fn bytes(&mut self, Access { address, bytes, .. }: Access) -> Result<&mut [u8], String> {
        let nearest = address.wrapping_add(SPACING / 2) / SPACING;
        let index = nearest.wrapping_sub(1) as usize;
        let buffer = self.0.get_mut(index).ok_or_else(|| format!("{address:#x} is in no buffer"))?;
        let (offset, size) = (address.wrapping_sub(nearest * SPACING) as i64, buffer.len());
        let inside = usize::try_from(offset).ok().and_then(|start| buffer.get_mut(start..start + bytes as usize));
        inside.ok_or_else(|| format!("{bytes} bytes at offset {offset} are outside buffer {index}, of {size} bytes"))
    }
}

impl Memory for Buffers {
    fn load(&mut self, access: Access) -> Result<u64, String> {
        Ok(self.bytes(access)?.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn store(&mut self, access: Access, bits: u64) -> Result<(), String> {
        self.bytes(access)?.copy_from_slice(&bits.to_le_bytes()[..access.bytes as usize]);
        Ok(())
    }
}
