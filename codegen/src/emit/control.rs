//! Loops and branches, each opened by a `begin_` call and closed by the matching `end_` call.
//!
//! What a body defines lasts until the body ends, unless it is carried out.

use std::ops::Range;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Opcode, Value, types};

use super::node::NodeKind;
use super::{Emitter, Pack, Word};

/// The values that go round a loop, or come out of a branch.
///
/// The first set given for a construct fixes the packs' lane counts; in later sets a uniform pack may stand for any.
#[derive(Clone, Debug, Default)]
pub struct Carried {
    pub words: Vec<Word>,
    pub packs: Vec<Pack>,
}

impl Carried {
    pub fn words(words: impl Into<Vec<Word>>) -> Self {
        Carried { words: words.into(), packs: Vec::new() }
    }

    pub fn packs(packs: impl Into<Vec<Pack>>) -> Self {
        Carried { words: Vec::new(), packs: packs.into() }
    }

    fn values(&self) -> impl Iterator<Item = Value> {
        self.words.iter().map(|word| word.0).chain(self.packs.iter().flat_map(|pack| pack.parts.iter().copied()))
    }
}

/// How often an `if` takes its first arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likelihood {
    Even,
    /// So rarely that the arm is laid out of the way.
    Cold,
}

/// An open counted loop.
#[must_use]
pub struct Loop {
    /// A loop that is known to run once has none.
    header: Option<Block>,
    index: Word,
    end: Word,
    step: i64,
    carried: Carried,
}

/// An open loop that runs until an exit is taken.
#[must_use]
pub struct While {
    header: Block,
    carried: Carried,
    exit: Block,
    results: Option<Carried>,
}

/// An open branch.
#[must_use]
pub struct If {
    /// The second arm's block, until it begins.
    otherwise: Option<Block>,
    join: Block,
    results: Carried,
}

impl Emitter {
    /// Gives the block parameters for values like these.
    fn add_parameters(&mut self, block: Block, like: &Carried) -> Carried {
        let mut parameters = like.clone();
        let words = parameters.words.iter_mut().map(|word| &mut word.0);
        for value in words.chain(parameters.packs.iter_mut().flat_map(|pack| pack.parts.iter_mut())) {
            let ty = self.type_of(*value);
            *value = self.function.dfg.append_block_param(block, ty);
        }
        parameters
    }

    /// The values in the registers that `like` has.
    fn conform(&mut self, values: &Carried, like: &Carried) -> Carried {
        assert_eq!((values.words.len(), values.packs.len()), (like.words.len(), like.packs.len()), "carried values");
        let packs = values.packs.iter().zip(&like.packs).map(|(pack, like)| {
            assert_eq!(pack.element, like.element, "a carried pack keeps its type");
            let pack = self.splat(pack, like.lanes);
            self.with_lane_bits(&pack, self.bits_per_lane(like))
        });
        Carried { words: values.words.clone(), packs: packs.collect() }
    }

    fn jump(&mut self, block: Block, arguments: impl Iterator<Item = Value>) {
        let arguments: Vec<BlockArg> = arguments.map(BlockArg::from).collect();
        self.cursor().ins().jump(block, &arguments);
    }

    /// Opens a loop over `start, start + step, ...` while that is short of `end`. It is tested at the bottom, so the body
    /// runs at least once. Returns the index and the carried values as the body sees them.
    pub fn begin_loop(&mut self, start: Word, end: Word, step: i64, initial: &Carried) -> (Loop, Word, Carried) {
        assert_ne!(step, 0, "a loop steps");
        let span = self.sub(end, start);
        if self.known(span).is_some_and(|span| if step > 0 { span <= step } else { span >= step }) {
            return (Loop { header: None, index: start, end, step, carried: initial.clone() }, start, initial.clone());
        }
        let header = self.function.dfg.make_block();
        let index = Word(self.function.dfg.append_block_param(header, types::I64));
        let carried = self.add_parameters(header, initial);
        self.jump(header, [start.0].into_iter().chain(initial.values()));
        self.open_scope(Some(self.block), false);
        self.enter(header);
        (Loop { header: Some(header), index, end, step, carried: carried.clone() }, index, carried)
    }

    /// Closes the loop with the values for the next trip, and returns those of the last.
    pub fn end_loop(&mut self, counted: Loop, next: &Carried) -> Carried {
        let next = self.conform(next, &counted.carried);
        let Some(header) = counted.header else { return next };
        let step = self.word(counted.step);
        let index = self.ordered(NodeKind::Plain(Opcode::Iadd), types::I64, &[counted.index.0, step.0]);
        let condition = if counted.step > 0 { IntCC::SignedLessThan } else { IntCC::SignedGreaterThan };
        let again = self.compare_integers(condition, index, counted.end.0);
        let exit = self.function.dfg.make_block();
        let arguments: Vec<BlockArg> = [index].into_iter().chain(next.values()).map(BlockArg::from).collect();
        self.cursor().ins().brif(again, header, &arguments, exit, &[]);
        self.close_scope();
        self.enter(exit);
        for value in next.values() {
            self.levels[value] = self.level(value);
        }
        next
    }

    /// Opens a loop that [`Emitter::exit_unless`] leaves. Returns the carried values as the body sees them.
    pub fn begin_while(&mut self, initial: &Carried) -> (While, Carried) {
        let (header, exit) = (self.function.dfg.make_block(), self.function.dfg.make_block());
        let carried = self.add_parameters(header, initial);
        self.jump(header, initial.values());
        self.open_scope(Some(self.block), false);
        self.enter(header);
        (While { header, carried: carried.clone(), exit, results: None }, carried)
    }

    /// Leaves the loop with these results if the condition is 0. They need not be like the carried values.
    pub fn exit_unless(&mut self, open: &mut While, condition: Word, results: &Carried) {
        let like = open.results.get_or_insert_with(|| self.add_parameters(open.exit, results));
        let arguments: Vec<BlockArg> = self.conform(results, like).values().map(BlockArg::from).collect();
        let (flag, rest) = (self.flag(condition), self.function.dfg.make_block());
        self.cursor().ins().brif(flag, rest, &[], open.exit, &arguments);
        self.enter(rest);
    }

    /// Closes the loop with the values for the next trip, and returns the results of the exit that is taken.
    pub fn end_while(&mut self, open: While, next: &Carried) -> Carried {
        let next = self.conform(next, &open.carried);
        self.jump(open.header, next.values());
        self.close_scope();
        self.enter(open.exit);
        open.results.expect("a loop has an exit")
    }

    /// Opens the arm that runs if the condition is not 0.
    pub fn begin_if(&mut self, condition: Word, likelihood: Likelihood) -> If {
        let [then, otherwise, join] = [(); 3].map(|()| self.function.dfg.make_block());
        let flag = self.flag(condition);
        self.cursor().ins().brif(flag, then, &[], otherwise, &[]);
        self.open_scope(None, likelihood == Likelihood::Cold);
        self.enter(then);
        If { otherwise: Some(otherwise), join, results: Carried::default() }
    }

    /// Closes the first arm with its results, and opens the second.
    pub fn begin_else(&mut self, branch: &mut If, results: &Carried) {
        branch.results = self.add_parameters(branch.join, results);
        self.jump(branch.join, results.values());
        self.close_scope();
        self.open_scope(None, false);
        self.enter(branch.otherwise.take().expect("an `if` has one `else`"));
    }

    /// Closes the open arm with its results, and returns those of the arm that ran. Results need both arms.
    pub fn end_if(&mut self, mut branch: If, results: &Carried) -> Carried {
        if branch.otherwise.is_some() {
            self.begin_else(&mut branch, &Carried::default());
        }
        let results = self.conform(results, &branch.results);
        self.jump(branch.join, results.values());
        self.close_scope();
        self.enter(branch.join);
        branch.results
    }

    /// A counted loop that carries nothing. The range must not be empty.
    pub fn for_steps(&mut self, range: Range<Word>, step: usize, body: impl FnOnce(&mut Self, Word)) {
        let (open, counter, _) = self.begin_loop(range.start, range.end, step as i64, &Carried::default());
        body(self, counter);
        self.end_loop(open, &Carried::default());
    }

    pub fn for_each(&mut self, range: Range<Word>, body: impl FnOnce(&mut Self, Word)) {
        self.for_steps(range, 1, body);
    }

    /// A branch with one arm and no results.
    pub fn when(&mut self, condition: Word, body: impl FnOnce(&mut Self)) {
        let branch = self.begin_if(condition, Likelihood::Even);
        body(self);
        self.end_if(branch, &Carried::default());
    }

    /// Returns from the function if the condition is not 0, with the status if its signature has one.
    pub fn return_if(&mut self, condition: Word, status: Word) {
        let (leave, rest) = (self.function.dfg.make_block(), self.function.dfg.make_block());
        let flag = self.flag(condition);
        self.cursor().ins().brif(flag, leave, &[], rest, &[]);
        self.open_scope(None, true);
        self.enter(leave);
        self.return_status(status);
        self.close_scope();
        self.enter(rest);
    }

    pub(super) fn return_status(&mut self, status: Word) {
        let status = self.signature.status.then(|| self.op_to(Opcode::Ireduce, types::I32, status.0));
        self.cursor().ins().return_(status.as_slice());
    }
}
