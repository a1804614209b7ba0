//! Parts of a loop's state that start equal and change alike become one, such as what a gradient saves of `x * x`.

use hlolift_frontend::{Body, Builder, Op, Term, Terms};
use rustc_hash::FxHashMap;

use crate::cse::cse;
use crate::rewrite::rewrite;

/// Each round compiles a copy of the body, and may tell more parts apart.
const MOST_ROUNDS: usize = 3;

/// For each key, the position of the first that equals it.
fn firsts<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut seen = FxHashMap::default();
    keys.enumerate().map(|(position, key)| *seen.entry(key).or_insert(position)).collect()
}

fn by_firsts<'b>(terms: &[Term<'b>], firsts: &[usize]) -> Terms<'b> {
    firsts.iter().map(|&first| terms[first]).collect()
}

fn reading_firsts(function: &Body, firsts: &[usize]) -> Body {
    Builder::revise(function, |builder, x| builder.inline(function, &by_firsts(x, firsts)).to_vec())
}

/// It assumes that all parts with one first value stay equal, and gives up those for which a trip does not prove it.
pub fn merge_duplicates(root: &Body) -> Body {
    rewrite(root, |builder, instruction, operands| {
        let Op::While { condition, body } = &instruction.op else { return None };
        let mut equal = firsts(operands.iter().map(|operand| operand.value));
        for _ in 0..MOST_ROUNDS {
            equal.iter().enumerate().any(|(position, &first)| position != first).then_some(())?;
            let merged = cse(&reading_firsts(body, &equal));
            let proven = firsts(equal.iter().zip(merged.results()));
            if proven == equal {
                let last =
                    builder.push(Op::While { condition: reading_firsts(condition, &equal), body: merged }, operands);
                return Some(by_firsts(&last, &equal));
            }
            equal = proven;
        }
        None
    })
}
