//! The custom calls that exporters emit for what the language lacks, and linear algebra.

use std::sync::Arc;

use super::devices::shardings;
use super::elementwise::by_name;
use super::reductions::WindowLists;
use super::scope::Role;
use super::site::{Built, Handler, Site, one};
use super::{contractions, host, platforms, sparse, symbolic};
use crate::syntax::attribute::{fields, find, integer, items, unescaped, unquoted};
use crate::syntax::{Operation, Parsed, excerpt, invalid};
use crate::{
    ElementType, Extended, LapackOption, LapackRoutine, LinearAlgebra, Op, Recipient, Routine, RuntimeCall, Term,
    Transposition,
};

/// The target, if the operation is a custom call.
pub(super) fn target<'t>(operation: &Operation<'t>) -> Option<&'t str> {
    if !matches!(operation.name, "custom-call" | "stablehlo.custom_call" | "mhlo.custom_call") {
        return None;
    }
    ["custom_call_target", "call_target_name", ""]
        .iter()
        .find_map(|name| find(&operation.attributes, name))
        .map(unquoted)
}

pub(super) fn handler(target: &str, externs: &[String]) -> Option<Handler> {
    Some(match target {
        _ if externs.iter().any(|declared| declared == target) => host::external,
        _ if is_callback(target) => host::callback,
        "LayoutConstraint" | "annotate_device_placement" | "MoveToHost" | "MoveToDevice" => copy,
        "xla.sdy.FuncResultSharding" | "xla.sdy.PropagationBarrier" => copy,
        "xla.sdy.ShardingGroup" => {
            |site| if site.result_leaves().count() == 0 { Ok(Default::default()) } else { copy(site) }
        }
        "Sharding" => shardings::constraint,
        "SPMDFullToShardShape" | "SPMDShardToFullShape" => shardings::gspmd_edge,
        "xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape" => shardings::shardy_call,
        // These reach this far only if no dimension is bounded.
        "SliceToDynamic" => |site| one(site.first_operand()?),
        "PadToStatic" => |site| {
            let x = site.first_operand()?;
            Ok([x]
                .into_iter()
                .chain(x.shape().iter().map(|&size| site.builder.scalar_bits(ElementType::S32, size as u64)))
                .collect())
        },
        "DynamicConvolutionForward"
        | "DynamicConvolutionInputGrad"
        | "DynamicConvolutionKernelGrad"
        | "DynamicReduceWindowSamePadding"
        | "DynamicSelectAndScatterSamePadding" => bounded_windows,
        "AllocateBuffer" => |site| Ok(site.fixed_results()?.iter().map(|ty| site.builder.zeros(ty)).collect()),
        "cpu_lgamma_ffi" | "cpu_digamma_ffi" => special_function,
        "mhlo.erf" | "mhlo.tan" | "mhlo.acos" | "mhlo.acosh" | "mhlo.asin" | "mhlo.asinh" | "mhlo.atanh"
        | "mhlo.cosh" | "mhlo.sinh" => special_function,
        "TopK" | "mhlo.topk" => top_k,
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => approximate_top_k,
        "Qr" => |site| linear_algebra(site, LinearAlgebra::Qr, &site.operands),
        "ProductOfElementaryHouseholderReflectors" => {
            |site| linear_algebra(site, LinearAlgebra::HouseholderProduct, &site.operands)
        }
        "Eigh" => eigh,
        "cpu_csr_sparse_dense_ffi" => sparse::times_dense,
        "shape_assertion" => symbolic::assertion,
        "stablehlo.dynamic_reduce_window" => symbolic::reduce_window,
        "stablehlo.dynamic_top_k" => symbolic::top_k,
        "stablehlo.dynamic_rng_bit_generator" => symbolic::bit_generator,
        Recipient::OTHER_PLATFORM_TARGET => platforms::printed_stop,
        _ if runtime_routine(target).is_some() => runtime_call,
        _ => return lapack_routine(target).map(|_| lapack as Handler),
    })
}

/// How the targets begin that frameworks write for GPUs and TPUs, and the others that are a framework's own.
const ACCELERATORS: &str = "cu_ cublas cudnn cuhybrid cusolver cusparse hip_ hipblas hiphybrid hipsolver \
    hipsparse oneapi __cu __gpu$ __op$ __triton mosaic_gpu triton_kernel_call tpu_custom_call LuDecomposition";
const FRAMEWORKS: &str = "lapack_ blas_ ducc_fft dynamic_ducc_fft pocketfft xla_python_ xla_ffi_ hlolift_ \
    CustomSPMDPartitioning InspectSharding SendToHost RecvFromHost HostExecute ResizeBilinear ResizeNearest \
    X64Combine X64Split __onednn __xla_";

/// Why a target has no handler, and what to do about it.
pub(super) fn refusal(target: &str) -> String {
    let is_among = |beginnings: &str| beginnings.split(' ').any(|beginning| target.starts_with(beginning));
    let is_c_name = target.starts_with(|c: char| !c.is_ascii_digit())
        && target.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let advice = match excerpt(target) {
        _ if is_among(ACCELERATORS) => "; it is for a GPU or a TPU, so export the program for the CPU".to_owned(),
        _ if is_among("lapack_ blas_") && !target.ends_with("_ffi") => {
            "; JAX wrote such calls before their `_ffi` forms, so export the program again with a current version"
                .to_owned()
        }
        _ if is_among(FRAMEWORKS) => {
            "; it is its exporter's own, so export with a current version if this is old".to_owned()
        }
        target if is_c_name => format!("; if it is a C function of yours, declare it with `--extern {target}`"),
        _ => String::new(),
    };
    format!("the custom call `{}` is not supported{advice}", excerpt(target))
}

fn is_callback(target: &str) -> bool {
    let family = target.strip_suffix("_python_cpu_callback").or(target.strip_suffix("_python_gpu_callback"));
    matches!(family, Some("xla_ffi" | "xla_ffi_partitioned" | "xla_buffer"))
}

/// Whether the operation is a custom call that leaves the program.
pub(super) fn calls_out(site: &Site) -> bool {
    target(site.operation)
        .is_some_and(|target| is_callback(target) || site.importer.externs.iter().any(|declared| declared == target))
}

fn copy<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    Ok(site.operands.clone())
}

/// TensorFlow's windows along a bounded dimension, as they are for an array that fills its bounds.
fn bounded_windows<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    if !site.is_hlo() {
        return site
            .unsupported("TensorFlow leaves this call's window out of StableHLO text; export with `stage=\"hlo\"`");
    }
    let names = site.attribute(&["called_computations"]).map_or(Ok(Vec::new()), items)?;
    let bodies =
        names.into_iter().map(|name| site.importer.function(name, Role::Scalar)).collect::<Parsed<Vec<_>>>()?;
    let window = WindowLists::of(site)?.window(site)?;
    match (&bodies[..], &site.operands[..]) {
        ([], &[.., x, kernel]) => contractions::convolution(site, [x, kernel], None),
        ([body], _) => site.build(Op::ReduceWindow { window, body: body.clone() }),
        ([select, scatter], _) => {
            site.build(Op::SelectAndScatter { window, select: select.clone(), scatter: scatter.clone() })
        }
        _ => site.invalid("its operands or its computations are wrong"),
    }
}

fn special_function<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let name = target(site.operation)
        .unwrap_or("")
        .trim_start_matches("mhlo.")
        .trim_start_matches("cpu_")
        .trim_end_matches("_ffi");
    by_name(site, name, &[site.first_operand()?])
}

fn top_k<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let k = site.natural_or(&["k"], site.result(0)?.dimensions.last().map_or(0, |size| size.fixed().unwrap_or(0)))?;
    site.build(Op::TopK { k, largest: site.flag("largest", true)? })
}

/// The entries of a dictionary that HLO may also have in quotes.
pub(super) fn configured<'t>(site: &Site<'_, '_, 't>, name: &str) -> Parsed<'t, Option<&'t str>> {
    match site.attribute(&["backend_config"]).map(unquoted) {
        Some(dictionary) if dictionary.starts_with('{') => Ok(find(&fields(dictionary)?, name)),
        _ => Ok(site.attribute(&[name])),
    }
}

/// The exact answer is one of those allowed: the operands sorted, and cut to the results' size.
fn approximate_top_k<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let ([comparator], Some(dimension)) =
        (&items(site.required(&["called_computations"])?)?[..], configured(site, "reduction_dim")?)
    else {
        return site.invalid("a comparator and `reduction_dim` are needed");
    };
    let (dimension, comparator) = (integer(dimension)? as usize, site.importer.function(comparator, Role::Scalar)?);
    let (operands, results) = symbolic::resolve_results(site)?;
    let sorted = site.push(Op::Sort { dimension, comparator }, &operands[..operands.len() / 2])?;
    let k = results.first().and_then(|ty| ty.shape.get(dimension)).copied().unwrap_or(usize::MAX);
    site.require(k <= sorted[0].shape()[dimension], "the result is larger than the operand")?;
    Ok(sorted.iter().map(|x| x.slice_along(dimension, 0..k, 1)).collect())
}

fn linear_algebra<'b, 't>(site: &Site<'_, 'b, 't>, operation: LinearAlgebra, operands: &[Term<'b>]) -> Built<'b, 't> {
    site.push(Op::Extended(Extended::LinearAlgebra(Arc::new(operation))), operands)
}

pub(super) fn cholesky<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    linear_algebra(site, LinearAlgebra::Cholesky { lower: site.flag("lower", false)? }, &site.operands)
}

pub(super) fn triangular_solve<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let operation = LinearAlgebra::TriangularSolve {
        left_side: site.flag("left_side", false)?,
        lower: site.flag("lower", false)?,
        unit_diagonal: site.flag("unit_diagonal", false)?,
        transpose: site.choice(&["transpose_a"], Transposition::ALL, Transposition::name)?,
    };
    linear_algebra(site, operation, &site.operands)
}

/// The configuration is `lower,sort_eigenvalues,max_iterations,tolerance`.
fn eigh<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let configuration = unescaped(unquoted(site.required(&["backend_config"])?), site.importer.program.language);
    let [lower, sorted, _, _] = configuration.split(',').collect::<Vec<_>>()[..] else {
        return site.invalid("the configuration of Eigh must have four fields");
    };
    linear_algebra(site, LinearAlgebra::Eigh { lower: lower != "0", sorted: sorted != "0" }, &site.operands)
}

fn lapack_routine(target: &str) -> Option<LapackRoutine> {
    let is_named = |routine: &LapackRoutine| {
        RuntimeCall::ELEMENTS.iter().any(|&element| routine.target(element).as_deref() == Some(target))
    };
    LapackRoutine::ALL.iter().copied().find(is_named)
}

fn lapack<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let target = target(site.operation);
    let Some(routine) = target.and_then(lapack_routine) else { return site.invalid("the target is missing") };
    let suits = routine.target(site.first_operand()?.element()).as_deref() == target;
    site.require(suits, "the operand's type is not the routine's")?;
    let mut options = Vec::new();
    for &option in LapackOption::ALL {
        if let Some(value) = configured(site, option.name())? {
            options.push((option, integer(value)?));
        }
    }
    let (operands, results) = symbolic::resolve_results(site)?;
    linear_algebra(site, LinearAlgebra::Lapack { routine, options, results }, &operands)
}

fn runtime_routine(target: &str) -> Option<Routine> {
    Routine::ALL.iter().copied().find(|routine| routine.name() == target)
}

/// What the printer writes for linear algebra once it is expanded. The configuration is the call's arguments.
fn runtime_call<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (configuration, results) = (site.required(&["backend_config"])?, site.fixed_results()?);
    let arguments: Option<Vec<usize>> = unquoted(configuration).split(',').map(|number| number.parse().ok()).collect();
    let call = || {
        let routine = runtime_routine(target(site.operation)?)?;
        RuntimeCall::with_arguments(routine, arguments?.try_into().ok()?, results)
    };
    match call() {
        Some(call) => site.build(Op::RuntimeCall(Arc::new(call))),
        None => invalid(configuration, "expected seven numbers, the first from 0 to 3"),
    }
}
