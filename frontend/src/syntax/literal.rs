//! Constants, from HLO's nested braces and from MLIR's `dense` forms.
//!
//! Memory grows with the text, never with the declared type. A constant that repeats one value comes out as that
//! scalar.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::Cursor;
use super::{Language, Parsed, Program, excerpt, invalid};
use crate::{ArrayType, ElementType, Literal, Storage};

const ELIDED: &str = "this constant's value was elided when the program was printed; export StableHLO text \
    (`as_text()` in JAX, `stage=\"stablehlo\"` in TensorFlow), or dump with `--xla_dump_large_constants`";

/// A constant of bytecode.
pub(crate) struct Stored {
    pub ty: ArrayType,
    /// The array, or the scalar that fills it.
    pub literal: Literal,
}

/// The bytes of comma-separated elements, written as in either language.
pub fn parse_elements(text: &str, element: ElementType) -> Result<Vec<u8>, String> {
    let (mut cursor, mut bytes) = (Cursor::new(text), Vec::new());
    while cursor.peek().is_some() {
        push_element(&mut cursor, element, &mut bytes).map_err(|fault| fault.message)?;
        cursor.eat(",");
    }
    Ok(bytes)
}

fn real_bits<'t>(cursor: &mut Cursor<'t>, element: ElementType) -> Parsed<'t, u64> {
    let token = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
    if token.is_empty() {
        return cursor.expected("a number");
    }
    let width = element.bits();
    let hexadecimal = token.strip_prefix("0x").and_then(|digits| i128::from_str_radix(digits, 16).ok());
    let bits = match (element.float_format(), token) {
        (Some(format), _) if hexadecimal.is_none() => {
            let value = token.parse::<f64>().ok();
            // A format of powers of two has no zero. Its literals round that up, though `convert` makes it NaN.
            let mut bits =
                value.map(|value| if value == 0.0 && format.mantissa_bits == 0 { 0 } else { format.encode(value) });
            // HLO gives a NaN's mantissa as `nan(0x1)`.
            if value.is_some_and(f64::is_nan) && cursor.eat("(0x") {
                let mantissa = (1 << format.mantissa_bits) - 1;
                let payload = u64::from_str_radix(cursor.word(), 16).ok().filter(|p| (1..=mantissa).contains(p));
                bits = bits.zip(payload).map(|(bits, payload)| bits & !mantissa | payload);
                cursor.expect(")")?;
            }
            bits
        }
        (None, "true") => Some(1),
        (None, "false") => Some(0),
        // MLIR's integers have no sign of their own, so both readings of the bits are in range.
        _ => hexadecimal
            .or_else(|| token.parse().ok())
            .filter(|n| (-1 << (width - 1)..1 << width).contains(n))
            .map(|n| n as u64),
    };
    match bits {
        Some(bits) => Ok(bits & u64::MAX >> (64 - width)),
        None => invalid(token, format!("`{}` is no value of the type {element}", excerpt(token))),
    }
}

fn push_element<'t>(cursor: &mut Cursor<'t>, element: ElementType, bytes: &mut Vec<u8>) -> Parsed<'t, ()> {
    if element.is_complex() {
        cursor.expect("(")?;
        push_element(cursor, element.real(), bytes)?;
        cursor.expect(",")?;
        push_element(cursor, element.real(), bytes)?;
        return cursor.expect(")");
    }
    bytes.extend_from_slice(&real_bits(cursor, element)?.to_le_bytes()[..element.bytes()]);
    Ok(())
}

/// Reads lists nested as deeply as the type has dimensions.
fn nested<'t>(cursor: &mut Cursor<'t>, ty: &ArrayType, [open, close]: [&str; 2]) -> Parsed<'t, Literal> {
    let mut bytes = Vec::new();
    // The number of entries read in each open list.
    let mut counts: Vec<usize> = Vec::new();
    loop {
        let at = cursor.rest();
        if let Some(&count) = counts.last().filter(|_| cursor.eat(close)) {
            counts.pop();
            if count != ty.shape[counts.len()] {
                return invalid(
                    at,
                    format!("this list has {count} entries, but {ty} needs {}", ty.shape[counts.len()]),
                );
            }
        } else if at.starts_with("...") {
            return invalid(at, ELIDED);
        } else if counts.len() < ty.rank() {
            cursor.expect(open)?;
            counts.push(0);
            continue;
        } else {
            push_element(cursor, ty.element, &mut bytes)?;
        }
        let Some(count) = counts.last_mut() else { return Ok(Literal::new(ty.clone(), bytes)) };
        *count += 1;
        // HLO takes a blank for a comma.
        let has_blank = open == "{" && cursor.adjacent().is_some_and(|byte| byte.is_ascii_whitespace());
        if !cursor.eat(",") && !has_blank && !cursor.sees(close) {
            return cursor.expected(&format!("`,` or `{close}`"));
        }
    }
}

fn finished<'t, T>(mut cursor: Cursor<'t>, value: T) -> Parsed<'t, T> {
    if cursor.peek().is_some() { cursor.expected("the end of the constant") } else { Ok(value) }
}

/// XLA takes one number for a whole array as its first element, and leaves the others zero. Whoever wrote it may mean
/// all of them, so it counts only where both readings agree.
fn without_braces<'t>(cursor: &mut Cursor<'t>, ty: &ArrayType) -> Parsed<'t, Literal> {
    let at = cursor.rest();
    let scalar = nested(cursor, &ArrayType::scalar(ty.element), ["{", "}"])?;
    if ty.count() > 1 && scalar.bytes().iter().any(|&byte| byte != 0) {
        return invalid(
            at,
            format!("{ty} needs all its elements, in braces; to repeat one number, `broadcast` a scalar"),
        );
    }
    Ok(scalar)
}

/// The arrays of an HLO constant, which may be a tuple, or the scalars that fill them.
pub(crate) fn hlo<'t>(text: &'t str, types: &[ArrayType], is_tuple: bool) -> Parsed<'t, Vec<Literal>> {
    let mut cursor = Cursor::new(text);
    let mut literals = Vec::new();
    for ty in types {
        // The types say how the tuple nests, so its parentheses are skipped, but for a complex number's own.
        while is_tuple && cursor.peek() == Some(b'(') {
            let mut ahead = cursor;
            if ty.rank() == 0 && push_element(&mut ahead, ty.element, &mut Vec::new()).is_ok() {
                break;
            }
            cursor.eat("(");
        }
        if cursor.eat(&ty.to_string()) && cursor.adjacent() == Some(b'{') {
            cursor.group(Language::Hlo)?;
        }
        let mut ahead = cursor;
        literals.push(if ty.count() == 0 && ahead.eat("{") && ahead.eat("}") {
            cursor = ahead;
            Literal::new(ty.clone(), Vec::new())
        } else if ty.rank() > 0 && cursor.peek() != Some(b'{') {
            without_braces(&mut cursor, ty)?
        } else {
            nested(&mut cursor, ty, ["{", "}"])?
        });
        while is_tuple && (cursor.eat(")") || cursor.eat(",")) {}
    }
    if types.is_empty() { Ok(literals) } else { finished(cursor, literals) }
}

/// An MLIR constant, or the scalar that fills it.
pub(crate) fn mlir<'t>(text: &'t str, ty: &ArrayType, program: &Program<'t>) -> Parsed<'t, Literal> {
    let mut cursor = Cursor::new(text);
    let form = cursor.word();
    if form == "stored"
        && let Some(stored) = cursor.group(Language::Mlir)?.parse().ok().and_then(|n: usize| program.stored.get(n))
    {
        if stored.ty != *ty {
            return invalid(text, format!("this constant is {}, but its result is {ty}", stored.ty));
        }
        return Ok(stored.literal.clone());
    }
    if !matches!(form, "dense" | "dense_resource") {
        return invalid(text, format!("expected a `dense` constant, found `{}`", excerpt(text)));
    }
    let inside = cursor.group(Language::Mlir)?;
    let mut cursor = Cursor::new(inside);
    if form == "dense_resource" {
        let Some(blob) = program.resources.get(cursor.word_or_string("a resource's name")?) else {
            return invalid(inside, ELIDED);
        };
        // A blob starts with its alignment, in four bytes.
        return raw(blob.get(10..).unwrap_or(blob), ty);
    }
    let literal = match cursor.peek() {
        Some(b'"') => raw(cursor.string()?, ty)?,
        None if ty.count() == 0 => Literal::new(ty.clone(), Vec::new()),
        Some(b'[') if ty.count() == 0 => return Ok(Literal::new(ty.clone(), Vec::new())),
        Some(b'[') => nested(&mut cursor, ty, ["[", "]"])?,
        _ => nested(&mut cursor, &ArrayType::scalar(ty.element), ["[", "]"])?,
    };
    finished(cursor, literal)
}

/// Bytes in hexadecimal.
fn raw<'t>(digits: &'t str, ty: &ArrayType) -> Parsed<'t, Literal> {
    let Ok(bytes) = const_hex::decode(digits) else {
        return invalid(digits, "this constant is not whole bytes in hexadecimal");
    };
    let range = 0..bytes.len();
    from_bytes(ty, Arc::new(bytes), range).or_else(|cause| invalid(digits, cause))
}

/// From MLIR's little-endian bytes: of all elements, or of the one that repeats. Only types under 8 bits are copied.
pub(crate) fn from_bytes(ty: &ArrayType, mut storage: Storage, mut range: Range<usize>) -> Result<Literal, String> {
    if ty.element.bits() < 8 {
        let (bytes, count) = (&(*storage).as_ref()[range], ty.count());
        // MLIR may pack eight preds into a byte, and then writes a repeated one as 0x00 or 0xFF.
        let cleared: Vec<u8> = match ty.element == ElementType::Pred && bytes.len() == count.div_ceil(8) {
            true => (0..count).map(|i| bytes[i / 8] >> (i % 8) & 1).collect(),
            false => bytes.iter().map(|byte| byte & ((1 << ty.element.bits()) - 1)).collect(),
        };
        range = 0..cleared.len();
        storage = Arc::new(cleared);
    }
    match range.len() {
        length if length == ty.bytes() => Ok(Literal::shared(ty.clone(), storage, range)),
        length if length == ty.element.bytes() => Ok(Literal::shared(ArrayType::scalar(ty.element), storage, range)),
        length => Err(format!("this constant has {length} bytes, but {ty} needs {}", ty.bytes())),
    }
}
