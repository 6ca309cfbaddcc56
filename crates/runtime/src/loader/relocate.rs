//! The relocations of position-independent code in the small code model, for each machine.

use object::elf::{self, RelocationType};

pub const STUB_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    X86_64,
    Aarch64,
}

/// What a relocation refers to.
#[derive(Clone, Copy)]
pub struct Target {
    pub symbol: u64,
    /// The address of a word that holds `symbol`.
    pub slot: u64,
    pub addend: i64,
}

impl Machine {
    pub const HOST: Machine = if cfg!(target_arch = "x86_64") { Machine::X86_64 } else { Machine::Aarch64 };

    /// Code that jumps to `address`, which may be too far away for a direct call.
    pub fn stub(self, address: u64) -> [u8; STUB_BYTES] {
        let jump: u64 = match self {
            Machine::X86_64 => 0xcccc_0000_0002_25ff,  // jmp [rip + 2]
            Machine::Aarch64 => 0xd61f_0200_5800_0050, // ldr x16, . + 8; br x16
        };
        (u128::from(address) << 64 | u128::from(jump)).to_le_bytes()
    }

    /// Patches the start of `bytes`, which will be at address `place`.
    pub fn relocate(self, kind: RelocationType, bytes: &mut [u8], place: u64, target: Target) -> Result<(), String> {
        use Machine::*;
        let symbol = target.symbol.wrapping_add_signed(target.addend);
        let slot = target.slot.wrapping_add_signed(target.addend);
        let distance = |to: u64| to.wrapping_sub(place) as i64;
        let pages = |to: u64| (to >> 12) as i64 - (place >> 12) as i64;
        let low_bits = |of: u64, scale: u32| (0xfff << 10, (of as u32 & 0xfff) >> scale << 10);
        let adr = |value: u32| (0x60ff_ffe0, (value & 3) << 29 | value >> 2 << 5);
        let (mask, bits) = match (self, kind) {
            (X86_64, elf::R_X86_64_64) | (Aarch64, elf::R_AARCH64_ABS64) => {
                *field(bytes)? = symbol.to_le_bytes();
                return Ok(());
            }
            (X86_64, elf::R_X86_64_PC64) | (Aarch64, elf::R_AARCH64_PREL64) => {
                *field(bytes)? = distance(symbol).to_le_bytes();
                return Ok(());
            }
            (X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32) | (Aarch64, elf::R_AARCH64_PREL32) => {
                (!0, narrow(distance(symbol), 32)?)
            }
            (X86_64, elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX) => {
                (!0, narrow(distance(slot), 32)?)
            }
            (Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => {
                (0x03ff_ffff, narrow(distance(symbol) >> 2, 26)?)
            }
            (Aarch64, elf::R_AARCH64_ADR_PREL_LO21) => adr(narrow(distance(symbol), 21)?),
            (Aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => adr(narrow(pages(symbol), 21)?),
            (Aarch64, elf::R_AARCH64_ADR_GOT_PAGE) => adr(narrow(pages(slot), 21)?),
            (Aarch64, elf::R_AARCH64_LD64_GOT_LO12_NC) => low_bits(slot, 3),
            (Aarch64, elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC) => low_bits(symbol, 0),
            (Aarch64, elf::R_AARCH64_LDST16_ABS_LO12_NC) => low_bits(symbol, 1),
            (Aarch64, elf::R_AARCH64_LDST32_ABS_LO12_NC) => low_bits(symbol, 2),
            (Aarch64, elf::R_AARCH64_LDST64_ABS_LO12_NC) => low_bits(symbol, 3),
            (Aarch64, elf::R_AARCH64_LDST128_ABS_LO12_NC) => low_bits(symbol, 4),
            _ => return Err(format!("relocation {kind:?} is not supported on {self:?}")),
        };
        let word = field(bytes)?;
        *word = (u32::from_le_bytes(*word) & !mask | bits).to_le_bytes();
        Ok(())
    }
}

fn field<const N: usize>(bytes: &mut [u8]) -> Result<&mut [u8; N], String> {
    bytes.first_chunk_mut().ok_or_else(|| "a relocation lies outside its section".into())
}

/// The low `width` bits of `value`, which must fit them as a signed number.
fn narrow(value: i64, width: u32) -> Result<u32, String> {
    match value >> (width - 1) {
        0 | -1 => Ok(value as u32 & u32::MAX >> (32 - width)),
        _ => Err("a relocation's target is out of reach".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(kind: RelocationType, instruction: u32, place: u64, symbol: u64) -> Result<u32, String> {
        let mut bytes = instruction.to_le_bytes();
        Machine::Aarch64.relocate(kind, &mut bytes, place, Target { symbol, slot: 0, addend: 0 })?;
        Ok(u32::from_le_bytes(bytes))
    }

    #[test]
    fn aarch64_fields_land_in_their_bits() {
        // bl . - 8
        assert_eq!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, 0x1008, 0x1000), Ok(0x97ff_fffe));
        // adrp x8, . + 5 pages
        assert_eq!(patched(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 0x1ffc, 0x6010), Ok(0xb000_0028));
        // ldr q0, [x8, #0x120]
        assert_eq!(patched(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0100, 0, 0x6120), Ok(0x3dc0_4900));
        assert!(patched(elf::R_AARCH64_CALL26, 0x9400_0000, 0, 1 << 27).is_err());
    }
}
