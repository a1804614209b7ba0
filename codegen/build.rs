//! Lists how each x86-64 instruction is encoded, from `iced-x86`, as the table that `wide::assemble` reads.

use std::error::Error;
use std::path::Path;

use iced_x86::{Code, DecoderOptions, EncodingKind, MandatoryPrefix, OpCodeInfo, OpCodeOperandKind, OpCodeTableKind};

/// The `Slot` of an operand, whose kind has a name such as `ymm_vvvv`, `r64_or_mem` or `imm8sex64`.
fn slot(kind: OpCodeOperandKind) -> Option<String> {
    let name = format!("{kind:?}");
    let view = |class: &str| match class {
        "r8" => Some("Byte"),
        "r16" => Some("Word"),
        "r32" => Some("Dword"),
        "r64" => Some("Qword"),
        "xmm" | "vsib32x" | "vsib64x" => Some("Xmm"),
        "ymm" | "vsib32y" | "vsib64y" => Some("Ymm"),
        "zmm" | "vsib32z" | "vsib64z" => Some("Zmm"),
        "k" => Some("Mask"),
        _ => None,
    };
    Some(match name.split_once('_').unwrap_or((&name, "")) {
        ("mem", "") => "Memory".to_owned(),
        ("imm8" | "imm8sex32" | "imm8sex64", "") => "Immediate(1)".to_owned(),
        ("imm32" | "imm32sex64", "") => "Immediate(4)".to_owned(),
        ("imm64", "") => "Immediate(8)".to_owned(),
        ("br64", bytes) => format!("Target({bytes})"),
        ("mem", index) => format!("Elements(View::{})", view(index)?),
        (class, "reg") => format!("Reg(View::{})", view(class)?),
        (class, "rm") => format!("Rm(View::{})", view(class)?),
        (class, "or_mem") => format!("RmOrMemory(View::{})", view(class)?),
        (class, "vvvv") => format!("Vvvv(View::{})", view(class)?),
        (class, "is4") => format!("LastByte(View::{})", view(class)?),
        (class, "opcode") => format!("Opcode(View::{})", view(class)?),
        _ => return None,
    })
}

/// The `Form` of an instruction, unless it needs something that the assembler lacks.
fn form(info: &OpCodeInfo) -> Option<String> {
    let is_ordinary = info.is_instruction() && info.mode64() && info.decoder_option() == DecoderOptions::NONE;
    if !is_ordinary || info.fwait() || info.address_size() != 0 || info.op_count() > 4 {
        return None;
    }
    let encoding = match info.encoding() {
        EncodingKind::Legacy => {
            let wide = info.operand_size() == 64 && !info.default_op_size64();
            format!("Legacy {{ narrow: {} }}, w: {wide}", info.operand_size() == 16)
        }
        EncodingKind::VEX => format!("Vex {{ length: {} }}, w: {}", info.l(), info.w() == 1),
        EncodingKind::EVEX => {
            // A tuple type has a name such as `N64b4`.
            let tuple = format!("{:?}", info.tuple_type());
            let (whole, element) = tuple[1..].split_once('b').unwrap_or((&tuple[1..], "0"));
            let element = if info.can_broadcast() { element } else { "0" };
            format!("Evex {{ length: {}, units: [{whole}, {element}] }}, w: {}", info.l(), info.w() == 1)
        }
        _ => return None,
    };
    let maps = [OpCodeTableKind::Normal, OpCodeTableKind::T0F, OpCodeTableKind::T0F38, OpCodeTableKind::T0F3A];
    let map = maps.iter().position(|&map| map == info.table())?;
    let prefixes = [MandatoryPrefix::P66, MandatoryPrefix::PF3, MandatoryPrefix::PF2];
    let prefix = prefixes.iter().position(|&prefix| prefix == info.mandatory_prefix()).map_or(0, |place| place + 1);
    let (opcode, modrm) = match (info.op_code_len(), info.op_count()) {
        _ if info.is_rm_group() => return None,
        (1, _) => (info.op_code(), info.is_group().then(|| 0xc0 | (info.group_index() as u32) << 3)),
        (2, 0) => (info.op_code() >> 8, Some(info.op_code() & 0xff)),
        _ => return None,
    };
    let mut slots: Vec<String> = info.op_kinds().iter().map(|&kind| slot(kind)).collect::<Option<_>>()?;
    slots.resize(4, "Unused".to_owned());
    Some(format!(
        "Some(Form {{ encoding: Encoding::{encoding}, prefix: {prefix}, map: {map}, opcode: {opcode}, modrm: {modrm:?}, \
         slots: [Slot::{}] }})",
        slots.join(", Slot::")
    ))
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let forms: Vec<String> = Code::values().map(|code| form(code.op_code()).unwrap_or("None".to_owned())).collect();
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("forms.rs"), format!("[{}]", forms.join(",\n")))?)
}
