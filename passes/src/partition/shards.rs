//! Takes an array from one sharding to another.

use hlolift_frontend::{Builder, Groups, Location, Op, Sharding, Term, Terms, Value};
use rustc_hash::FxHashMap;

/// The remark on a gather that the text does not ask for.
pub const GATHERED: &str = "gathers an operand that is needed whole";

/// One device's part of a value.
#[derive(Clone)]
pub struct Held<'b> {
    pub shard: Term<'b>,
    pub sharding: Sharding,
}

impl<'b> Held<'b> {
    pub fn whole(shard: Term<'b>) -> Self {
        Held { shard, sharding: Sharding::default() }
    }
}

/// Moves the arrays of one function, each to each sharding at most once.
pub struct Mover<'b> {
    pub builder: &'b Builder,
    device: Option<Term<'b>>,
    done: FxHashMap<(Value, Sharding, Sharding), Term<'b>>,
}

impl<'b> Mover<'b> {
    pub fn new(builder: &'b Builder) -> Self {
        Mover { builder, device: None, done: FxHashMap::default() }
    }

    /// This device's shard of an array under another sharding.
    pub fn as_sharded(&mut self, Held { shard, sharding }: &Held<'b>, wanted: &Sharding) -> Term<'b> {
        if sharding == wanted {
            return *shard;
        }
        let key = (shard.value, sharding.clone(), wanted.clone());
        if let Some(&known) = self.done.get(&key) {
            return known;
        }
        let missing = |cuts: &Sharding, from: &Sharding| -> Vec<_> {
            cuts.cuts().iter().filter(|cut| !from.cuts().contains(cut)).cloned().collect()
        };
        let (mut x, mut to_cut) = (*shard, missing(wanted, sharding));
        for (d, groups) in missing(sharding, wanted) {
            // A cut that moves to a whole dimension needs no gather.
            let moved = to_cut.iter().position(|(e, other)| *other == groups && sharding.cut(*e).is_none());
            x = match moved {
                Some(position) => x.all_to_all(&groups, to_cut.remove(position).0, d),
                None => self.gathered(x, &groups, d),
            };
        }
        let x = to_cut.iter().fold(x, |x, (d, groups)| self.own_part(x, groups, *d));
        *self.done.entry(key).or_insert(x)
    }

    fn gathered(&self, x: Term<'b>, groups: &Groups, dimension: usize) -> Term<'b> {
        let location = self.builder.location();
        self.builder.locate(&Location { remark: Some(GATHERED), ..location.clone() });
        let whole = x.all_gather(groups, dimension);
        self.builder.locate(&location);
        whole
    }

    fn own_part(&mut self, x: Term<'b>, groups: &Groups, dimension: usize) -> Term<'b> {
        let mut shape = x.shape();
        shape[dimension] /= groups.size();
        if let Some((Op::Broadcast { dimensions, .. }, source)) = x.producer()
            && dimensions.iter().zip(source[0].shape()).all(|(&d, size)| d != dimension || size == 1)
        {
            return source[0].broadcast(&shape, &dimensions);
        }
        let start =
            self.device.get_or_insert_with(|| self.builder.device()).position_in(groups) * shape[dimension] as i64;
        let starts: Terms = (0..x.rank()).map(|d| if d == dimension { start } else { start.like(0) }).collect();
        x.dynamic_slice(&starts, &shape)
    }
}
