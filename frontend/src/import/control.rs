//! Tuples, calls, loops and branches, and `map` and `scan`, which become them.

use super::reductions::scalar_function;
use super::scope::{Closure, Named, Role, Scope};
use super::site::{Built, Site, one};
use super::{operations, platforms};
use crate::syntax::attribute::unquoted;
use crate::syntax::{Language, Parsed, invalid};
use crate::{ArrayType, Body, Builder, Dims, ElementType, Extended, Op, Term, Terms, other_dims, pick};

/// How many operations inlining may import, in a program with symbolic dimensions.
const MAX_INLINED: usize = 1 << 22;

fn types(terms: &[Term]) -> Vec<ArrayType> {
    terms.iter().map(|term| term.ty()).collect()
}

/// Builds an instruction whose functions also take and return the generator, where there is one.
fn threading<'b, 't>(site: &Site<'_, 'b, 't>, op: Op, operands: &[Term<'b>]) -> Built<'b, 't> {
    let generator = &site.scope.frame.generator;
    let mut results = site.push(op, &operands.iter().copied().chain(generator.get()).collect::<Terms>())?;
    if generator.get().is_some() {
        generator.set(results.pop());
    }
    Ok(results)
}

/// A function that is used inside a reducer cannot take the generator.
fn role(site: &Site, wanted: Role) -> Role {
    if site.scope.frame.generator.get().is_some() { wanted } else { Role::Scalar }
}

/// A branch or a loop's body may return a static array where the operation declares a bounded one, or the reverse.
fn imposed_types<'t>(site: &Site<'_, '_, 't>, role: Role) -> &'t [&'t str] {
    if role != Role::Condition && site.importer.has_bounds.get() && !site.operation.name.ends_with("scan") {
        &site.operation.result_types
    } else {
        &[]
    }
}

pub(super) fn get_tuple_element<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [tuple] = site.operation.operands[..] else { return site.invalid("there must be one operand") };
    let (tuple, index) = (site.scope.named(tuple)?, site.natural(&["index", ""])?);
    match tuple.element(index) {
        Some(element) => Ok(element.leaves[..].into()),
        None => site.invalid(format!("the operand is no tuple with an element {index}")),
    }
}

pub(super) fn call<'b, 't>(site: &Site<'_, 'b, 't>, name: &'t str) -> Built<'b, 't> {
    let importer = site.importer;
    if !importer.is_symbolic {
        let callee = importer.function(name, role(site, Role::Callee))?;
        if callee.has_effects() {
            site.builder.locate(&importer.location_with_trail(site.operation));
        }
        return threading(site, Op::Call(callee), &site.operands);
    }
    let number = importer.function_number(name)?;
    let function = &importer.program.functions[number];
    importer.inlined_operations.set(importer.inlined_operations.get() + function.body.operations.len());
    if importer.inlined_operations.get() > MAX_INLINED {
        return invalid(
            name,
            format!("resolving symbolic dimensions takes more than the limit of {MAX_INLINED} operations"),
        );
    }
    let mut scope = Scope::new(importer, site.scope.frame);
    importer.entering(number, name, || scope.run(&function.body, &site.operands, &function.result_types))
}

/// A composite means its decomposition. One that wraps a CHLO operation is built as that, which is faster.
pub(super) fn composite<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let name = unquoted(site.required(&["name", ""])?);
    match name.strip_prefix("chlo.") {
        Some("top_k") => operations::handler(name, Language::Mlir).map(|handler| handler(site)),
        Some(bare @ ("erf" | "erfc" | "tan")) => Some(super::elementwise::by_name(site, bare, &site.operands)),
        _ => None,
    }
    .unwrap_or_else(|| call(site, site.required(&["decomposition"])?))
}

pub(super) fn fusion<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if !site.is_hlo() {
        return in_place(site);
    }
    let body = site.importer.function(site.required(&["calls"])?, role(site, Role::Callee))?;
    threading(site, Op::Fusion { kind: crate::FusionKind::Imported, body }, &site.operands)
}

/// Builds an operation's one region where the operation stands.
pub(super) fn in_place<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let [region] = &site.operation.regions[..] else { return site.invalid("there must be one region") };
    site.scope.inner(region)?.run(region, &site.operands, &[])
}

/// The operation's regions as functions of these argument types, and the values that they capture.
fn regions<'b, 't>(
    site: &Site<'_, 'b, 't>,
    roles: &[(&str, Role)],
    argument_types: &[ArrayType],
) -> Parsed<'t, (Vec<Body>, Terms<'b>)> {
    let (outcomes, captured) = each_region(site, roles, argument_types)?;
    Ok((outcomes.collect::<Parsed<_>>()?, captured))
}

/// As [`regions`], where each is imported when it is asked for, and may fail alone.
fn each_region<'b, 't>(
    site: &Site<'_, 'b, 't>,
    roles: &[(&str, Role)],
    argument_types: &[ArrayType],
) -> Parsed<'t, (impl Iterator<Item = Parsed<'t, Body>>, Terms<'b>)> {
    let regions = &site.operation.regions;
    site.require(regions.len() == roles.len(), "the number of regions is wrong")?;
    let (captures, passed) = site.scope.captures(regions)?;
    let has_generator = site.scope.frame.generator.get().is_some();
    if site.importer.draws_random_numbers && !has_generator {
        return site.unsupported("control flow inside a reducer, in a program with unseeded random numbers");
    }
    let close = move |(region, &(name, role))| {
        let closure = Closure {
            name,
            role,
            argument_types: Some(argument_types),
            captures: Some(&captures),
            result_types: imposed_types(site, role),
        };
        site.importer.close(region, &closure)
    };
    Ok((regions.iter().zip(roles).map(close), passed))
}

pub(super) fn while_loop<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let roles = [("condition", Role::Condition), ("body", Role::LoopBody)];
    let (bodies, captured) = if site.is_hlo() {
        let named = |&(name, wanted)| {
            site.importer.function_giving(site.required(&[name])?, role(site, wanted), imposed_types(site, wanted))
        };
        (roles.iter().map(named).collect::<Parsed<_>>()?, Terms::new())
    } else {
        regions(site, &roles, &types(&site.operands))?
    };
    let op = Op::While { condition: bodies[0].clone(), body: bodies[1].clone() };
    let mut results = threading(site, op, &[&site.operands[..], &captured].concat())?;
    results.truncate(site.operands.len());
    Ok(results)
}

pub(super) fn conditional<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let selector = site.first_operand()?;
    let (branches, arguments) = if site.is_hlo() {
        hlo_branches(site)?
    } else {
        let roles = vec![("branch", Role::Callee); site.operation.regions.len()];
        let (outcomes, captured) = each_region(site, &roles, &[])?;
        (platforms::runnable(selector, outcomes)?, captured)
    };
    let mut branches = platforms::completed(branches);
    let index = if selector.element() == ElementType::Pred {
        site.require(branches.len() == 2, "a condition needs two branches")?;
        branches.reverse();
        selector.convert(ElementType::S32)
    } else {
        selector
    };
    threading(site, Op::Case(branches), &[&[index], &arguments[..]].concat())
}

/// In HLO each branch has an operand of its own. In the graph each takes them all.
fn hlo_branches<'b, 't>(site: &Site<'_, 'b, 't>) -> Parsed<'t, (Vec<Option<Body>>, Terms<'b>)> {
    let names = match site.attribute(&["branch_computations"]) {
        Some(list) => crate::syntax::attribute::items(list)?,
        None => vec![site.required(&["true_computation"])?, site.required(&["false_computation"])?],
    };
    site.require(site.operation.operands.len() == names.len() + 1, "each branch needs one operand")?;
    let operands =
        site.operation.operands[1..].iter().map(|name| site.scope.named(name)).collect::<Parsed<Vec<_>>>()?;
    let outcomes = names
        .into_iter()
        .map(|name| site.importer.function_giving(name, role(site, Role::Callee), imposed_types(site, Role::Callee)));
    let callees = platforms::runnable(site.first_operand()?, outcomes)?;
    if let Some(first) = operands.first().filter(|first| operands.iter().all(|other| other.leaves == first.leaves)) {
        return Ok((callees, first.leaves[..].into()));
    }
    let mut positions = rustc_hash::FxHashMap::default();
    let mut arguments = Terms::new();
    for &leaf in operands.iter().flat_map(|operand| operand.leaves.iter()) {
        positions.entry(leaf.value).or_insert_with(|| (arguments.len(), arguments.push(leaf)).0);
    }
    let taking_all = |callee, operand: Named| {
        let builder = Builder::new("branch");
        let all: Terms = arguments.iter().map(|argument| builder.parameter(argument.ty())).collect();
        let generator = site.scope.frame.generator.get().map(|generator| builder.parameter(generator.ty()));
        let own: Terms = operand.leaves.iter().map(|leaf| all[positions[&leaf.value]]).chain(generator).collect();
        let results = builder.try_push(Op::Call(callee), &own).or_else(|error| site.invalid(error))?;
        Ok(builder.finish(&results))
    };
    let branches = callees.into_iter().zip(operands).map(|(callee, x)| callee.map(|f| taking_all(f, x)).transpose());
    Ok((branches.collect::<Parsed<_>>()?, arguments))
}

/// `for i in 0..trips { state = step(i, state) }`, with an s64 counter.
fn counted_loop<'b>(
    builder: &'b Builder,
    trips: usize,
    state: &[Term<'b>],
    step: impl for<'c> FnOnce(Term<'c>, &[Term<'c>]) -> Vec<Term<'c>>,
) -> Terms<'b> {
    let initial = [&[builder.scalar_bits(ElementType::S64, 0)], state].concat();
    let condition = Builder::function("condition", &types(&initial), |_, x| vec![x[0].lt(trips as i64)]);
    let body = Builder::function("body", &types(&initial), |_, x| [vec![x[0] + 1], step(x[0], &x[1..])].concat());
    builder.push(Op::While { condition, body }, &initial)[1..].into()
}

/// Runs `step` on each slice of the inputs along a dimension, and stacks what it returns before the carried values.
struct Scan<'a> {
    step: &'a Body,
    dimension: usize,
    length: usize,
    reverse: bool,
}

impl Scan<'_> {
    fn build<'b>(&self, builder: &'b Builder, inputs: &[Term<'b>], carried: &[Term<'b>]) -> Terms<'b> {
        let stacked = |&result| {
            let mut ty = self.step.ty(result).clone();
            ty.shape.insert(self.dimension, self.length);
            builder.zeros(&ty)
        };
        let outputs: Terms =
            self.step.results()[..self.step.results().len() - carried.len()].iter().map(stacked).collect();
        if self.length == 0 {
            return [&outputs[..], carried].concat().into();
        }
        let mut results = counted_loop(builder, self.length, &[&outputs, carried, inputs].concat(), |trip, state| {
            let position = if self.reverse { self.length as i64 - 1 - trip } else { trip };
            let place = |x: Term| -> (Terms, Dims) {
                let starts = (0..x.rank()).map(|d| if d == self.dimension { position } else { position.like(0) });
                let mut sizes = x.shape();
                sizes[self.dimension] = 1;
                (starts.collect(), sizes)
            };
            let (stacks, rest) = state.split_at(outputs.len());
            let (carried, inputs) = rest.split_at(carried.len());
            let mut arguments = Vec::new();
            for &x in inputs {
                let (starts, sizes) = place(x);
                arguments.push(
                    x.dynamic_slice(&starts, &sizes).reshape(&pick(&sizes, &other_dims(x.rank(), &[self.dimension]))),
                );
            }
            arguments.extend(carried);
            let mut next = trip.builder.push(Op::Call(self.step.clone()), &arguments).to_vec();
            for (row, &stack) in next.iter_mut().zip(stacks) {
                let (starts, sizes) = place(stack);
                *row = stack.dynamic_update_slice(row.reshape(&sizes), &starts);
            }
            [&next, inputs].concat()
        });
        results.truncate(outputs.len() + carried.len());
        results
    }
}

pub(super) fn scan<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let dimension = site.natural(&["dimension", "dimensions"])?;
    let carries = match site.attribute(&["operandSegmentSizes"]) {
        Some(sizes) => site.dims_in(sizes)?.last().copied().unwrap_or(0),
        None => site.natural_or(&["num_carries"], site.attributes_named("init").count())?,
    };
    site.require(carries <= site.operands.len(), "there are more carried values than operands")?;
    let (inputs, carried) = site.operands.split_at(site.operands.len() - carries);
    let first = inputs.first().map_or_else(|| site.fixed_result(0), |first| Ok(first.ty()))?;
    let length = first.shape.get(dimension).copied();
    site.require(
        length.is_some() && inputs.iter().all(|x| x.shape().get(dimension).copied() == length),
        "the inputs differ along the dimension to scan",
    )?;
    let length = length.unwrap_or(0);
    let row = |x: &Term| ArrayType::new(x.element(), &pick(&x.shape(), &other_dims(x.rank(), &[dimension])));
    let argument_types: Vec<_> = inputs.iter().map(row).chain(types(carried)).collect();
    let (step, mut captured) = match site.is_hlo() {
        true => (site.importer.function(site.required(&["to_apply"])?, role(site, Role::Callee))?, Terms::new()),
        false => regions(site, &[("step", Role::LoopBody)], &argument_types)
            .map(|(bodies, captured)| (bodies[0].clone(), captured))?,
    };
    let generator = &site.scope.frame.generator;
    captured.extend(generator.get());
    let carried = [carried, &captured].concat();
    let returned = step.types(step.results());
    let stackable = |ty: &ArrayType| {
        dimension <= ty.rank() && ArrayType::new(ty.element, &[&ty.shape[..], &[length]].concat()).is_within_limits()
    };
    let suits = step.types(step.parameters()) == [argument_types, types(&captured)].concat()
        && returned.strip_suffix(&types(&carried)[..]).is_some_and(|outputs| outputs.iter().all(stackable));
    site.require(suits, "the function does not suit the inputs and the carried values")?;
    let mut results = Scan { step: &step, dimension, length, reverse: site.flag("is_reverse", false)? }.build(
        site.builder,
        inputs,
        &carried,
    );
    generator.set(generator.get().and(results.last().copied()));
    results.truncate(results.len() - captured.len());
    Ok(results)
}

pub(super) fn map<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (function, shape) = (scalar_function(site, "to_apply", 0)?, site.first_operand()?.shape());
    let scalars: Vec<_> = site.operands.iter().map(|x| ArrayType::scalar(x.element())).collect();
    let suits = site.operands.iter().all(|x| x.shape() == shape)
        && function.types(function.parameters()) == scalars
        && matches!(function.results(), &[result] if function.ty(result).rank() == 0);
    site.require(suits, "the operands must have one shape, and the function must map their scalars to one")?;
    one(mapped(&function, &site.operands))
}

/// Applies a function from scalars to a scalar at each index of arrays of one shape.
pub(super) fn mapped<'b>(function: &Body, operands: &[Term<'b>]) -> Term<'b> {
    let (builder, shape, length) = (operands[0].builder, operands[0].shape(), operands[0].count());
    let is_elementwise = |op: &Op| {
        op.is_elementwise()
            || matches!(
                op,
                Op::Constant(_)
                    | Op::Extended(Extended::Real | Extended::Imag | Extended::Complex | Extended::Special(_))
            )
    };
    if function.instructions().iter().all(|i| is_elementwise(&i.op) && function.ty(i.result()).rank() == 0) {
        let location = builder.location();
        let results = builder.rebuild(function, operands, |instruction, operands| {
            let spread = |&term: &Term<'b>| if term.rank() == 0 { term.splat(&shape) } else { term };
            builder.push(instruction.op.clone(), operands).iter().map(spread).collect()
        });
        builder.locate(&location);
        return results[0];
    }
    let flat: Terms = operands.iter().map(|x| x.reshape(&[length])).collect();
    Scan { step: function, dimension: 0, length, reverse: false }.build(builder, &flat, &[])[0].reshape(&shape)
}
