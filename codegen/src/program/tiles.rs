//! A tiled fusion is a kernel whose every task runs a small plan on one tile, with the stack for its arena.

use hlolift_frontend::{
    Body, Comparison, Dims, ElementType, FusionKind, Instruction, Op, TileAxis, Value, row_major_strides,
};
use hlolift_passes::plan::{Plan, Tiles};

use super::driver::{Argument, Driver, Frame};
use super::{Assembly, Launchable, report};
use crate::emit::{Address, Carried, Likelihood};
use crate::kernel;

impl Driver<'_, '_> {
    pub fn launch_tiles(&mut self, frame: &Frame, instruction: &Instruction, tiles: &Tiles) {
        let Op::Fusion { kind: FusionKind::Tiled(axes), body } = &instruction.op else {
            unreachable!("the step is tiled")
        };
        let build = |assembly: &mut Assembly| function(assembly, &report::name(&instruction.op), body, axes, tiles);
        let compiled = self.assembly.composite(&instruction.op, build);
        let (pointers, operands) = (self.arrays(frame, instruction), body.types(body.parameters()));
        self.launch(compiled, &pointers, &instruction.op, &operands, &instruction.location);
    }
}

fn function(assembly: &mut Assembly, name: &str, body: &Body, axes: &[TileAxis], tiles: &Tiles) -> Launchable {
    let plans: Vec<&Plan> = [Some(&*tiles.whole), tiles.remainder.as_deref()].into_iter().flatten().collect();
    let mut driver = Driver::new(assembly, kernel::SIGNATURE, &plans);
    let arrays: Vec<Value> = body.parameters().iter().chain(body.results()).copied().collect();
    let bases = driver.pointers(0, arrays.len());
    let e = &mut driver.e;
    let arena = Address::from(e.stack_slot(plans.iter().map(|plan| plan.arena_bytes).fold(64, usize::max)));
    let origin_slots = Address::from(e.stack_slot(8 * axes.len()));
    let counts: Dims = axes.iter().map(|axis| axis.length.div_ceil(axis.size)).collect();

    let (open, task, _) = e.begin_loop(e.parameter(1), e.parameter(2), 1, &Carried::default());
    let mut origins = Vec::new();
    for (i, stride) in row_major_strides(&counts).into_iter().enumerate() {
        let outer = e.div(task, stride as i64);
        let number = e.rem(outer, counts[i] as i64);
        origins.push(e.mul_constant(number, axes[i].size as i64));
        e.store_word(ElementType::S64, origins[i], origin_slots.plus(8 * i as i64));
    }
    let mut part = |(&value, &base): (&Value, &Address)| {
        let (ty, along) = (body.ty(value), axes.iter().zip(&origins));
        along.fold(base, |base, (axis, &origin)| {
            let Some(d) = axis.dimensions[value.index()] else { return base };
            let step = ty.shape[d] / axis.length * ty.strides()[d] * ty.element.bytes();
            e.element_address(base.base, origin, step as i64).plus(base.offset)
        })
    };
    let mut operands: Vec<Address> = arrays.iter().zip(&bases).map(&mut part).collect();
    let results = operands.split_off(body.parameters().len());
    operands.extend((0..axes.len()).map(|i| origin_slots.plus(8 * i as i64)));

    let run = |driver: &mut Driver, plan: &Plan| {
        let parameters = operands.iter().map(|&address| Argument::from(address)).collect();
        let mut frame = Frame::new(plan, parameters, results.iter().copied().map(Some).collect(), arena);
        driver.run(&mut frame, &[]);
    };
    let last = axes.len() - 1;
    if let Some(remainder) = &tiles.remainder {
        let final_origin = e.word(((counts[last] - 1) * axes[last].size) as i64);
        let is_whole = e.compare_words(Comparison::Lt, origins[last], final_origin);
        let mut branch = e.begin_if(is_whole, Likelihood::Even);
        run(&mut driver, &tiles.whole);
        driver.e.begin_else(&mut branch, &Carried::default());
        run(&mut driver, remainder);
        driver.e.end_if(branch, &Carried::default());
    } else {
        run(&mut driver, &tiles.whole);
    }
    driver.e.end_loop(open, &Carried::default());
    let function = driver.e.finish();
    let bits = report::widest_vectors(&tiles.whole);
    Launchable { id: assembly.define(name, function), tasks: counts.iter().product(), bits }
}
