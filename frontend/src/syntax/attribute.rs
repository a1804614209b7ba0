//! Readers of attribute values. Each takes every spelling that either language has for its kind of value.

use super::cursor::Cursor;
use super::types::{self, Dimension, Type};
use super::{Attribute, Language, Parsed, excerpt, invalid};

const MLIR: Language = Language::Mlir;

/// Far more than any list of dimensions, and few enough that a repeated value cannot exhaust memory.
const MAX_REPEAT: usize = 1 << 16;

pub(crate) fn find<'t>(attributes: &[Attribute<'t>], name: &str) -> Option<&'t str> {
    attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.value)
}

/// A name without its `@`, `%` or quotes.
pub(crate) fn unquoted(value: &str) -> &str {
    let value = value.trim_start_matches(['@', '%']);
    value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(value)
}

/// The text that a string stands for.
pub(crate) fn unescaped(value: &str, language: Language) -> String {
    String::from_utf8_lossy(&unescaped_bytes(value, language)).into_owned()
}

/// MLIR writes a byte as two hexadecimal digits, and HLO as C does.
pub(crate) fn unescaped_bytes(value: &str, language: Language) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = value.as_bytes();
    let number = |digits: Option<&[u8]>, radix| u8::from_str_radix(str::from_utf8(digits?).ok()?, radix).ok();
    while let Some((&first, tail)) = rest.split_first() {
        let (byte, length) = match (first, tail.first(), language) {
            (b'\\', Some(_), Language::Mlir) if let Some(byte) = number(tail.get(..2), 16) => (byte, 2),
            (b'\\', Some(_), Language::Hlo) if let Some(byte) = number(tail.get(..3), 8) => (byte, 3),
            (b'\\', Some(b'x'), _) if let Some(byte) = number(tail.get(1..3), 16) => (byte, 3),
            (b'\\', Some(b'n'), _) => (b'\n', 1),
            (b'\\', Some(b't'), _) => (b'\t', 1),
            (b'\\', Some(b'r'), _) => (b'\r', 1),
            (b'\\', Some(&other), _) => (other, 1),
            _ => (first, 0),
        };
        bytes.push(byte);
        rest = &tail[length..];
    }
    bytes
}

/// The inside of the first brackets, after any tag such as `#stablehlo.gather`.
fn inside(value: &str) -> Parsed<'_, &str> {
    let mut cursor = Cursor::new(value);
    cursor.eat("#");
    cursor.word();
    cursor.group(MLIR)
}

/// The comma-separated entries of a bracketed value.
pub(crate) fn items(value: &str) -> Parsed<'_, Vec<&str>> {
    let mut cursor = Cursor::new(inside(value)?);
    let mut items = Vec::new();
    while cursor.peek().is_some() {
        items.push(cursor.balanced_until(MLIR, |byte| byte == b',')?);
        if cursor.peek().is_some() {
            cursor.expect(",")?;
        }
    }
    Ok(items)
}

/// The entries of `{a = 1, b}` or `#tag<a = 1>`.
pub(crate) fn fields(value: &str) -> Parsed<'_, Vec<Attribute<'_>>> {
    let field = |item| {
        let mut cursor = Cursor::new(item);
        let name = cursor.word_or_string("a field's name")?;
        cursor.eat("=");
        Ok(Attribute { name, value: cursor.rest() })
    };
    items(value)?.into_iter().map(field).collect()
}

/// The entries of HLO's `{a=1 b="x"}`.
pub(crate) fn spaced_fields(value: &str) -> Parsed<'_, Vec<Attribute<'_>>> {
    let mut cursor = Cursor::new(Cursor::new(value).group(Language::Hlo)?);
    let mut fields = Vec::new();
    while cursor.peek().is_some() {
        let name = cursor.name("a field's name")?;
        cursor.expect("=")?;
        let value = cursor.balanced_until(Language::Hlo, |byte| byte == b',' || byte.is_ascii_whitespace())?;
        fields.push(Attribute { name, value });
        cursor.eat(",");
    }
    Ok(fields)
}

/// The last word of `LT`, `"LT"` or `#stablehlo<comparison_direction LT>`.
pub(crate) fn keyword(value: &str) -> &str {
    let value = value.trim_end_matches(['>', '"', ' ']);
    value.rsplit([' ', '<', '"']).next().unwrap_or(value)
}

/// A value without the type that may follow it.
fn untyped(value: &str) -> &str {
    value.split(':').next().unwrap_or(value).trim()
}

pub(crate) fn integer(value: &str) -> Parsed<'_, i64> {
    match untyped(value) {
        "true" => Ok(1),
        "false" => Ok(0),
        number => {
            number.parse().or_else(|_| invalid(value, format!("expected an integer, found `{}`", excerpt(value))))
        }
    }
}

/// A name that stands alone means true.
pub(crate) fn boolean(value: &str) -> Parsed<'_, bool> {
    if matches!(value, "" | "unit") { Ok(true) } else { Ok(integer(value)? != 0) }
}

pub(crate) fn float(value: &str) -> Parsed<'_, f64> {
    let number = untyped(value);
    let parsed = match number.strip_prefix("0x") {
        Some(bits) if value.ends_with("f32") => {
            u32::from_str_radix(bits, 16).ok().map(|bits| f32::from_bits(bits).into())
        }
        Some(bits) => u64::from_str_radix(bits, 16).ok().map(f64::from_bits),
        None => number.parse().ok(),
    };
    parsed.map_or_else(|| invalid(value, format!("expected a number, found `{}`", excerpt(value))), Ok)
}

/// The integers of `1`, `[1, 2]`, `{{1}, {2}}`, `array<i64: 1, 2>` or `dense<1> : tensor<2xi64>`, flattened.
pub(crate) fn integers(value: &str) -> Parsed<'_, Vec<i64>> {
    let flat = |text| {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']' | '{' | '}');
        str::split(text, is_separator).filter(|word| !word.is_empty()).map(integer).collect::<Parsed<Vec<i64>>>()
    };
    let mut cursor = Cursor::new(value);
    if cursor.eat_word("array") {
        return cursor.group(MLIR)?.split_once(':').map_or(Ok(Vec::new()), |(_, list)| flat(list));
    }
    if cursor.eat_word("dense") {
        let numbers = flat(cursor.group(MLIR)?)?;
        cursor.expect(":")?;
        let Type::Array(ty) = types::parse(cursor.rest(), MLIR)? else { return invalid(value, "expected a tensor") };
        let size = |dimension: &Dimension| if let Dimension::Fixed(size) = *dimension { size } else { 0 };
        let count = ty.dimensions.iter().map(size).fold(1, usize::saturating_mul);
        return match numbers[..] {
            _ if numbers.len() == count => Ok(numbers),
            [repeated] if count <= MAX_REPEAT => Ok(vec![repeated; count]),
            _ => invalid(value, format!("this list has {} numbers, but its type has {count}", numbers.len())),
        };
    }
    match cursor.peek() {
        Some(b'[' | b'{') => items(value)?.into_iter().try_fold(Vec::new(), |mut all, item| {
            all.append(&mut if item.starts_with(['[', '{']) { flat(item)? } else { vec![integer(item)?] });
            Ok(all)
        }),
        _ => Ok(vec![integer(value)?]),
    }
}

/// Like `integers`, for dimensions and sizes.
pub(crate) fn naturals(value: &str) -> Parsed<'_, Vec<usize>> {
    let natural =
        |number| usize::try_from(number).or_else(|_| invalid(value, format!("{number} must not be negative")));
    integers(value)?.into_iter().map(natural).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_list_reads_the_same() {
        for text in
            ["[3, 3]", "{3,3}", "array<i64: 3, 3>", "dense<3> : tensor<2xi64>", "[3 : i64, 3 : i64]", "{{3},{3}}"]
        {
            assert_eq!(integers(text).unwrap(), [3, 3], "{text}");
        }
        for text in ["[]", "{}", "array<i64>", "dense<> : tensor<0xi64>"] {
            assert_eq!(integers(text).unwrap(), [0; 0], "{text}");
        }
        assert!(integers("dense<[1, 2]> : tensor<3xi64>").is_err());
    }

    #[test]
    fn escapes_follow_the_language() {
        assert_eq!(unescaped(r#"a\0A\22\\"#, Language::Mlir), "a\n\"\\");
        assert_eq!(unescaped(r"p[\'w\']\303\251\n", Language::Hlo), "p['w']é\n");
    }
}
