//! Machine code as text, for people.

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use crate::code::MachineCode;
use crate::target::{Family, Target};

impl MachineCode {
    /// One instruction a line, with its offset: Intel's syntax on x86-64, and 32-bit words elsewhere.
    pub fn disassembly(&self, target: &Target) -> String {
        let (code, mut text) = (&self.bytes[..self.instruction_bytes], String::new());
        let mut line =
            |offset: u64, instruction: &str| writeln!(text, "{offset:6x}  {instruction}").expect("a string grows");
        if target.family() == Family::X86 {
            let mut formatter = IntelFormatter::new();
            let options = formatter.options_mut();
            options.set_hex_prefix("0x");
            options.set_hex_suffix("");
            options.set_uppercase_hex(false);
            options.set_branch_leading_zeros(false);
            options.set_space_after_operand_separator(true);
            for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
                let mut formatted = String::new();
                formatter.format(&instruction, &mut formatted);
                line(instruction.ip(), &formatted);
            }
        } else {
            for (index, word) in code.chunks(4).enumerate() {
                line(index as u64 * 4, &word.iter().rev().map(|byte| format!("{byte:02x}")).collect::<String>());
            }
        }
        text
    }
}
