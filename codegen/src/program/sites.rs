//! Keeps the list of the places where a program spends time. Code for a profile says which of them it is in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hlolift_frontend::{ElementType, Instruction};
use hlolift_passes::plan::{Action, Plan};

use super::driver::Driver;
use super::report::{self, Launch, Site};
use crate::emit::{Access, Address};

/// A word that compiled code writes, at an address that is part of that code. So the code may only run in this process, and
/// while the probe lives.
#[derive(Clone, Debug, Default)]
pub struct Probe(Arc<AtomicU64>);

impl Probe {
    pub fn read(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

impl Driver<'_, '_> {
    fn probe(&mut self, probe: &Probe) -> Address {
        self.e.word(probe.0.as_ptr().expose_provenance() as i64).into()
    }

    /// Whether the code of this function has sites of its own. That of a task or a tile counts for its launch.
    fn has_sites(&self) -> bool {
        self.context.is_some() || self.assembly.is_in_profiled_loop
    }

    /// Notes that the code from here on is a site's. A profiled program also counts the visit.
    pub fn enter(&mut self, describe: impl FnOnce(&Self) -> Launch) {
        if !self.has_sites() {
            return;
        }
        let mut site = describe(self);
        if let Some(position) = self.assembly.options.profile.clone() {
            let visits = site.visits.insert(Probe::default());
            let (position, visits) = (self.probe(&position), self.probe(visits));
            let number = self.e.word(self.assembly.functions.sites.len() as i64 + 1);
            self.e.store_word(ElementType::U64, number, position);
            let count = self.e.load_word(ElementType::U64, visits, Access::Ordered);
            let count = self.e.add_constant(count, 1);
            self.e.store_word(ElementType::U64, count, visits);
        }
        self.assembly.functions.sites.push(site);
    }

    /// Enters the site of a step that is no launch. A run of steps in registers is one site, as their code mingles.
    pub fn enter_step(&mut self, plan: &Plan, position: usize) {
        let is_arithmetic = |action: &Action| matches!(action, Action::Unroll | Action::Vector(_));
        let of = |i: &Instruction| Launch::of(&i.op, &plan.body.types(&i.operands), &i.location);
        let (steps, instructions) = (&plan.steps, plan.body.instructions());
        let (action, instruction) = (&steps[position].action, &instructions[position]);
        let previous = || steps[..position].iter().rfind(|step| !matches!(step.action, Action::Alias));
        match action {
            Action::CallOut => {
                self.enter(|_| Launch { site: Site::Call, name: report::name(&instruction.op), ..of(instruction) })
            }
            Action::Inline(kernel) => self.enter(|_| Launch {
                site: Site::InLoop,
                name: report::name(&instruction.op),
                vector_bits: kernel.vector_bits as u32,
                ..of(instruction)
            }),
            _ if is_arithmetic(action) && !previous().is_some_and(|step| is_arithmetic(&step.action)) => {
                self.enter(|_| {
                    let run = steps
                        .iter()
                        .zip(instructions)
                        .skip(position)
                        .filter(|(step, _)| !matches!(step.action, Action::Alias));
                    let mut all = Launch { site: Site::Registers, name: "registers".to_owned(), ..Launch::default() };
                    for one in run.take_while(|(step, _)| is_arithmetic(&step.action)).map(|(_, i)| of(i)) {
                        all.operations.extend(one.operations);
                        all.flops += one.flops;
                    }
                    all
                })
            }
            _ => {}
        }
    }
}
