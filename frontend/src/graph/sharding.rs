//! How arrays are spread over devices.
//!
//! Meshes and tile assignments come down to one notion. A dimension is cut along [`Groups`]: the nth member of each
//! group holds its nth part. So the same groups gather that dimension again, or sum over it.

use std::sync::Arc;

use super::shape::{ShapeError, require};
use super::{ArrayType, Dims};

/// The most devices that a program may have.
pub const MAX_DEVICES: usize = 4096;

/// Ordered lists of devices, no two of which share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Groups {
    lists: Arc<[Vec<u32>]>,
    /// By device: its position in its list.
    positions: Arc<[Option<u32>]>,
}

impl Groups {
    /// `None` if a list is empty, or a device stands twice or is not among so many.
    pub fn new(mut lists: Vec<Vec<u32>>, devices: usize) -> Option<Self> {
        let mut positions = vec![None; devices];
        for (position, &device) in lists.iter().flat_map(|list| (0..).zip(list)) {
            if positions.get_mut(device as usize)?.replace(position).is_some() {
                return None;
            }
        }
        lists.sort_unstable();
        (!lists.first()?.is_empty()).then(|| Groups { lists: lists.into(), positions: positions.into() })
    }

    pub fn lists(&self) -> &[Vec<u32>] {
        &self.lists
    }

    pub fn device_count(&self) -> usize {
        self.positions.len()
    }

    /// The length of the longest list.
    pub fn size(&self) -> usize {
        self.lists.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn is_even(&self) -> bool {
        self.lists.iter().all(|list| list.len() == self.lists[0].len())
    }

    pub fn has_all_devices(&self) -> bool {
        self.positions.iter().all(Option::is_some)
    }

    /// A device's position in its list, or 0 if it is in none.
    pub fn position(&self, device: usize) -> usize {
        self.positions[device].unwrap_or(0) as usize
    }

    /// Whether both can cut one array: moving along either never changes a device's position in the other.
    pub fn crosses(&self, other: &Self) -> bool {
        let keeps = |along: &Self, kept: &Self| {
            let position = |&device: &u32| kept.position(device as usize);
            along.lists.iter().all(|list| list.iter().all(|device| position(device) == position(&list[0])))
        };
        keeps(self, other) && keeps(other, self)
    }
}

/// The dimensions of an array that are cut, in order, each along even groups of all devices. By default none is, and
/// every device holds the whole array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sharding(Vec<(usize, Groups)>);

impl FromIterator<(usize, Groups)> for Sharding {
    fn from_iter<I: IntoIterator<Item = (usize, Groups)>>(cuts: I) -> Self {
        let mut cuts: Vec<_> = cuts.into_iter().filter(|(_, groups)| groups.size() > 1).collect();
        cuts.sort_by_key(|&(dimension, _)| dimension);
        Sharding(cuts)
    }
}

impl Sharding {
    pub fn cuts(&self) -> &[(usize, Groups)] {
        &self.0
    }

    pub fn cut(&self, dimension: usize) -> Option<&Groups> {
        self.0.iter().find(|cut| cut.0 == dimension).map(|cut| &cut.1)
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    /// How many parts a dimension has.
    pub fn parts(&self, dimension: usize) -> usize {
        self.cut(dimension).map_or(1, Groups::size)
    }

    /// Without the cuts that would leave parts of different sizes.
    pub fn dividing(&self, shape: &[usize]) -> Self {
        let divides = |(d, groups): &&(usize, Groups)| shape.get(*d).is_some_and(|size| size % groups.size() == 0);
        self.0.iter().filter(divides).cloned().collect()
    }

    /// The type of one device's part of an array.
    pub fn shard(&self, whole: &ArrayType) -> ArrayType {
        let mut shard = whole.clone();
        self.0.iter().for_each(|(d, groups)| shard.shape[*d] /= groups.size());
        shard
    }

    /// The type of the array that such parts make up.
    pub fn whole(&self, shard: &ArrayType) -> ArrayType {
        let mut whole = shard.clone();
        self.0.iter().for_each(|(d, groups)| whole.shape[*d] *= groups.size());
        whole
    }

    /// The index at which a device's part of an array starts.
    pub fn start(&self, whole: &ArrayType, device: usize) -> Dims {
        let start = |(d, size): (usize, &usize)| self.cut(d).map_or(0, |cut| size / cut.size() * cut.position(device));
        whole.shape.iter().enumerate().map(start).collect()
    }
}

/// Cuts an array as `from` says, and takes each device's part for its part of an array that is cut as `to` says.
///
/// A manual region is entered with a whole `to`, and left with a whole `from`. With both alike this is an annotation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reshard {
    pub from: Sharding,
    pub to: Sharding,
}

impl Reshard {
    pub(super) fn result_type(&self, x: &ArrayType) -> Result<ArrayType, ShapeError> {
        for (d, groups) in self.from.cuts() {
            let parts = groups.size();
            require!(
                *d < x.rank() && x.shape[*d].is_multiple_of(parts),
                "dimension {d} of {x} has no {parts} equal parts"
            );
        }
        require!(self.to.cuts().iter().all(|cut| cut.0 < x.rank()), "the sharding has more dimensions than {x}");
        Ok(self.to.whole(&self.from.shard(x)))
    }
}

/// The devices that a program runs on, and what each holds of its parameters and results.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    pub count: usize,
    /// Whether the text is one device's or one replica's program, whose arrays are stacked along a new first axis.
    pub is_stacked: bool,
    /// Empty until the program is partitioned, after which its entry is one device's function on its shards.
    pub parameters: Vec<Placement>,
    pub results: Vec<Placement>,
}

/// A parameter or a result over all devices.
#[derive(Clone, Debug)]
pub struct Placement {
    pub whole: ArrayType,
    pub sharding: Sharding,
}
