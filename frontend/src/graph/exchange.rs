//! The exchanges that a transport makes between devices, and the collectives that are built from them.
//!
//! An exchange only moves arrays. A reduction combines what arrives in the order of its group, as
//! `(x0 + x1) + x2`, so its bits depend neither on the transport nor on the device that computes them.

use std::sync::Arc;

use super::{ArrayType, Builder, Effect, ElementType, Groups, Literal, Op, PadDim, Recipient, Term, Terms};

/// Once a device would receive this much in a gather, it combines just its own part of the array for all.
const SHARED_REDUCTION_BYTES: usize = 64 << 10;

/// A source and a target.
pub type Pair = [u32; 2];

/// Groups are even, but for a broadcast. Where an exchange gives a device nothing, that device gets zeros.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Gives the device's number, a u32.
    Identify,
    /// From `[1, ...]` on each member of a group to `[members, ...]`.
    AllGather(Groups),
    /// Row n of `[members, ...]` goes to member n, and row n of the result comes from it.
    AllToAll(Groups),
    /// From the first member of each group.
    Broadcast(Groups),
    Permute(Vec<Pair>),
    /// It does not wait for the target.
    Send {
        channel: u64,
        pairs: Vec<Pair>,
    },
    Receive {
        channel: u64,
        pairs: Vec<Pair>,
    },
}

impl Exchange {
    /// Its opcode in HLO text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Identify => "partition-id",
            Self::AllGather(_) => "all-gather",
            Self::AllToAll(_) => "all-to-all",
            Self::Broadcast(_) => "collective-broadcast",
            Self::Permute(_) => "collective-permute",
            Self::Send { .. } => "send",
            Self::Receive { .. } => "recv",
        }
    }

    /// Its groups or its pairs.
    pub fn lists(&self) -> Vec<&[u32]> {
        match self {
            Self::Identify => Vec::new(),
            Self::AllGather(groups) | Self::AllToAll(groups) | Self::Broadcast(groups) => {
                groups.lists().iter().map(|list| &list[..]).collect()
            }
            Self::Permute(pairs) | Self::Send { pairs, .. } | Self::Receive { pairs, .. } => {
                pairs.iter().map(|pair| &pair[..]).collect()
            }
        }
    }
}

/// Combines two arrays of one type, element by element.
pub type Combiner<'c, 'b> = &'c dyn Fn(Term<'b>, Term<'b>) -> Term<'b>;

impl Builder {
    /// Builds an exchange, which has at most one operand and one result.
    pub fn exchange(&self, exchange: Exchange, sent: Option<Term<'_>>, received: Option<ArrayType>) -> Terms<'_> {
        let (operands, results) = (sent.iter().map(|x| x.ty()).collect(), received.into_iter().collect());
        self.push(Effect::new(Recipient::Devices(Arc::new(exchange)), operands, results).into(), sent.as_slice())
    }

    /// The number of the device that runs the function, a u32.
    pub fn device(&self) -> Term<'_> {
        self.exchange(Exchange::Identify, None, Some(ArrayType::scalar(ElementType::U32)))[0]
    }
}

impl<'b> Term<'b> {
    /// For a device's number, its position in its group, an s64.
    pub fn position_in(self, groups: &Groups) -> Self {
        let ty = ArrayType::new(ElementType::S64, &[groups.device_count()]);
        let table = Literal::from_bits(ty, (0..groups.device_count()).map(|device| groups.position(device) as u64));
        self.builder.constant(table).dynamic_slice(&[self], &[1]).reshape(&[])
    }

    /// Builds an exchange that gives this type, unless there is nothing to exchange.
    fn exchanged(self, exchange: Exchange, ty: ArrayType) -> Self {
        match &exchange {
            Exchange::AllGather(groups) | Exchange::AllToAll(groups) | Exchange::Broadcast(groups)
                if groups.size() == 1 && groups.has_all_devices() =>
            {
                self
            }
            _ if ty.count() == 0 || exchange.lists().is_empty() => self.builder.zeros(&ty),
            _ => self.builder.exchange(exchange, Some(self), Some(ty))[0],
        }
    }

    /// The arrays of a group's members along a new first dimension.
    pub fn gathered_rows(self, groups: &Groups) -> Self {
        let rows = |count| [&[count], &self.shape()[..]].concat();
        let ty = ArrayType::new(self.element(), &rows(groups.size()));
        self.reshape(&rows(1)).exchanged(Exchange::AllGather(groups.clone()), ty)
    }

    /// Each member's part of a dimension for this device, along a new first dimension.
    fn scattered_rows(self, groups: &Groups, dimension: usize) -> Self {
        let (mut shape, parts) = (self.shape(), groups.size());
        shape[dimension] /= parts;
        shape.insert(dimension, parts);
        let order: Vec<_> = [dimension].into_iter().chain((0..shape.len()).filter(|&d| d != dimension)).collect();
        let rows = self.reshape(&shape).transpose(&order);
        rows.exchanged(Exchange::AllToAll(groups.clone()), rows.ty())
    }

    /// Concatenates the rows along one of their dimensions.
    fn joined_rows(self, dimension: usize) -> Self {
        let mut shape = self.shape();
        let rows = shape.remove(0);
        shape[dimension] *= rows;
        let order: Vec<_> = (1..=dimension).chain([0]).chain(dimension + 1..self.rank()).collect();
        self.transpose(&order).reshape(&shape)
    }

    fn combined_rows(self, combine: Combiner<'_, 'b>) -> Self {
        let shape = self.shape();
        let row = |row| self.slice_along(0, row..row + 1, 1).reshape(&shape[1..]);
        (1..shape[0]).map(row).fold(row(0), combine)
    }

    /// The groups are even.
    pub fn all_gather(self, groups: &Groups, dimension: usize) -> Self {
        self.gathered_rows(groups).joined_rows(dimension)
    }

    /// The groups are even, and their size divides the dimension to split.
    pub fn all_to_all(self, groups: &Groups, split: usize, concatenate: usize) -> Self {
        self.scattered_rows(groups, split).joined_rows(concatenate)
    }

    /// The groups are even, and their size divides the dimension.
    pub fn reduce_scatter(self, groups: &Groups, dimension: usize, combine: Combiner<'_, 'b>) -> Self {
        self.scattered_rows(groups, dimension).combined_rows(combine)
    }

    /// The groups are even.
    pub fn all_reduce(self, groups: &Groups, combine: Combiner<'_, 'b>) -> Self {
        let (count, parts) = (self.count(), groups.size());
        if self.ty().bytes() * (parts - 1) < SHARED_REDUCTION_BYTES {
            return self.gathered_rows(groups).combined_rows(combine);
        }
        let mut flat = self.reshape(&[count]);
        if count % parts != 0 {
            let pad = PadDim { high: (parts - count % parts) as i64, ..PadDim::default() };
            let zero = self.builder.zeros(&ArrayType::scalar(self.element()));
            flat = self.builder.apply(Op::Pad(vec![pad]), &[flat, zero]);
        }
        let reduced = flat.reduce_scatter(groups, 0, combine).all_gather(groups, 0);
        reduced.slice_along(0, 0..count, 1).reshape(&self.shape())
    }

    /// The array of the first member of each group.
    pub fn broadcast_in(self, groups: &Groups) -> Self {
        self.exchanged(Exchange::Broadcast(groups.clone()), self.ty())
    }

    pub fn permute(self, pairs: &[Pair]) -> Self {
        self.exchanged(Exchange::Permute(pairs.to_vec()), self.ty())
    }
}
