//! What the outside sees of a program, which expanders change and the printed text must not.
//!
//! After them a complex array is held as pairs of reals, and a narrow type as its bits in an integer. The entry and
//! each call out are printed with their first types, and with the conversions between the two.

use super::{Lines, joined};
use crate::{ArrayType, Body, Builder, Effect, ElementType, Extended, Function, Instruction, Module, Op, Term, Terms};

/// The same bytes as another type.
fn held_as<'b>(x: Term<'b>, ty: &ArrayType) -> Term<'b> {
    let (builder, from, to) = (x.builder, x.element(), ty.element);
    match (from.is_complex(), to.is_complex()) {
        _ if from == to => x,
        (true, _) => {
            let column = [&x.shape()[..], &[1]].concat();
            let parts =
                [Extended::Real, Extended::Imag].map(|part| builder.apply(Op::Extended(part), &[x]).reshape(&column));
            builder.concatenate(&parts, x.rank())
        }
        (_, true) => {
            let parts = [0, 1].map(|part| x.slice_along(ty.rank(), part..part + 1, 1).reshape(&ty.shape));
            builder.apply(Op::Extended(Extended::Complex), &parts)
        }
        _ if from.bits() == to.bits() => x.bitcast(to),
        _ if from.is_float() => recoded(x.convert(ElementType::F32).bitcast(ElementType::U32), codes(from)).convert(to),
        _ if to.is_float() => {
            let pairs = codes(to).map(|(bits, code)| (code, bits));
            recoded(x.convert(ElementType::U32), pairs).bitcast(ElementType::F32).convert(to)
        }
        _ if from.bits() < to.bits() => x.convert(to) & ((1 << from.bits()) - 1),
        _ => x.convert(to),
    }
}

/// Each value of a float type under 8 bits, as the bits of an f32 and as its own. No integer has a width of 6.
fn codes(element: ElementType) -> impl Iterator<Item = (i64, i64)> {
    let format = element.float_format().expect("a float");
    (0..1 << element.bits()).map(move |code| ((format.decode(code as u64) as f32).to_bits().into(), code))
}

fn recoded(x: Term<'_>, pairs: impl Iterator<Item = (i64, i64)>) -> Term<'_> {
    pairs.fold(x.like(0), |found, (from, to)| x.equals(from).select(x.like(to), found))
}

fn all_held_as<'b>(arrays: &[Term<'b>], types: &[ArrayType]) -> Vec<Term<'b>> {
    arrays.iter().zip(types).map(|(&x, ty)| held_as(x, ty)).collect()
}

/// The entry, with the types that its caller sees.
pub(super) fn entry(module: &Module) -> Body {
    let (entry, held) = (&module.entry, module.entry.types(module.entry.parameters()));
    let parameters: Vec<_> = module.parameters.iter().map(|parameter| parameter.ty.clone()).collect();
    if parameters == held && module.results == entry.types(entry.results()) {
        return entry.clone();
    }
    Builder::function(entry.name(), &parameters, |builder, x| {
        let results: Terms = builder.inline(entry, &all_held_as(x, &held));
        all_held_as(&results, &module.results)
    })
}

/// A function that does what a call out does with the types that its recipient sees, unless it has those.
pub(super) fn call_out(function: &Function, instruction: &Instruction, effect: &Effect) -> Option<Body> {
    let (operands, results) = (function.types(&instruction.operands), function.types(&instruction.results));
    (operands != effect.operands || results != effect.results).then(|| {
        Builder::function("call_out", &operands, |builder, x| {
            all_held_as(&builder.push(effect.clone().into(), &all_held_as(x, &effect.operands)), &results)
        })
    })
}

/// Each array among parameters or results, with the dimensions whose sizes follow it.
fn bounded_arrays(types: Vec<ArrayType>, sizes: impl Iterator<Item = Option<usize>>) -> Vec<(ArrayType, Vec<usize>)> {
    let mut arrays: Vec<(ArrayType, Vec<usize>)> = Vec::new();
    for (ty, size_of) in types.into_iter().zip(sizes) {
        match (size_of, arrays.last_mut()) {
            (Some(dimension), Some((_, bounded))) => bounded.push(dimension),
            _ => arrays.push((ty, Vec::new())),
        }
    }
    arrays
}

fn bounded_type(ty: &ArrayType, bounded: &[usize]) -> String {
    let sizes =
        ty.shape.iter().enumerate().map(|(d, size)| format!("{}{size}", if bounded.contains(&d) { "<=" } else { "" }));
    format!("{}[{}]", ty.element, joined(sizes, ","))
}

impl Lines<'_> {
    /// Writes an entry on bounded arrays that calls this function, whose name is `callee`, on padded ones and their
    /// sizes. Returns its root.
    pub(super) fn over_bounds(&mut self, module: &Module, callee: &str, metadata: &[String]) -> String {
        let function = self.function;
        let mut arguments = Vec::new();
        let sizes = module.parameters.iter().map(|parameter| parameter.size_of);
        for (number, (ty, bounded)) in bounded_arrays(function.types(function.parameters()), sizes).iter().enumerate() {
            let given =
                self.line(bounded_type(ty, bounded), "parameter", &number.to_string(), &metadata[arguments.len()]);
            if bounded.is_empty() {
                arguments.push(given);
                continue;
            }
            let padded_type = format!("({ty}{})", ", s32[]".repeat(ty.rank()));
            let padded = self.line(padded_type, "custom-call", &given, ", custom_call_target=\"PadToStatic\"");
            arguments.push(self.element(ty, &padded, 0));
            arguments.extend(bounded.iter().map(|d| self.element("s32[]", &padded, d + 1)));
        }
        let mut returned = self.call(callee, &arguments.join(", "), &function.types(function.results())).into_iter();
        let (mut types, mut results) = (Vec::new(), Vec::new());
        for (ty, bounded) in bounded_arrays(function.types(function.results()), module.result_sizes.iter().copied()) {
            let mut x = returned.next().unwrap_or_default();
            for (position, (d, size)) in bounded.iter().zip(&mut returned).enumerate() {
                let (ty, attributes) = (bounded_type(&ty, &bounded[..=position]), format!(", dimensions={{{d}}}"));
                x = self.line(ty, "set-dimension-size", &format!("{x}, {size}"), &attributes);
            }
            types.push(bounded_type(&ty, &bounded));
            results.push(x);
        }
        self.root(&types, results)
    }
}
