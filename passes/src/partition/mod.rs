//! Turns a program on whole arrays into one device's function on its shards.
//!
//! Each value is held under some sharding. Parameters take the one that their readers want, and from there shardings
//! flow forwards: an instruction runs on shards along its [factors], and whatever else it reads is gathered first.
//! Inside a manual region values are simply whole, and differ from device to device.
//!
//! ```text
//! x: f32[8,4] cut by rows, w: f32[4,4]          x: f32[2,4], w: f32[4,4]
//! sum(tanh(x · w))                        =>    all_reduce(sum(tanh(x · w)))
//! ```

mod factors;
mod shards;
mod wishes;

use hlolift_frontend::{
    ArrayType, Body, Builder, Donation, Extended, Function, Groups, Instruction, Module, Op, Placement, Sharding, Term,
    Terms, Value,
};
use rustc_hash::FxHashMap;

use factors::{Factor, Member, combination, factors, is_reduced, on_shards};
pub use shards::GATHERED;
use shards::{Held, Mover};

/// Does nothing to a program for one device.
pub fn partition(module: &mut Module) {
    let Some(devices) = &mut module.devices else { return };
    // A parameter that nothing reads keeps its annotation.
    let wishes = wishes::Wishes::default().of(&module.entry, &vec![None; module.results.len()]);
    let source = crate::dce::dce(&module.entry);
    let parameters: Vec<_> = wishes.into_iter().map(Option::unwrap_or_default).collect();
    let Part { body, results } = Partitioner::default().function(&source, &parameters);

    let placed = |values: &[Value], shardings: Vec<Sharding>| -> Vec<Placement> {
        source.types(values).into_iter().zip(shardings).map(|(whole, sharding)| Placement { whole, sharding }).collect()
    };
    (devices.parameters, devices.results) =
        (placed(source.parameters(), parameters), placed(source.results(), results));
    // A device's row of a stack has the shape that the text declares. A seed is not stacked.
    let shard = |Placement { whole, sharding }: &Placement| {
        let shard = sharding.shard(whole);
        ArrayType::new(shard.element, &shard.shape[usize::from(devices.is_stacked && shard.rank() > 0)..])
    };
    module.results = devices.results.iter().map(shard).collect();
    for (parameter, placement) in module.parameters.iter_mut().zip(&devices.parameters) {
        parameter.ty = shard(placement);
        if matches!(parameter.donation, Donation::Result(r) if module.results[r].bytes() != parameter.ty.bytes()) {
            parameter.donation = Donation::None;
        }
    }
    let types: Vec<_> = module.parameters.iter().map(|parameter| parameter.ty.clone()).collect();
    module.entry = Builder::function(body.name(), &types, |builder, shards| {
        let arguments: Terms =
            shards.iter().zip(body.parameters()).map(|(x, &p)| x.reshape(&body.ty(p).shape)).collect();
        builder.inline(&body, &arguments).iter().zip(&module.results).map(|(x, ty)| x.reshape(&ty.shape)).collect()
    });
}

/// A function on shards, and the shardings of its results.
#[derive(Clone)]
struct Part {
    body: Body,
    results: Vec<Sharding>,
}

impl Part {
    /// The function, with its results under other shardings.
    fn giving(&self, wanted: &[Sharding]) -> Body {
        if self.results == wanted {
            return self.body.clone();
        }
        Builder::function(self.body.name(), &self.body.types(self.body.parameters()), |builder, parameters| {
            let (mut mover, results) =
                (Mover::new(builder), held(builder.inline(&self.body, parameters), &self.results));
            results.iter().zip(wanted).map(|(x, sharding)| mover.as_sharded(x, sharding)).collect()
        })
    }
}

fn held<'b>(terms: Terms<'b>, shardings: &[Sharding]) -> Vec<Held<'b>> {
    terms.into_iter().zip(shardings).map(|(shard, sharding)| Held { shard, sharding: sharding.clone() }).collect()
}

/// Gives each whole array the other list's sharding.
fn adopt(shardings: &mut [Sharding], others: &[Sharding]) {
    shardings.iter_mut().zip(others).filter(|(own, _)| own.is_whole()).for_each(|(own, other)| own.clone_from(other));
}

/// Each function that is done, by its address and its parameters' shardings.
#[derive(Default)]
struct Partitioner(FxHashMap<(usize, Vec<Sharding>), Part>);

impl Partitioner {
    fn function(&mut self, source: &Body, shardings: &[Sharding]) -> Part {
        let key = (source.address(), shardings.to_vec());
        if let Some(known) = self.0.get(&key) {
            return known.clone();
        }
        let builder = Builder::new(source.name());
        let (mut mover, mut values) = (Mover::new(&builder), vec![None; source.value_count()]);
        for (&parameter, sharding) in source.parameters().iter().zip(shardings) {
            let shard = builder.parameter(sharding.shard(source.ty(parameter)));
            values[parameter.index()] = Some(Held { shard, sharding: sharding.clone() });
        }
        let look_up = |values: &[Option<_>], list: &[Value]| -> Vec<Held> {
            list.iter().map(|value| values[value.index()].clone().expect("it is defined before its use")).collect()
        };
        for instruction in source.instructions() {
            builder.locate(&instruction.location);
            let results = self.instruction(&mut mover, source, instruction, &look_up(&values, &instruction.operands));
            instruction.results.iter().zip(results).for_each(|(value, held)| values[value.index()] = Some(held));
        }
        let (shards, results): (Terms, _) =
            look_up(&values, source.results()).into_iter().map(|held| (held.shard, held.sharding)).unzip();
        self.0.entry(key).or_insert(Part { body: builder.finish(&shards), results }).clone()
    }

    fn instruction<'b>(
        &mut self,
        mover: &mut Mover<'b>,
        source: &Function,
        instruction: &Instruction,
        operands: &[Held<'b>],
    ) -> Vec<Held<'b>> {
        let builder = mover.builder;
        let (shards, mut shardings): (Terms, Vec<_>) = operands.iter().map(|x| (x.shard, x.sharding.clone())).unzip();
        match &instruction.op {
            Op::Extended(Extended::Reshard(reshard)) => {
                vec![Held { shard: mover.as_sharded(&operands[0], &reshard.from), sharding: reshard.to.clone() }]
            }
            Op::Barrier => held(builder.push(Op::Barrier, &shards), &shardings),
            Op::Call(callee) | Op::Fusion { body: callee, .. } => {
                let (Part { body, results }, mut op) = (self.function(callee, &shardings), instruction.op.clone());
                *op.bodies_mut()[0] = body;
                held(builder.push(op, &shards), &results)
            }
            Op::While { condition, body } => {
                // State that starts whole, such as zeros, keeps the sharding that one trip gives it.
                let after_one_trip = self.function(body, &shardings).results;
                adopt(&mut shardings, &after_one_trip);
                let state: Terms = operands.iter().zip(&shardings).map(|(x, to)| mover.as_sharded(x, to)).collect();
                let (condition, body) = (self.function(condition, &shardings), self.function(body, &shardings));
                held(
                    builder.push(Op::While { condition: condition.body, body: body.giving(&shardings) }, &state),
                    &shardings,
                )
            }
            Op::Case(branches) => {
                let parts: Vec<_> = branches.iter().map(|branch| self.function(branch, &shardings[1..])).collect();
                let mut results = vec![Sharding::default(); instruction.results.len()];
                parts.iter().for_each(|part| adopt(&mut results, &part.results));
                held(
                    builder.push(Op::Case(parts.iter().map(|part| part.giving(&results)).collect()), &shards),
                    &results,
                )
            }
            op if shardings.iter().all(Sharding::is_whole) => {
                builder.push(op.clone(), &shards).into_iter().map(Held::whole).collect()
            }
            _ => along_factors(mover, source, instruction, operands),
        }
    }
}

/// The cuts that an instruction runs under: as many of its operands' as fit together. Cuts that the result keeps come
/// first, as they need no exchange, and then those of larger operands.
fn chosen_cuts(source: &Function, instruction: &Instruction, operands: &[Held]) -> Vec<(Factor, Groups)> {
    let factors = factors(source, instruction);
    let mut candidates = Vec::new();
    for (i, operand) in operands.iter().enumerate() {
        for (d, groups) in operand.sharding.cuts() {
            let factor = factors.iter().find(|factor| factor.contains(&Member::Operand(i, *d)));
            candidates.extend(factor.map(|factor| (factor, groups, source.ty(instruction.operands[i]).bytes())));
        }
    }
    candidates.sort_by_key(|&(factor, _, bytes)| (is_reduced(factor), std::cmp::Reverse(bytes)));
    let size = |member: &Member| match *member {
        Member::Operand(i, d) => source.ty(instruction.operands[i]).shape[d],
        Member::Result(d) => source.ty(instruction.result()).shape[d],
    };
    let mut chosen = Vec::<(Factor, Groups)>::new();
    for (factor, groups, _) in candidates {
        let divides = factor.iter().all(|member| size(member) > 0 && size(member).is_multiple_of(groups.size()));
        if divides && chosen.iter().all(|(taken, other)| taken != factor && groups.crosses(other)) {
            chosen.push((factor.clone(), groups.clone()));
        }
    }
    chosen
}

fn along_factors<'b>(
    mover: &mut Mover<'b>,
    source: &Function,
    instruction: &Instruction,
    operands: &[Held<'b>],
) -> Vec<Held<'b>> {
    let cuts = chosen_cuts(source, instruction, operands);
    // An operand's, or with `None` the results'.
    let sharding = |of: Option<usize>| -> Sharding {
        let dimension = |member: &Member| match *member {
            Member::Operand(i, d) => (of == Some(i)).then_some(d),
            Member::Result(d) => of.is_none().then_some(d),
        };
        cuts.iter().filter_map(|(factor, groups)| Some((factor.iter().find_map(dimension)?, groups.clone()))).collect()
    };
    let shards: Terms = operands.iter().enumerate().map(|(i, x)| mover.as_sharded(x, &sharding(Some(i)))).collect();
    let (sharding, mut op) = (sharding(None), instruction.op.clone());
    if !sharding.is_whole() {
        op = on_shards(&op, instruction.results.iter().map(|&value| sharding.shard(source.ty(value))).collect());
    }
    let reduced: Vec<_> = cuts.iter().filter(|(factor, _)| is_reduced(factor)).map(|(_, groups)| groups).collect();
    let results = match reduced[..] {
        [] => mover.builder.push(op, &shards),
        _ => [reduced_over(&reduced, op, &shards, source.ty(instruction.result()))][..].into(),
    };
    results.into_iter().map(|shard| Held { shard, sharding: sharding.clone() }).collect()
}

/// A reduction or a contraction of each device's shards, combined over the groups.
fn reduced_over<'b>(cuts: &[&Groups], mut op: Op, shards: &[Term<'b>], result: &ArrayType) -> Term<'b> {
    let (builder, element) = (shards[0].builder, result.element);
    let (binary, partial_type) = combination(&op, element).expect("only such an instruction reduces a factor");
    let combined = |x: Term<'b>| cuts.iter().fold(x, |x, groups| x.all_reduce(groups, &|a, b| a.binary(binary, b)));
    if let Op::Dot { element: held, .. } | Op::Convolution { element: held, .. } = &mut op {
        *held = partial_type;
        let factors = [shards[0].convert(element), shards[1].convert(element)];
        return combined(builder.apply(op, &factors)).convert(element);
    }
    // The initial value counts once, not once for each device.
    let identity = builder.scalar_bits(element, binary.identity(element).expect("it is reorderable"));
    combined(builder.apply(op, &[shards[0], identity])).binary(binary, shards[1])
}
