//! Which dimension of each array holds the lanes, and the runs of instructions that keep those apart.

use hlolift_frontend::{Dims, ElementType, Function, Instruction, Literal, Op, Value, other_dims};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::{SMALL, combined, is_movement, is_view};

/// Fewer lanes than this would leave too much of the vectors idle.
const FEWEST_LANES: usize = 7;
/// The most scalars of one array.
const MOST_SCALARS: usize = 1024;

pub struct Lanes<'f> {
    pub function: &'f Function,
    pub count: usize,
    /// By value.
    dimensions: Vec<Option<usize>>,
    /// By position: whether the instruction can be broken into scalars.
    is_scalar: Vec<bool>,
    /// By position: whether it is a constant or data movement outside any run, which each run can make again.
    is_free: Vec<bool>,
}

/// Instructions by position, which nothing else needs to come between.
#[derive(Default)]
pub struct Run {
    pub members: Vec<usize>,
}

impl<'f> Lanes<'f> {
    /// The lanes have the size that most of the function's arithmetic has.
    pub fn of(function: &'f Function) -> Option<Self> {
        let mut votes = FxHashMap::<usize, usize>::default();
        for instruction in function.instructions().iter().filter(|instruction| instruction.op.is_elementwise()) {
            let sizes = function.ty(instruction.result()).shape.iter().filter(|&&size| size >= FEWEST_LANES);
            sizes.for_each(|&size| *votes.entry(size).or_default() += 1);
        }
        let count = votes.into_iter().max_by_key(|&(size, votes)| (votes, size))?.0;
        let first = |value: usize| function.ty(Value::new(value)).shape.iter().position(|&size| size == count);
        let mut lanes = Self {
            function,
            count,
            dimensions: (0..function.value_count()).map(first).collect(),
            is_scalar: Vec::new(),
            is_free: Vec::new(),
        };
        for instruction in function.instructions() {
            let followed = (instruction.results.len() == 1).then(|| lanes.follow(instruction)).flatten();
            followed.inspect(|&dimension| lanes.dimensions[instruction.result().index()] = dimension);
            let is_small = |&value: &Value| (1..=MOST_SCALARS).contains(&lanes.item_shape(value).iter().product());
            let is_scalar = followed.is_some() && instruction.operands.iter().chain(&instruction.results).all(is_small);
            lanes.is_scalar.push(is_scalar);
        }
        Some(lanes)
    }

    pub fn dimension(&self, value: Value) -> Option<usize> {
        self.dimensions[value.index()]
    }

    /// A value's shape with one lane.
    pub fn item_shape(&self, value: Value) -> Dims {
        let mut shape = self.function.ty(value).shape.clone();
        self.dimension(value).inspect(|&d| shape[d] = 1);
        shape
    }

    pub fn constant(&self, value: Value) -> Option<&'f Literal> {
        if let Op::Constant(literal) = &self.function.producer(value)?.op { Some(literal) } else { None }
    }

    pub fn scalar_work(&self, instruction: &Instruction) -> usize {
        self.item_shape(instruction.result()).iter().product::<usize>() * combined(self.function, instruction)
    }

    /// The dimension of the result's lanes, if no element of it depends on another lane. An array has none if it is the same
    /// in all.
    fn follow(&self, instruction: &Instruction) -> Option<Option<usize>> {
        let (operands, shape) = (&instruction.operands, &self.function.ty(instruction.result()).shape);
        let (own, guess) =
            (operands.first().and_then(|&value| self.dimension(value)), self.dimension(instruction.result()));
        let agree = operands.iter().all(|&value| self.dimension(value) == own);
        let is_short = combined(self.function, instruction) <= SMALL;
        match &instruction.op {
            Op::Constant(_) => guess.is_none().then_some(None),
            op if op.is_elementwise() => agree.then_some(own),
            Op::Broadcast { dimensions, .. } => Some(own.map(|d| dimensions[d]).or_else(|| {
                let from = &self.function.ty(operands[0]).shape;
                let is_new = |d: usize| dimensions.iter().zip(from).all(|(&to, &size)| to != d || size == 1);
                (0..shape.len()).find(|&d| shape[d] == self.count && is_new(d))
            })),
            Op::Transpose(permutation) => Some(permutation.iter().position(|&d| Some(d) == own)),
            Op::Reshape(_) => own.map_or(Some(None), |own| {
                let outer: usize = self.function.ty(operands[0]).shape[..own].iter().product();
                (0..shape.len())
                    .find(|&d| shape[d] == self.count && shape[..d].iter().product::<usize>() == outer)
                    .map(Some)
            }),
            Op::Slice(_) => own.is_none_or(|d| shape[d] == self.count).then_some(own),
            Op::Reverse(dimensions) => own.is_none_or(|d| !dimensions.contains(&d)).then_some(own),
            Op::Pad(pads) => own.is_none_or(|d| pads[d] == Default::default()).then_some(own),
            Op::Concatenate(dimension) => (agree && own != Some(*dimension)).then_some(own),
            Op::Reduce { dimensions, body } if is_short && body.as_reorderable().is_some() => {
                let kept = other_dims(self.function.ty(operands[0]).rank(), dimensions);
                own.map_or(Some(None), |own| kept.iter().position(|&d| d == own).map(Some))
            }
            Op::Dot { dims, element } if is_short && *element != ElementType::Pred => {
                let ranks = [0, 1].map(|side| self.function.ty(operands[side]).rank());
                let mut places =
                    [&dims.lhs, &dims.rhs].into_iter().zip(operands).enumerate().filter_map(|(i, (side, &value))| {
                        let (own, free) = (self.dimension(value)?, side.free(ranks[i]));
                        let before = side.batch.len() + i * dims.lhs.free(ranks[0]).len();
                        let among = |dims: &[usize]| dims.iter().position(|&d| d == own);
                        Some(among(&side.batch).or_else(|| Some(before + among(&free)?)))
                    });
                let (first, second) = (places.next(), places.next());
                let is_shared = first.flatten().is_some_and(|d| d < dims.lhs.batch.len());
                let has_own_type = operands.iter().all(|&value| self.function.ty(value).element == *element);
                (has_own_type && first != Some(None) && second == first.filter(|_| is_shared))
                    .then_some(first.flatten())
            }
            _ => None,
        }
    }

    /// All positions in an order in which each run stands together. A run ends when another instruction reads it.
    pub fn runs(&mut self) -> (Vec<usize>, Vec<Run>) {
        let (mut order, mut runs, mut open) = (Vec::new(), Vec::new(), Run::default());
        let mut computed = FxHashSet::<Value>::default();
        for (position, instruction) in self.function.instructions().iter().enumerate() {
            let reads_run = instruction.operands.iter().any(|value| computed.contains(value));
            self.is_free.push(self.is_scalar[position] && !reads_run && is_movement(&instruction.op));
            if self.is_scalar[position] && !self.is_free[position] {
                computed.insert(instruction.result());
                open.members.push(position);
                continue;
            }
            if reads_run {
                order.extend(&open.members);
                runs.push(std::mem::take(&mut open));
                computed.clear();
            }
            order.push(position);
        }
        order.extend(&open.members);
        runs.push(open);
        (order, runs)
    }

    /// The instruction of a value from outside a run, if the run can make it again for nothing.
    pub fn free_producer(&self, value: Value) -> Option<&'f Instruction> {
        self.function.position(value).filter(|&position| self.is_free[position]).and(self.function.producer(value))
    }

    /// What a run reads, and what it must give. A view of that is taken outside.
    pub fn boundary(&self, run: &Run) -> (Vec<Value>, Vec<Value>) {
        let (instructions, members) =
            (self.function.instructions(), run.members.iter().copied().collect::<FxHashSet<_>>());
        let is_inside =
            |value: &Value| self.function.position(*value).is_some_and(|position| members.contains(&position));
        let mut pending: Vec<Value> =
            run.members.iter().flat_map(|&position| &instructions[position].operands).copied().collect();
        let (mut seen, mut inputs) = (FxHashSet::default(), Vec::new());
        while let Some(value) = pending.pop() {
            match self.free_producer(value) {
                _ if is_inside(&value) || !seen.insert(value) => {}
                Some(instruction) => pending.extend(&instruction.operands),
                None => inputs.push(value),
            }
        }
        let outside = instructions.iter().enumerate().filter(|(position, _)| !members.contains(position));
        let read = outside.flat_map(|(_, instruction)| &instruction.operands).chain(self.function.results());
        let under_views = |mut value: Value| {
            while let Some(view) = self.function.producer(value).filter(|i| is_inside(&value) && is_view(&i.op)) {
                value = view.operands[0];
            }
            value
        };
        let mut outputs: Vec<Value> = read.map(|&value| under_views(value)).filter(is_inside).collect();
        outputs.sort_unstable();
        outputs.dedup();
        (inputs, outputs)
    }
}
