//! Chooses each array's buffer, step by step. Here `Place::Arena` holds the number of a request, not yet an offset.

use hlolift_frontend::{Op, Value};
use rustc_hash::FxHashMap;

use super::arena::Request;
use super::facts::{Facts, carried_operand};
use super::{Convention, Passing, Place, Returning};
use crate::fusion::read_in_step;

/// An array that must be copied.
#[derive(Clone, Copy)]
pub struct Move {
    pub from: Place,
    pub to: Place,
    pub bytes: usize,
}

pub struct Buffers<'f> {
    pub facts: &'f Facts<'f>,
    pub requests: Vec<Request>,
    // By array.
    in_memory: Vec<bool>,
    destination: Vec<Option<usize>>,
    places: Vec<Option<Place>>,
    /// By result: the last array that was in its buffer, or may have been.
    occupant: Vec<Option<usize>>,
}

impl<'f> Buffers<'f> {
    /// Places the parameters.
    pub fn new(facts: &'f Facts<'f>, convention: &Convention) -> Self {
        let function = facts.function;
        let mut buffers = Self {
            facts,
            requests: Vec::new(),
            in_memory: facts.in_memory(convention),
            destination: facts.destinations(convention),
            places: vec![None; function.value_count()],
            occupant: vec![None; function.results().len()],
        };
        let uses = function.use_counts();
        for (i, &parameter) in function.parameters().iter().enumerate() {
            let place = match convention.parameters[i] {
                _ if !buffers.in_memory[parameter.index()] => continue,
                Passing::Borrowed | Passing::Donated(_) => Place::Parameter(i),
                Passing::Owned(j) => Place::Result(j),
                Passing::Registers => Place::Arena(buffers.request(function.ty(parameter).bytes(), 0)),
            };
            buffers.put(parameter.index(), place);
            if let Passing::Donated(j) | Passing::Owned(j) = convention.parameters[i] {
                buffers.occupant[j] = (uses[parameter.index()] > 0).then_some(parameter.index());
            }
        }
        buffers
    }

    pub fn place(&self, value: Value) -> Option<Place> {
        self.places[self.facts.array(value)]
    }

    /// A new buffer for one step. It lives longer once an array is put there.
    pub fn request(&mut self, bytes: usize, position: usize) -> usize {
        self.requests.push(Request { bytes, first: position, last: position });
        self.requests.len() - 1
    }

    fn put(&mut self, array: usize, place: Place) {
        match place {
            Place::Arena(request) => self.requests[request].last = self.facts.last_use[array],
            Place::Result(j) => self.occupant[j] = Some(array),
            Place::Parameter(_) | Place::Constant(_) => {}
        }
        self.places[array] = Some(place);
    }

    /// Whether an array is still the one in its buffer, and the function may write there.
    fn is_writable(&self, array: usize) -> bool {
        match self.places[array] {
            Some(Place::Arena(_)) => true,
            Some(Place::Result(j)) => self.occupant[j] == Some(array),
            _ => false,
        }
    }

    /// Finds a result its buffer. `may_overwrite` says whether the step may write this result over an operand.
    fn choose(
        &mut self,
        position: usize,
        result: Value,
        may_overwrite: &dyn Fn(usize) -> bool,
        taken: &mut Vec<usize>,
    ) -> Place {
        let (facts, bytes) = (self.facts, self.facts.function.ty(result).bytes());
        let is_spent =
            |array: usize| facts.last_use[array] == position && !taken.contains(&array) && may_overwrite(array);
        let is_free =
            |&j: &usize| self.occupant[j].is_none_or(|array| facts.last_use[array] < position || is_spent(array));
        let operands = facts.function.instructions()[position].operands.iter().map(|&operand| facts.array(operand));
        let fits =
            |&array: &usize| matches!(self.places[array], Some(Place::Arena(r)) if self.requests[r].bytes == bytes);
        let (place, overwritten) = if let Some(j) = self.destination[result.index()].filter(is_free) {
            (Place::Result(j), self.occupant[j].filter(|&array| facts.last_use[array] == position))
        } else if let Some(array) = operands.filter(fits).find(|&array| is_spent(array)) {
            (self.places[array].expect("it fits"), Some(array))
        } else {
            (Place::Arena(self.request(bytes, position)), None)
        };
        taken.extend(overwritten);
        self.put(result.index(), place);
        place
    }

    /// Places a step's results. Returns the copies to make before it, and the arrays that it overwrites.
    pub fn step(&mut self, position: usize) -> (Vec<Move>, Vec<usize>) {
        let (facts, function) = (self.facts, self.facts.function);
        let instruction = &function.instructions()[position];
        let (mut transfers, mut taken) = (Vec::new(), Vec::new());
        let mut slots = FxHashMap::<usize, Vec<usize>>::default();
        instruction
            .operands
            .iter()
            .enumerate()
            .for_each(|(slot, &v)| slots.entry(facts.array(v)).or_default().push(slot));
        let in_step = match &instruction.op {
            Op::Fusion { kind, body } => read_in_step(kind, body),
            _ => vec![false; instruction.operands.len()],
        };
        for (i, &result) in instruction.results.iter().enumerate() {
            let ty = function.ty(result);
            if facts.array(result) != result.index() || !self.in_memory[result.index()] {
                continue;
            } else if matches!(instruction.op, Op::Constant(_)) {
                self.put(result.index(), Place::Constant(position));
            } else if facts.in_registers(position, result) {
                // It is stored when the step has read all that it reads.
                self.choose(position, result, &|array| slots.contains_key(&array), &mut taken);
            } else if let Some(slot) = carried_operand(instruction, i) {
                let source = facts.array(instruction.operands[slot]);
                let is_sole_reader = slots[&source].len() == 1 || facts.is_unrolled[position];
                let from = self.places[source].expect("what is updated in place is in memory");
                if facts.last_use[source] == position
                    && is_sole_reader
                    && self.is_writable(source)
                    && !taken.contains(&source)
                {
                    taken.push(source);
                    self.put(result.index(), from);
                } else if matches!(instruction.op, Op::Case(_)) {
                    self.choose(position, result, &|_| false, &mut taken);
                } else {
                    let to = self.choose(position, result, &|array| array == source && is_sole_reader, &mut taken);
                    transfers.push(Move { from, to, bytes: ty.bytes() });
                }
            } else {
                let is_alike = |&slot: &usize| {
                    let operand = function.ty(instruction.operands[slot]);
                    in_step[slot] && operand.shape == ty.shape && operand.element.bytes() == ty.element.bytes()
                };
                self.choose(
                    position,
                    result,
                    &|array| slots.get(&array).is_some_and(|s| s.iter().all(is_alike)),
                    &mut taken,
                );
            }
        }
        (transfers, taken)
    }

    /// Copies results that are elsewhere to their buffers. One that lies in another's buffer is moved aside first.
    pub fn epilogue(&mut self, convention: &Convention) -> Vec<Move> {
        let function = self.facts.function;
        let (mut aside, mut transfers) = (Vec::new(), Vec::new());
        let mut is_written = vec![false; function.results().len()];
        for (j, &value) in
            function.results().iter().enumerate().filter(|(j, _)| convention.results[*j] == Returning::Memory)
        {
            let (mut from, bytes) = (self.place(value).expect("a result is in memory"), function.ty(value).bytes());
            let is_lost = match from {
                _ if from == Place::Result(j) || bytes == 0 => continue,
                Place::Parameter(p) => matches!(convention.parameters[p], Passing::Donated(k) if is_written[k]),
                Place::Result(k) => is_written[k],
                Place::Arena(_) | Place::Constant(_) => false,
            };
            if is_lost {
                let to = Place::Arena(self.request(bytes, function.instructions().len()));
                aside.push(Move { from, to, bytes });
                from = to;
            }
            is_written[j] = true;
            transfers.push(Move { from, to: Place::Result(j), bytes });
        }
        [aside, transfers].concat()
    }
}
