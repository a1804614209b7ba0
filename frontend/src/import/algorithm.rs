//! The types in which a dot or a convolution multiplies and adds, and the `algorithm` that may set them.
//!
//! An algorithm rounds the operands to a format and sums their products in a type. One of several products first splits
//! each f32 into components of that format, `x = high + low + ...`, and multiplies those in pairs:
//!
//! - Three components of bf16 hold all of an f32. So nine products are the product in f32, and six leave out only what
//!   is below its last bit.
//! - Three products take two components and leave out `low * low`. They are `(high + low)(high' + low') - low * low'`.

use super::site::Site;
use crate::syntax::attribute::{fields, find, integer};
use crate::syntax::types::element_type_named;
use crate::syntax::{Parsed, excerpt, invalid, unsupported};
use crate::{ElementType, Extended, Op, Term};

/// What an operand is rounded to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Of(ElementType),
    /// The exponent of f32 with the mantissa of f16.
    Tf32,
}

impl Format {
    fn named(name: &str) -> Option<Self> {
        let float = || element_type_named(name).filter(|element| element.is_float()).map(Self::Of);
        if name == "tf32" { Some(Self::Tf32) } else { float() }
    }

    fn round(self, x: Term<'_>) -> Term<'_> {
        match self {
            Self::Of(element) if x.element().is_complex() && x.element().real() == element => x,
            Self::Of(element) => x.convert(element),
            Self::Tf32 => x.builder.apply(
                Op::Extended(Extended::ReducePrecision { exponent_bits: 8, mantissa_bits: 10 }),
                &[x.convert(ElementType::F32)],
            ),
        }
    }

    /// The sum of the first two components, and the second. A number whose first is not finite is not split.
    fn split(self, x: Term<'_>) -> [Term<'_>; 2] {
        let x = x.convert(ElementType::F32);
        let high = self.round(x).convert(ElementType::F32);
        let low = self.round(x - high).convert(ElementType::F32);
        [high.is_finite().select(high + low, x), high.is_finite().select(low, 0.0)]
    }
}

struct Algorithm {
    formats: [Format; 2],
    accumulation: ElementType,
    products: i64,
}

impl Algorithm {
    /// From `dot_bf16_bf16_f32_x3` and its kin. `any_f8` stands for an operand's own type.
    fn of_hlo(text: &str, operands: [ElementType; 2]) -> Option<Self> {
        let name = text.strip_prefix("dot_")?.trim_end_matches("_fast_accum").replace("any_f8", "f8");
        let (lhs, rhs, accumulation, products) = match name.split('_').collect::<Vec<_>>()[..] {
            [lhs, rhs, accumulation] => (lhs, rhs, accumulation, 1),
            [lhs, rhs, accumulation, count] => (lhs, rhs, accumulation, count.strip_prefix('x')?.parse().ok()?),
            _ => return None,
        };
        let format = |name, own: ElementType| match name {
            "f8" => (own.is_float() && own.bits() == 8).then_some(Format::Of(own)),
            _ => Format::named(name),
        };
        let formats = [format(lhs, operands[0])?, format(rhs, operands[1])?];
        Some(Algorithm { formats, accumulation: element_type_named(accumulation)?, products })
    }

    /// Exporters disagree on the component counts of one algorithm, so only the number of products tells it.
    fn of_mlir(text: &str) -> Parsed<'_, Option<Self>> {
        let fields = fields(text)?;
        let field =
            |name| find(&fields, name).map_or_else(|| invalid(text, format!("the algorithm lacks `{name}`")), Ok);
        let formats = Format::named(field("lhs_precision_type")?).zip(Format::named(field("rhs_precision_type")?));
        let accumulation = element_type_named(field("accumulation_type")?);
        let products = integer(field("num_primitive_operations")?)?;
        let components = integer(field("lhs_component_count")?)?.max(integer(field("rhs_component_count")?)?);
        let algorithm =
            |(formats, accumulation)| Algorithm { formats: <[_; 2]>::from(formats), accumulation, products };
        Ok(formats.zip(accumulation).map(algorithm).filter(|_| products > 1 || components == 1))
    }

    fn is_supported_for(&self, operands: [ElementType; 2]) -> bool {
        const BF16: Format = Format::Of(ElementType::Bf16);
        if operands.iter().any(|element| element.is_complex()) {
            let changes_nothing = operands.iter().all(|element| element.real() == self.accumulation);
            return changes_nothing && self.formats == [Format::Of(self.accumulation); 2] && self.products == 1;
        }
        match (self.formats, self.products) {
            (_, 1) => self.accumulation.is_float(),
            ([BF16, BF16], 3 | 6 | 9) | ([Format::Tf32, Format::Tf32], 3) => self.accumulation == ElementType::F32,
            _ => false,
        }
    }
}

/// The element type of a dot or a convolution: the declared one, or else that of the operand with the wider range.
fn result_element<'t>(site: &Site<'_, '_, 't>, operands: [ElementType; 2]) -> Parsed<'t, ElementType> {
    if !site.is_hlo() || !site.declared.is_empty() {
        return Ok(site.result(0)?.element);
    }
    let width = |element: &ElementType| {
        let exponent_bits = element.real().float_format().map(|format| format.exponent_bits);
        (element.is_complex(), exponent_bits, element.bits(), element.is_signed())
    };
    Ok(std::cmp::max_by_key(operands[0], operands[1], width))
}

/// The type to multiply in: that of the sum, unless that would round a float operand first.
fn working_type(sum: ElementType, operands: [Term; 2]) -> ElementType {
    let is_held = |element: ElementType| {
        element == sum || !element.is_float() || element.bits() < sum.real().bits() && sum.real().is_float()
    };
    match operands.map(Term::element) {
        elements if sum.is_complex() || elements.into_iter().all(is_held) => sum,
        [ElementType::F64, _] | [_, ElementType::F64] => ElementType::F64,
        _ => ElementType::F32,
    }
}

/// The site's product of two arrays, in its result's type. `op` gives the dot or the convolution for an element type.
pub(super) fn product<'b, 't>(
    site: &Site<'_, 'b, 't>,
    operands: [Term<'b>; 2],
    op: impl Fn(ElementType) -> Op,
) -> Parsed<'t, Term<'b>> {
    let elements = operands.map(Term::element);
    let result = result_element(site, elements)?;
    let multiply = |x: [Term<'b>; 2], sum| Ok(site.apply(op(working_type(sum, x)), &x)?.convert(sum));
    let Some(text) = site.attribute(&["algorithm"]).filter(|&text| text != "unset") else {
        return multiply(operands, result);
    };
    let algorithm = if site.is_hlo() { Algorithm::of_hlo(text, elements) } else { Algorithm::of_mlir(text)? };
    let Some(Algorithm { formats, accumulation, products }) = algorithm.filter(|a| a.is_supported_for(elements)) else {
        let [lhs, rhs] = elements;
        return unsupported(text, format!("the algorithm `{}` is not supported for {lhs} and {rhs}", excerpt(text)));
    };
    let sum = match products {
        1 => {
            let sum = elements.into_iter().find(|element| element.is_complex()).unwrap_or(accumulation);
            multiply([0, 1].map(|side| formats[side].round(operands[side])), sum)?
        }
        3 => {
            let [[lhs, lhs_low], [rhs, rhs_low]] = [0, 1].map(|side| formats[side].split(operands[side]));
            multiply([lhs, rhs], accumulation)? - multiply([lhs_low, rhs_low], accumulation)?
        }
        _ => multiply(operands.map(|x| x.convert(accumulation)), accumulation)?,
    };
    Ok(sum.convert(result))
}
