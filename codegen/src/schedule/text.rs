//! A schedule as text: its loops, each inside the one above it, and then its arrays.
//!
//! `vector 100 by 32, 4` is a loop over 100 positions in vectors of 32 lanes, and then one of 4.

use std::fmt::{self, Display, Formatter};

use hlolift_passes::sorting::Method;

use super::{
    AccessPlan, Across, CumulativeLoops, Depth, GroupLoops, How, Loop, LoopKind, Loops, MatmulLoops, Microkernel, Nest,
    Prefetch, ReduceForm, ReducePlan, ScatterLoops, Schedule, SortLoops, Split, Steps, Terms,
};

fn line(f: &mut Formatter<'_>, depth: usize, text: impl Display) -> fmt::Result {
    writeln!(f, "{:1$}{text}", "", 2 * depth)
}

impl Display for Loop {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_plain = self.kind == LoopKind::Unroll && self.longest_step() == 1;
        let name = match self.kind {
            _ if is_plain => "for",
            LoopKind::Unroll => "unroll",
            LoopKind::Jam => "unroll-and-jam",
            LoopKind::Streams => "streams",
            LoopKind::Vector => "vector",
        };
        write!(f, "{name} {}", self.extent)?;
        for (i, piece) in self.pieces.iter().enumerate() {
            match is_plain {
                true if i > 0 => write!(f, ", cut at {}", piece.start)?,
                true => {}
                false => write!(f, "{} {}", if i == 0 { " by" } else { "," }, piece.step)?,
            }
            for (level, trips) in piece.block_sizes().iter().enumerate() {
                write!(f, " {} {}", if level == 0 { "summed in blocks of" } else { "and" }, trips * piece.step)?;
            }
        }
        Ok(())
    }
}

/// Returns the depth inside it.
fn nest(f: &mut Formatter<'_>, depth: usize, nest: &Nest, split: Option<Split>) -> Result<usize, fmt::Error> {
    for (level, each) in nest.loops.iter().enumerate() {
        match split.filter(|split| split.level == level) {
            Some(split) => line(f, depth + level, format_args!("{each}; parallel, {} in a task", split.chunk)),
            None => line(f, depth + level, each),
        }?;
    }
    Ok(depth + nest.loops.len())
}

fn chains(count: usize) -> String {
    if count > 1 { format!(", {count} chains") } else { String::new() }
}

fn reduction(f: &mut Formatter<'_>, depth: usize, plan: &ReducePlan) -> fmt::Result {
    let copies = if plan.copies > 1 { format!(", {} copies", plan.copies) } else { String::new() };
    let loops = match &plan.form {
        ReduceForm::Along { nest, .. } => line(f, depth, format_args!("reduce along lanes{copies}")).map(|()| nest)?,
        ReduceForm::Across(Across { chains: count, terms }) => {
            let title = format!("reduce in each of {} lanes{copies}{}", plan.lanes, chains(*count));
            match terms {
                Terms::Unrolled => return line(f, depth, format_args!("{title}, unrolled")),
                Terms::Transposed => return line(f, depth, format_args!("{title}, rows transposed")),
                Terms::Loops(nest) => line(f, depth, title).map(|()| nest)?,
            }
        }
    };
    nest(f, depth + 1, loops, None).map(drop)
}

fn matmul(f: &mut Formatter<'_>, loops: &MatmulLoops) -> fmt::Result {
    let MatmulLoops { shape, tile, block, blocks, panels, .. } = loops;
    let blocks = format!("for {blocks} blocks of {} rows", block * tile.mr);
    let panels = format!("for {panels} panels of {} columns", tile.nr);
    let inner = if loops.keeps_panel { [panels, blocks] } else { [blocks, panels] };
    let batch = Some(shape.batch.iter().product::<usize>()).filter(|&count| count > 1);
    let nested: Vec<_> = batch.map(|count| format!("for {count} in the batch")).into_iter().chain(inner).collect();
    nested.iter().enumerate().try_for_each(|(depth, text)| line(f, depth, text))?;
    if let Some(decoding) = &loops.decoding {
        line(f, nested.len(), "decode the panel")?;
        groups(f, nested.len() + 1, decoding)?;
    }
    for Microkernel { tile, depth, chains: count, prefetch, unrolls_epilogue } in &loops.microkernels {
        let prefetch = prefetch.map_or(String::new(), |plan| format!(", prefetch {} bytes ahead", plan.distance));
        let epilogue = if *unrolls_epilogue { "unrolled" } else { "by rows" };
        line(f, nested.len(), format_args!("microkernel {tile}{}{prefetch}, epilogue {epilogue}", chains(*count)))?;
        match depth {
            Depth::Plain(depth) => nest(f, nested.len() + 1, depth, None).map(drop),
            Depth::Groups(loops) => groups(f, nested.len() + 1, loops),
        }?;
    }
    Ok(())
}

fn groups(f: &mut Formatter<'_>, depth: usize, loops: &GroupLoops) -> fmt::Result {
    let prefetch = loops.prefetch.map_or(String::new(), |bytes| format!(", prefetch {bytes} bytes ahead"));
    line(f, depth, format_args!("{} groups{prefetch}", loops.groups))?;
    line(f, depth + 1, format_args!("{}{}", loops.steps, if loops.sums_in_halves { ", summed in 16 bits" } else { "" }))
}

fn scatter(f: &mut Formatter<'_>, loops: &ScatterLoops) -> fmt::Result {
    let [groups, turns] = [&loops.shape.groups, &loops.shape.turns].map(|sizes| sizes.iter().product::<usize>());
    line(f, 0, format_args!("for {groups} groups, {} in a task", loops.groups_in_a_task))?;
    line(f, 1, format_args!("for {} rows of {} windows", turns / loops.row, loops.row))?;
    for run in &loops.runs {
        let joined = if loops.shape.joined.is_some() { ", joined" } else { "" };
        let prefetch =
            if run.prefetched_lines > 0 { format!(", prefetch {} ahead", loops.windows_ahead) } else { String::new() };
        line(f, 2, format_args!("for {} runs, indices staged{joined}{prefetch}", run.piece.trips))?;
        let depth = nest(f, 3, &run.windows, None)?;
        nest(f, depth, &loops.window, None)?;
    }
    Ok(())
}

fn cumulative(f: &mut Formatter<'_>, loops: &CumulativeLoops) -> fmt::Result {
    let depth = nest(f, 0, &loops.runs, loops.split)?;
    let Steps { terms, block } =
        if loops.runs.steps(&[LoopKind::Vector]) == [1] { loops.single } else { loops.several };
    let how = match terms {
        _ if loops.is_along => "along lanes",
        1 => "in each lane",
        _ => "in each lane, rows transposed,",
    };
    let blocks = block.map_or(String::new(), |steps| format!(", rebased after each {}", steps * terms));
    line(f, depth, format_args!("scan {how} by {terms}{blocks}"))
}

impl Display for AccessPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.how {
            How::Broadcast => write!(f, "broadcast"),
            How::Contiguous => write!(f, "contiguous"),
            How::Strided(stride) => write!(f, "stride {stride}"),
            How::Shuffled => write!(f, "shuffled"),
            How::Gather => write!(f, "gather"),
            How::Interleaved => write!(f, "interleaved"),
            How::Transposed => write!(f, "transposed"),
        }?;
        match self.prefetch {
            Some(Prefetch::Bytes(bytes)) => write!(f, ", prefetch {bytes} bytes ahead")?,
            Some(Prefetch::Vectors { count, .. }) => write!(f, ", prefetch {count} steps ahead")?,
            None => {}
        }
        if self.non_temporal { write!(f, ", non-temporal") } else { Ok(()) }
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let lanes = if self.is_dense { ", narrow lanes" } else { "" };
        writeln!(f, "{} {}{lanes}", self.tasks, if self.tasks == 1 { "task" } else { "tasks" })?;
        match &self.loops {
            Loops::Map(loops) => {
                let depth = nest(f, 0, &loops.nest, loops.split)?;
                self.elements.reductions.iter().try_for_each(|plan| reduction(f, depth, plan))?;
                let results = loops.stored.iter().map(|part| part.result + 1).max().unwrap_or(0);
                let (operands, results) =
                    self.elements.accesses.split_at(self.elements.accesses.len().saturating_sub(results));
                for (name, plans) in [("operand", operands), ("result", results)] {
                    plans.iter().enumerate().try_for_each(|(i, plan)| writeln!(f, "{name} {i}: {plan}"))?;
                }
            }
            Loops::Matmul(loops) => matmul(f, loops)?,
            Loops::Scatter(loops) => scatter(f, loops)?,
            Loops::Cumulative(loops) => cumulative(f, loops)?,
            Loops::Sort(SortLoops { method, chunk }) => match method {
                Method::Network => writeln!(f, "for each row: sorting network, in chunks of {chunk} bytes"),
                Method::TopK { k, .. } => {
                    writeln!(f, "for each row: first {k} by the network, in chunks of {chunk} bytes")
                }
                Method::Merge => writeln!(f, "for each row: merge sort"),
            }?,
        }
        self.elements
            .branched
            .iter()
            .try_for_each(|value| writeln!(f, "v{}: a branch for each part", value.index()))?;
        self.elements.cold_selects.iter().try_for_each(|value| writeln!(f, "v{}: cold branch", value.index()))
    }
}
