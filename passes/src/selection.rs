//! Recognises reducers that pick the best of their arguments, as `argmax` does, and so may see them in any order.
//!
//! A body of comparisons, selections and logic can tell only how its arguments are ordered, and which are NaN. So
//! trying every such case proves that it is commutative on numbers, and that a NaN always reaches its result.
//! (`argmax` picks the first NaN, which depends on the order.) The specification has it associative.

use hlolift_frontend::{ArrayType, BinaryOp, Body, ElementType, Literal, Op, UnaryOp};

use crate::evaluate::evaluate;

/// The cases to try grow as 9 to the power of this.
const MOST_INPUTS: usize = 3;

fn only_selects(body: &Body) -> bool {
    // For each value that is not logic: the input whose two parameters it may be.
    let count = body.results().len();
    let mut input = vec![None; body.value_count()];
    body.parameters().iter().enumerate().for_each(|(i, value)| input[value.index()] = Some(i % count));
    let is_sound = body.instructions().iter().all(|instruction| {
        let of: Vec<_> = instruction.operands.iter().map(|value| input[value.index()]).collect();
        match instruction.op {
            Op::Select => input[instruction.result().index()] = of[1],
            Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum) => input[instruction.result().index()] = of[0],
            Op::Compare(_) => {}
            Op::Binary(BinaryOp::And | BinaryOp::Or) | Op::Unary(UnaryOp::Not) => {
                return of.iter().all(Option::is_none);
            }
            _ => return false,
        }
        of[of.len() - 1] == of[of.len() - 2]
    });
    is_sound && body.results().iter().enumerate().all(|(i, value)| input[value.index()] == Some(i))
}

pub fn is_commutative_selection(body: &Body) -> bool {
    let count = body.results().len();
    let elements: Vec<ElementType> = body.results().iter().map(|&value| body.ty(value).element).collect();
    if count > MOST_INPUTS || !elements.iter().all(|element| element.is_core()) || !only_selects(body) {
        return false;
    }
    let tuple = |case: usize| -> Vec<Literal> {
        let number = |i: usize| [0.0, 1.0, f64::NAN][case / 3usize.pow(i as u32) % 3];
        (0..count).map(|i| Literal::from_f64(ArrayType::scalar(elements[i]), [number(i)])).collect()
    };
    let tuples: Vec<Vec<Literal>> = (0..3usize.pow(count as u32)).map(tuple).collect();
    let apply = |a: &[Literal], b: &[Literal]| evaluate(body, &[a, b].concat()).ok();
    let has_nan = |tuple: &[Literal]| tuple.iter().any(|x| x.float(0).is_some_and(f64::is_nan));
    let is_sound = |a: &Vec<Literal>, b: &Vec<Literal>| match apply(a, b) {
        Some(ab) if has_nan(a) || has_nan(b) => has_nan(&ab),
        ab => ab.is_some() && ab == apply(b, a),
    };
    tuples.iter().all(|a| tuples.iter().all(|b| is_sound(a, b)))
}
