//! The walk for passes that change types, and with them the signatures of inner functions.

use hlolift_frontend::{ArrayType, Body, Builder, ElementType, Function, Instruction, Op, Term, Terms};
use rustc_hash::FxHashMap;

use crate::rewrite::for_each_function;

/// How each value is held: as one array of another type, or as several.
pub trait Representation {
    fn parts(&self, ty: &ArrayType) -> Vec<ArrayType>;

    /// The parts of each result of an instruction of `source`, from those of its operands. `op` is the instruction's,
    /// with its functions already translated.
    fn build<'b>(
        &self,
        builder: &'b Builder,
        source: &Function,
        instruction: &Instruction,
        op: Op,
        operands: &[Terms<'b>],
    ) -> Vec<Terms<'b>>;
}

/// A function, and all that it holds, in another representation.
pub fn translate(root: &Body, representation: &impl Representation) -> Body {
    fn visit(source: &Body, representation: &impl Representation, done: &mut FxHashMap<usize, Body>) -> Body {
        if let Some(body) = done.get(&source.address()) {
            return body.clone();
        }
        let builder = Builder::new(source.name());
        let mut new = vec![Terms::new(); source.value_count()];
        for &parameter in source.parameters() {
            new[parameter.index()] =
                representation.parts(source.ty(parameter)).into_iter().map(|ty| builder.parameter(ty)).collect();
        }
        for instruction in source.instructions() {
            let mut op = instruction.op.clone();
            op.bodies_mut().into_iter().for_each(|body| *body = visit(body, representation, done));
            let operands: Vec<_> = instruction.operands.iter().map(|value| new[value.index()].clone()).collect();
            builder.locate(&instruction.location);
            for (value, parts) in
                instruction.results.iter().zip(representation.build(&builder, source, instruction, op, &operands))
            {
                new[value.index()] = parts;
            }
        }
        let results: Terms = source.results().iter().flat_map(|value| new[value.index()].clone()).collect();
        done.entry(source.address()).or_insert(builder.finish(&results)).clone()
    }
    visit(root, representation, &mut FxHashMap::default())
}

/// Results that each have one part.
pub fn singly<'b>(results: impl IntoIterator<Item = Term<'b>>) -> Vec<Terms<'b>> {
    results.into_iter().map(|result| smallvec::smallvec![result]).collect()
}

/// Whether any value under `root` has such an element type.
pub fn has_element(root: &Body, is_sought: impl Fn(ElementType) -> bool) -> bool {
    let mut found = false;
    for_each_function(root, |body, _| {
        found = found
            || (0..body.value_count()).any(|index| is_sought(body.ty(hlolift_frontend::Value::new(index)).element));
    });
    found
}

/// Computes each element type as another, parameters and results included. What depends on a type's bits keeps it.
pub struct ComputeAs<F>(pub F);

impl<F: Fn(ElementType) -> ElementType> Representation for ComputeAs<F> {
    fn parts(&self, ty: &ArrayType) -> Vec<ArrayType> {
        vec![ty.with_element(self.0(ty.element))]
    }

    fn build<'b>(
        &self,
        builder: &'b Builder,
        source: &Function,
        instruction: &Instruction,
        mut op: Op,
        operands: &[Terms<'b>],
    ) -> Vec<Terms<'b>> {
        let mut operands: Terms = operands.iter().map(|parts| parts[0]).collect();
        match &mut op {
            Op::Convert(element) | Op::Dot { element, .. } | Op::Convolution { element, .. } => {
                *element = self.0(*element)
            }
            Op::Iota { ty, .. } => ty.element = self.0(ty.element),
            Op::Case(_) => operands[0] = operands[0].convert(ElementType::S32),
            _ => {}
        }
        let types: Vec<_> = operands.iter().map(|term| term.ty()).collect();
        let needs_bits = matches!(op, Op::Bitcast(_) | Op::RuntimeCall(_) | Op::Effect { .. })
            || matches!(&op, Op::Extended(extended) if matches!(extended, hlolift_frontend::Extended::LinearAlgebra(_)));
        if needs_bits || op.result_types(&types.iter().collect::<Vec<_>>()).is_err() {
            op = instruction.op.clone();
            operands
                .iter_mut()
                .zip(&instruction.operands)
                .for_each(|(term, &old)| *term = term.convert(source.ty(old).element));
        }
        let results = builder.push(op, &operands).into_iter().zip(&instruction.results);
        singly(results.map(|(result, &old)| result.convert(self.0(source.ty(old).element))))
    }
}
