//! What follows an instruction's operands in HLO text.

use super::{Convention, Printer, joined};
use crate::{
    ArrayType, ConvolutionLayout, Extended, Function, IndexingDims, Instruction, LapackOption, LapackRoutine,
    LinearAlgebra, Op, PadDim, WindowDim,
};

fn list(name: &str, numbers: &[usize]) -> String {
    format!(", {name}={{{}}}", joined(numbers, ","))
}

fn list_unless_empty(name: &str, numbers: &[usize]) -> String {
    if numbers.is_empty() { String::new() } else { list(name, numbers) }
}

fn window(window: &[WindowDim]) -> String {
    let field = |name: &str, default: &str, text: fn(&WindowDim) -> String| {
        let entries: Vec<_> = window.iter().map(text).collect();
        entries.iter().any(|entry| entry != default).then(|| format!("{name}={}", entries.join("x")))
    };
    let fields = [
        field("size", "", |w| w.sliding.size.to_string()),
        field("stride", "1", |w| w.sliding.stride.to_string()),
        field("pad", "0_0", |w| format!("{}_{}", w.pad.low, w.pad.high)),
        field("lhs_dilate", "1", |w| (w.pad.interior + 1).to_string()),
        field("rhs_dilate", "1", |w| w.sliding.dilation.to_string()),
    ];
    if window.is_empty() { String::new() } else { format!(", window={{{}}}", joined(fields.iter().flatten(), " ")) }
}

fn labels(layout: &ConvolutionLayout, [batch, feature]: [char; 2]) -> String {
    let label = |d| match layout.spatial.iter().position(|&spatial| spatial == d) {
        Some(position) => position.to_string(),
        None => if d == layout.batch { batch } else { feature }.to_string(),
    };
    (0..layout.spatial.len() + 2).map(label).collect()
}

fn indexing(dims: &IndexingDims, names: [&str; 5]) -> String {
    [list(names[0], &dims.window), list(names[1], &dims.collapsed), list(names[2], &dims.index_map)].concat()
        + &list_unless_empty(names[3], &dims.operand_batching)
        + &list_unless_empty(names[4], &dims.indices_batching)
        + &format!(", index_vector_dim={}", dims.index_vector)
        + if dims.is_sorted { ", indices_are_sorted=true" } else { "" }
}

/// The rank of the arrays that are batches of matrices, from the first operand.
pub(super) fn matrix_rank(routine: LapackRoutine, first: &ArrayType) -> usize {
    first.rank() + usize::from(routine.is_tridiagonal())
}

/// A type with its layout: column-major if it holds matrices.
pub(super) fn lapack_type(ty: &ArrayType, matrix_rank: usize) -> String {
    let mut minor_to_major: Vec<_> = (0..ty.rank()).rev().collect();
    if ty.rank() == matrix_rank && ty.rank() >= 2 {
        minor_to_major.swap(0, 1);
    }
    if ty.rank() == 0 { ty.to_string() } else { format!("{ty}{{{}}}", joined(minor_to_major, ",")) }
}

fn linear_algebra(operation: &LinearAlgebra, operands: &[ArrayType]) -> String {
    let target = |name: &str| format!(", custom_call_target=\"{name}\"");
    match operation {
        LinearAlgebra::Cholesky { lower } => format!(", lower={lower}"),
        LinearAlgebra::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
            format!(
                ", left_side={left_side}, lower={lower}, unit_diagonal={unit_diagonal}, transpose_a={}",
                transpose.name()
            )
        }
        LinearAlgebra::Qr => target("Qr"),
        LinearAlgebra::HouseholderProduct => target("ProductOfElementaryHouseholderReflectors"),
        LinearAlgebra::Eigh { lower, sorted } => {
            target("Eigh") + &format!(", backend_config=\"{},{},15,0.000001\"", u8::from(*lower), u8::from(*sorted))
        }
        LinearAlgebra::Lapack { routine, options, .. } => {
            let option = |&(option, value): &(LapackOption, i64)| match option {
                LapackOption::Left | LapackOption::Transpose => format!("{} = {}", option.name(), value != 0),
                LapackOption::Low | LapackOption::High => format!("{} = {value} : i32", option.name()),
                _ => format!("{} = {value} : ui8", option.name()),
            };
            let rank = matrix_rank(*routine, &operands[0]);
            target(&routine.target(operands[0].element).unwrap_or_default())
                + &format!(
                    ", operand_layout_constraints={{{}}}",
                    joined(operands.iter().map(|ty| lapack_type(ty, rank)), ", ")
                )
                + &format!(
                    ", api_version=API_VERSION_TYPED_FFI, backend_config={{{}}}",
                    joined(options.iter().map(option), ", ")
                )
        }
    }
}

fn extended(op: &Extended, operands: &[ArrayType]) -> String {
    match op {
        Extended::Reshard(_) => String::new(),
        Extended::Real | Extended::Imag | Extended::Complex | Extended::Special(_) => String::new(),
        Extended::ReducePrecision { exponent_bits, mantissa_bits } => {
            format!(", exponent_bits={exponent_bits}, mantissa_bits={mantissa_bits}")
        }
        Extended::Fft { kind, lengths } => format!(", fft_type={}{}", kind.name(), list("fft_length", lengths)),
        Extended::RngBitGenerator { algorithm, .. } => format!(", algorithm={}", algorithm.name()),
        Extended::BatchNorm { epsilon, feature, .. } => {
            format!(", epsilon={:?}, feature_index={feature}", f32::from_bits(*epsilon))
        }
        Extended::LinearAlgebra(operation) => linear_algebra(operation, operands),
    }
}

impl Printer {
    /// Each attribute, after a comma. The functions that they name are written first.
    pub(super) fn attributes(&mut self, function: &Function, instruction: &Instruction) -> String {
        let mut named = |name: &str, body| format!(", {name}={}", self.function(body, Convention::Plain));
        match &instruction.op {
            Op::Matmul(_)
            | Op::ForEach { .. }
            | Op::Idiom(_)
            | Op::Constant(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Select
            | Op::Fma
            | Op::Convert(_)
            | Op::Bitcast(_) => String::new(),
            Op::Reshape(_) | Op::DynamicUpdateSlice | Op::Barrier => String::new(),
            Op::Iota { dimension, .. } => format!(", iota_dimension={dimension}"),
            Op::Compare(comparison) => format!(", direction={}", comparison.name()),
            Op::Broadcast { dimensions, .. } | Op::Transpose(dimensions) | Op::Reverse(dimensions) => {
                list("dimensions", dimensions)
            }
            Op::Concatenate(dimension) | Op::Cumulative { dimension, .. } => list("dimensions", &[*dimension]),
            Op::Slice(slices) => {
                let stride = |stride| if stride == 1 { String::new() } else { format!(":{stride}") };
                format!(
                    ", slice={{{}}}",
                    joined(slices.iter().map(|s| format!("[{}:{}{}]", s.start, s.limit, stride(s.stride))), ", ")
                )
            }
            Op::Pad(pads) => format!(
                ", padding={}",
                joined(pads.iter().map(|p| format!("{}_{}_{}", p.low, p.high, p.interior)), "x")
            ),
            Op::DynamicSlice(sizes) => list("dynamic_slice_sizes", sizes),
            Op::Gather { dims, slice_sizes } => {
                let names = [
                    "offset_dims",
                    "collapsed_slice_dims",
                    "start_index_map",
                    "operand_batching_dims",
                    "start_indices_batching_dims",
                ];
                indexing(dims, names) + &list("slice_sizes", slice_sizes)
            }
            Op::Windows(sliding) => window(
                &sliding.iter().map(|&sliding| WindowDim { sliding, pad: PadDim::default() }).collect::<Vec<_>>(),
            ),
            Op::Reduce { dimensions, body } => list("dimensions", dimensions) + &named("to_apply", body),
            Op::ReduceWindow { window: dims, body } => window(dims) + &named("to_apply", body),
            Op::SelectAndScatter { window: dims, select, scatter } => {
                window(dims) + &named("select", select) + &named("scatter", scatter)
            }
            Op::Scatter { dims, body } => {
                let names = [
                    "update_window_dims",
                    "inserted_window_dims",
                    "scatter_dims_to_operand_dims",
                    "input_batching_dims",
                    "scatter_indices_batching_dims",
                ];
                indexing(dims, names) + &named("to_apply", body)
            }
            Op::Sort { dimension, comparator } => {
                list("dimensions", &[*dimension]) + ", is_stable=true" + &named("to_apply", comparator)
            }
            Op::TopK { k, largest } => format!(", k={k}, largest={largest}"),
            Op::Dot { dims, .. } => {
                let side = |name: &str, side: &crate::DotSide| {
                    list_unless_empty(&format!("{name}_batch_dims"), &side.batch)
                        + &list(&format!("{name}_contracting_dims"), &side.contracting)
                };
                side("lhs", &dims.lhs) + &side("rhs", &dims.rhs)
            }
            Op::Convolution { dims, .. } => {
                let groups =
                    |name, count| if count == 1 { String::new() } else { format!(", {name}_group_count={count}") };
                let [input, kernel, output] = [
                    labels(&dims.input, ['b', 'f']),
                    labels(&dims.kernel, ['o', 'i']),
                    labels(&dims.output, ['b', 'f']),
                ];
                window(&dims.window)
                    + &format!(", dim_labels={input}_{kernel}->{output}")
                    + &groups("feature", dims.feature_groups)
                    + &groups("batch", dims.batch_groups)
                    + if dims.is_precise { ", operand_precision={highest,highest}" } else { "" }
            }
            Op::While { condition, body } => {
                let condition = self.function(condition, Convention::TupleParameter);
                format!(", condition={condition}, body={}", self.function(body, Convention::LoopBody))
            }
            Op::Case(branches) => {
                let names = branches.iter().map(|branch| self.function(branch, Convention::TupleParameter));
                format!(", branch_computations={{{}}}", joined(names, ", "))
            }
            Op::Call(body) => named("to_apply", body),
            Op::Fusion { body, .. } => ", kind=kLoop".to_owned() + &named("calls", body),
            Op::RuntimeCall(call) => {
                let (target, arguments) = (call.routine.name(), joined(call.arguments(), ","));
                format!(", custom_call_target=\"{target}\", backend_config=\"{arguments}\"")
            }
            Op::Effect { .. } => unreachable!("an effect is several lines"),
            Op::Extended(op) => extended(op, &function.types(&instruction.operands)),
        }
    }
}
