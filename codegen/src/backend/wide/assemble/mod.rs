//! x86-64 instructions as bytes, in the formats of Intel's manual (volume 2, chapter 2).
//!
//! The build script takes each instruction's form from `iced-x86`. That crate's own encoder builds its tables on the
//! heap at each start, which takes as long as all the rest of a small kernel's way through the back end.

use iced_x86::Code;

use super::machine::View;

pub const RSP: u8 = 4;
pub const RBP: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8, View),
    Memory(Address),
    /// A number, or a jump's target as an offset in the bytes.
    Immediate(i64),
}

/// With neither a base nor an index, it counts from the instruction's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<u8>,
    /// A register, and the factor on it.
    pub index: Option<(u8, View, u8)>,
    pub displacement: i32,
    pub broadcast: bool,
}

impl Operand {
    pub fn at(base: u8, displacement: i32) -> Self {
        Operand::Memory(Address { base: Some(base), displacement, ..Address::default() })
    }
}

/// Where an operand goes in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Slot {
    Unused,
    Reg(View),
    Rm(View),
    RmOrMemory(View),
    Memory,
    /// Memory with a vector of indices.
    Elements(View),
    Vvvv(View),
    Opcode(View),
    LastByte(View),
    /// Of that many bytes.
    Immediate(u8),
    Target(u8),
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    /// A narrow instruction works on 16 bits.
    Legacy {
        narrow: bool,
    },
    Vex {
        length: u8,
    },
    /// A one-byte displacement counts in the first unit, or with a broadcast in the second, which is 0 if there is none.
    Evex {
        length: u8,
        units: [u8; 2],
    },
}

#[derive(Clone, Copy, Debug)]
struct Form {
    encoding: Encoding,
    w: bool,
    /// As the `pp` and `mmm` fields number them.
    prefix: u8,
    map: u8,
    opcode: u8,
    /// The ModRM byte before the operands go in, if it is part of the opcode.
    modrm: Option<u8>,
    slots: [Slot; 4],
}

/// By `Code`.
static FORMS: &[Option<Form>] = &include!(concat!(env!("OUT_DIR"), "/forms.rs"));

/// The operands, sorted into the fields of the encoding. A register's number has up to five bits.
#[derive(Default)]
struct Fields {
    reg: u8,
    vvvv: u8,
    rm: Option<u8>,
    address: Option<Address>,
    in_opcode: u8,
    /// The value and the size of what ends the instruction, and whether it is a target.
    last: (i64, u8, bool),
    /// Without a REX prefix, the byte registers 4 to 7 would be `ah` to `bh`.
    needs_rex: bool,
}

impl Fields {
    fn new(form: &Form, operands: &[Operand]) -> Option<Self> {
        let (units, vectors) =
            if let Encoding::Evex { units, .. } = form.encoding { (units, 32) } else { ([1, 0], 16) };
        let exists = |number: u8, view: View| match view {
            View::Xmm | View::Ymm | View::Zmm => number < vectors,
            View::Mask => number < 8,
            _ => number < 16,
        };
        let mut fields = Fields::default();
        for (&slot, &operand) in form.slots.iter().zip(operands) {
            match operand {
                Operand::Register(number, view) => {
                    fields.needs_rex |= view == View::Byte && number >= 4;
                    match slot {
                        _ if !exists(number, view) => return None,
                        _ if slot == Slot::Reg(view) => fields.reg = number,
                        _ if slot == Slot::Vvvv(view) => fields.vvvv = number,
                        _ if slot == Slot::Rm(view) || slot == Slot::RmOrMemory(view) => fields.rm = Some(number),
                        _ if slot == Slot::Opcode(view) => fields.in_opcode = number,
                        _ if slot == Slot::LastByte(view) => fields.last = (i64::from(number) << 4, 1, false),
                        _ => return None,
                    }
                }
                Operand::Memory(address) => {
                    let has_fitting_index = match (slot, address.index) {
                        (Slot::Elements(wanted), Some((number, view, _))) => view == wanted && exists(number, view),
                        (Slot::Memory | Slot::RmOrMemory(_), index) => {
                            index.is_none_or(|(number, view, _)| view == View::Qword && number != RSP)
                        }
                        _ => false,
                    };
                    fields.address = Some(address);
                    (has_fitting_index && (units[1] > 0 || !address.broadcast)).then_some(())?;
                }
                Operand::Immediate(value) => {
                    let (Slot::Immediate(bytes) | Slot::Target(bytes)) = slot else { return None };
                    fields.last = (value, bytes, slot == Slot::Target(bytes));
                }
            }
        }
        (operands.len() == form.slots.iter().filter(|&&slot| slot != Slot::Unused).count()).then_some(fields)
    }
}

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    /// Where the displacement of the last address is.
    pub last_displacement: usize,
}

impl Assembler {
    /// The operands are in the order of Intel's syntax. It fails if the instruction has no form for them.
    pub fn push(&mut self, code: Code, operands: &[Operand]) -> Result<(), String> {
        self.push_masked(code, operands, None)
    }

    /// With the mask register for the lanes that it writes, and whether it zeroes the others.
    pub fn push_masked(&mut self, code: Code, operands: &[Operand], mask: Option<(u8, bool)>) -> Result<(), String> {
        let written = FORMS[code as usize].and_then(|form| self.write(&form, &Fields::new(&form, operands)?, mask));
        written.ok_or_else(|| format!("{code:?} of {operands:?}"))
    }

    fn write(&mut self, form: &Form, fields: &Fields, mask: Option<(u8, bool)>) -> Option<()> {
        let &Fields { reg, vvvv, rm, address, in_opcode, last: (mut last, last_bytes, is_target), needs_rex } = fields;
        let Address { base, index, broadcast, .. } = address.unwrap_or_default();
        let (low, index) = (rm.or(base).unwrap_or(in_opcode), index.map_or(0, |index| index.0));
        // The fourth bits of the registers. With a register operand, X is its fifth.
        let rxb = (reg & 8) >> 1 | (index & 8) >> 2 | (low & 16) >> 3 | (low & 8) >> 3;
        let (w, tail) = (u8::from(form.w), (!vvvv & 15) << 3 | form.prefix);
        let mut unit = 1;
        match form.encoding {
            Encoding::Evex { length, units } => {
                let (mask, zeroing) = mask.unwrap_or_default();
                let flags = u8::from(zeroing) << 7 | length << 5 | u8::from(broadcast) << 4;
                let last = flags | (!(vvvv | index) & 16) >> 1 | mask;
                self.bytes.extend([0x62, !rxb << 5 | !reg & 16 | form.map, w << 7 | tail | 4, last]);
                unit = units[usize::from(broadcast)];
            }
            _ if mask.is_some() => return None,
            Encoding::Vex { length } if form.map == 1 && w == 0 && rxb & 3 == 0 => {
                self.bytes.extend([0xc5, (!rxb & 4) << 5 | tail | length << 2])
            }
            Encoding::Vex { length } => self.bytes.extend([0xc4, !rxb << 5 | form.map, w << 7 | tail | length << 2]),
            Encoding::Legacy { narrow } => {
                self.bytes.extend(narrow.then_some(0x66));
                self.bytes.extend([None, Some(0x66), Some(0xf3), Some(0xf2)][usize::from(form.prefix)]);
                self.bytes.extend((needs_rex || w | rxb != 0).then_some(0x40 | w << 3 | rxb));
                self.bytes.extend([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][usize::from(form.map)]);
            }
        }
        self.bytes.push(form.opcode | in_opcode & 7);
        let modrm = form.modrm.unwrap_or(0xc0) | (reg & 7) << 3;
        match (address, rm) {
            (Some(address), _) => self.address(modrm & 0x38, address, unit.into()),
            (None, Some(rm)) => self.bytes.push(modrm | rm & 7),
            (None, None) => self.bytes.extend(form.modrm),
        }
        if is_target {
            last -= self.bytes.len() as i64 + i64::from(last_bytes);
            (last_bytes > 1 || i8::try_from(last).is_ok()).then_some(())?;
        }
        self.bytes.extend(&last.to_le_bytes()[..last_bytes.into()]);
        Some(())
    }

    /// Writes the ModRM byte, whose middle field is `reg`, and the SIB byte and the displacement.
    fn address(&mut self, reg: u8, Address { base, index, displacement, .. }: Address, unit: i32) {
        let short = i8::try_from(displacement / unit).ok().filter(|_| displacement % unit == 0);
        // The number of `rbp` without a displacement means no base, and that of `rsp` a SIB byte, or no index in one.
        let (mode, value, bytes) = match (base, short) {
            (None, _) => (0, displacement, 4),
            (Some(base), Some(0)) if base & 7 != RBP => (0, 0, 0),
            (_, Some(short)) => (0x40, short.into(), 1),
            (_, None) => (0x80, displacement, 4),
        };
        let base = base.unwrap_or(RBP) & 7;
        match index.or((base == RSP).then_some((RSP, View::Qword, 1))) {
            Some((index, _, scale)) => {
                self.bytes.extend([mode | reg | RSP, (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base])
            }
            None => self.bytes.push(mode | reg | base),
        }
        self.last_displacement = self.bytes.len();
        self.bytes.extend(&value.to_le_bytes()[..bytes]);
    }
}

#[cfg(test)]
mod tests;
