//! The sharding that each parameter's readers want, followed backwards through elementwise operations and control flow.
//!
//! Any answer gives the right results. A good one spares the program from holding or gathering whole arrays.

use hlolift_frontend::{Body, Extended, Op, Sharding};
use rustc_hash::FxHashMap;

use super::factors::is_elementwise;

/// `None` if no reader cares.
type Wish = Option<Sharding>;

#[derive(Default)]
pub struct Wishes(FxHashMap<(usize, Vec<Wish>), Vec<Wish>>);

/// A reader that needs the whole array wins.
fn merge(wish: &mut Wish, other: &Wish) {
    if other.as_ref().is_some_and(|other| other.is_whole() || wish.is_none()) {
        wish.clone_from(other);
    }
}

impl Wishes {
    /// The wish for each parameter of a function, given those for its results.
    pub fn of(&mut self, body: &Body, results: &[Wish]) -> Vec<Wish> {
        let key = (body.address(), results.to_vec());
        if let Some(known) = self.0.get(&key) {
            return known.clone();
        }
        let mut wishes = vec![None; body.value_count()];
        body.results().iter().zip(results).for_each(|(value, wish)| merge(&mut wishes[value.index()], wish));
        for instruction in body.instructions().iter().rev() {
            let results: Vec<_> = instruction.results.iter().map(|value| wishes[value.index()].clone()).collect();
            let (count, whole) = (instruction.operands.len(), Some(Sharding::default()));
            let lists = match &instruction.op {
                Op::Extended(Extended::Reshard(reshard)) => vec![vec![Some(reshard.from.clone())]],
                Op::Barrier => vec![results],
                Op::Call(callee) | Op::Fusion { body: callee, .. } => vec![self.of(callee, &results)],
                Op::While { condition, body } => vec![self.of(body, &results), self.of(condition, &[whole])],
                Op::Case(branches) => {
                    branches.iter().map(|branch| [vec![None], self.of(branch, &results)].concat()).collect()
                }
                op if is_elementwise(op) => vec![vec![results[0].clone(); count]],
                _ => vec![vec![whole; count]],
            };
            for (operand, wish) in lists.iter().flat_map(|list| instruction.operands.iter().zip(list)) {
                merge(&mut wishes[operand.index()], wish);
            }
        }
        let parameters = body.parameters().iter().map(|value| wishes[value.index()].clone()).collect();
        self.0.entry(key).or_insert(parameters).clone()
    }
}
