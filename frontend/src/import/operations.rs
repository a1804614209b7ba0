//! Every operation that the importer knows, by name.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::devices::{asynchronous, collectives, shardings};
use super::site::{Handler, one};
use super::{contractions, control, custom_calls, elementwise, host, movement, random, reductions, symbolic};
use crate::syntax::{Language, Operation, Parsed, excerpt, unsupported};
use crate::{BinaryOp, Extended, Op, SpecialFunction, Terms, UnaryOp};

const DIALECTS: [&str; 6] = ["stablehlo.", "mhlo.", "chlo.", "func.", "sdy.", "arith."];

/// Each row is one meaning and its names, with `_` also for HLO's `-`.
const TABLE: &[(&[&str], Handler)] = &[
    (&["constant"], movement::constant),
    (&["constant_like"], movement::constant_like),
    (&["iota"], movement::iota),
    (
        &[
            "compare",
            "equal_to",
            "not_equal_to",
            "less_than",
            "less_than_or_equal_to",
            "greater_than",
            "greater_than_or_equal_to",
        ],
        elementwise::compare,
    ),
    (&["select"], elementwise::select),
    (&["clamp"], elementwise::clamp),
    (&["fma"], |site| site.build(Op::Fma)),
    (&["convert"], |site| one(site.operands::<1>()?[0].convert(site.result(0)?.element))),
    (&["bitcast_convert"], |site| site.build(Op::Bitcast(site.result(0)?.element))),
    (&["reduce_precision"], elementwise::reduce_precision),
    (&["real"], |site| site.build(Op::Extended(Extended::Real))),
    (&["imag"], |site| site.build(Op::Extended(Extended::Imag))),
    (&["complex"], |site| site.build(Op::Extended(Extended::Complex))),
    (&["conj"], elementwise::conjugate),
    (&["square"], elementwise::square),
    (&["is_inf", "is_pos_inf", "is_neg_inf"], elementwise::is_infinite),
    (&["broadcast"], movement::broadcast),
    (&["broadcast_in_dim"], movement::broadcast_in_dim),
    (&["reshape"], |site| one(site.reshape(site.operands::<1>()?[0], &site.fixed_result(0)?.shape)?)),
    (&["bitcast"], movement::bitcast),
    (&["transpose"], |site| site.build(Op::Transpose(site.dims(&["permutation", "dims", "dimensions"])?))),
    (&["reverse"], |site| site.build(Op::Reverse(site.dims(&["dimensions", "dims"])?))),
    (&["slice"], movement::slice),
    (&["pad"], movement::pad),
    (&["concatenate"], |site| site.build(Op::Concatenate(site.natural(&["dimension", "dim", "dimensions"])?))),
    (&["dynamic_slice"], movement::dynamic_slice),
    (&["dynamic_update_slice"], movement::dynamic_update_slice),
    (&["gather"], |site| movement::gather(site, &site.operands, site.dims(&["slice_sizes"])?)),
    (&["torch_index_select"], movement::torch_index_select),
    (&["windows"], reductions::windows),
    (&["optimization_barrier", "opt_barrier"], |site| site.build(Op::Barrier)),
    (&["tuple", "copy", "domain", "add_dependency", "async_update", "propagation_barrier"], |site| {
        Ok(site.operands.clone())
    }),
    (&["get_tuple_element"], control::get_tuple_element),
    (&["after_all", "create_token", "sharding_group"], |_| Ok(Terms::new())),
    (&["reduce"], reductions::reduce),
    (&["reduce_window"], reductions::reduce_window),
    (&["select_and_scatter"], reductions::select_and_scatter),
    (&["scatter"], reductions::scatter),
    (&["sort"], reductions::sort),
    (&["top_k", "topk"], |site| {
        site.build(Op::TopK { k: site.natural(&["k"])?, largest: site.flag("largest", true)? })
    }),
    (&["batch_norm_inference", "batch_norm_training", "batch_norm_grad"], reductions::batch_norm),
    (&["dot", "dot_general"], contractions::dot),
    (&["einsum", "unary_einsum"], contractions::einsum),
    (&["ragged_dot"], contractions::ragged_dot),
    (&["convolution"], |site| contractions::convolution(site, site.operands()?, None)),
    (&["fft"], contractions::fft),
    (&["cholesky"], custom_calls::cholesky),
    (&["triangular_solve"], custom_calls::triangular_solve),
    (&["rng"], random::rng),
    (&["rng_bit_generator"], random::bit_generator),
    (&["rng_get_and_update_state", "xla.rng_get_and_update_state"], random::get_and_update_state),
    (&["while"], control::while_loop),
    (&["if", "case", "conditional"], control::conditional),
    (&["call"], |site| control::call(site, site.required(&["callee", "to_apply", ""])?)),
    (&["composite"], control::composite),
    (&["fusion"], control::fusion),
    (&["named_computation"], control::in_place),
    (&["map"], control::map),
    (&["scan"], control::scan),
    (&["custom_call"], |site| site.invalid("the target is missing")),
    (&["infeed"], host::infeed),
    (&["outfeed"], host::outfeed),
    (&["send"], host::send),
    (&["send_done"], host::send_done),
    (&["recv"], host::receive),
    (&["recv_done"], host::receive_done),
    (&["manual_computation"], shardings::manual_computation),
    (&["sharding_constraint", "reshard", "all_slice"], shardings::constraint),
    (&["all_reduce", "cross_replica_sum"], collectives::all_reduce),
    (&["all_gather"], collectives::all_gather),
    (&["all_to_all"], collectives::all_to_all),
    (&["reduce_scatter"], collectives::reduce_scatter),
    (&["collective_broadcast"], collectives::broadcast),
    (&["collective_permute"], collectives::permute),
    (&["partition_id", "replica_id"], collectives::own_number),
    (&["async_start"], asynchronous::start),
    (&["async_done"], asynchronous::done),
    (&["get_dimension_size"], symbolic::dimension_size),
    (&["set_dimension_size"], symbolic::set_dimension_size),
    (&["dynamic_broadcast_in_dim"], symbolic::broadcast),
    (&["dynamic_reshape"], symbolic::reshape),
    (&["dynamic_iota"], symbolic::iota),
    (&["dynamic_pad"], symbolic::pad),
    (&["dynamic_gather"], symbolic::gather),
    (&["dynamic_conv"], symbolic::convolution),
    (&["real_dynamic_slice"], symbolic::slice),
];

/// The CHLO operations that have a `broadcast_` form.
const BROADCASTING: [&str; 21] = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "remainder",
    "maximum",
    "minimum",
    "power",
    "atan2",
    "and",
    "or",
    "xor",
    "shift_left",
    "shift_right_arithmetic",
    "shift_right_logical",
    "next_after",
    "polygamma",
    "zeta",
    "complex",
    "compare",
    "select",
];

static HANDLERS: LazyLock<FxHashMap<String, Handler>> = LazyLock::new(|| {
    let plain = (UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(SpecialFunction::ALL.iter().map(|function| function.name()))
        .map(|name| (name.replace('-', "_"), elementwise::plain as Handler));
    let broadcasting = BROADCASTING.map(|name| (format!("broadcast_{name}"), elementwise::broadcasting as Handler));
    let listed = TABLE.iter().flat_map(|&(names, handler)| names.iter().map(move |&name| (name.to_owned(), handler)));
    plain.chain(broadcasting).chain(listed).collect()
});

/// A name without its dialect, and with `_` for `-`.
pub(super) fn bare(name: &str) -> String {
    DIALECTS.iter().find_map(|dialect| name.strip_prefix(dialect)).unwrap_or(name).replace('-', "_")
}

pub(super) fn handler(name: &str, language: Language) -> Option<Handler> {
    let has_dialect = DIALECTS.iter().any(|dialect| name.starts_with(dialect));
    // Shardy's collectives work on whole arrays, of which they change only the sharding.
    if matches!(
        name.strip_prefix("sdy."),
        Some("all_gather" | "all_reduce" | "all_to_all" | "collective_permute" | "reduce_scatter")
    ) {
        return Some(shardings::constraint);
    }
    let listed = HANDLERS.get(&bare(name)).copied();
    match language {
        Language::Hlo => listed.or_else(|| asynchronous::handler(name)),
        Language::Mlir => listed.filter(|_| has_dialect || name == "call"),
    }
}

/// As [`handler`], or why the operation or its target is not supported.
pub(super) fn handler_of<'t>(operation: &Operation<'t>, language: Language, externs: &[String]) -> Parsed<'t, Handler> {
    let refusal = match (custom_calls::target(operation), handler(operation.name, language)) {
        (Some(target), _) => match custom_calls::handler(target, externs) {
            Some(handler) => return Ok(handler),
            None => custom_calls::refusal(target),
        },
        (None, Some(handler)) => return Ok(handler),
        (None, None) => format!("the operation `{}` is not supported", excerpt(operation.name)),
    };
    unsupported(operation.name, refusal)
}

/// The name of every operation that imports, without its dialect and with `_` for `-`, sorted.
pub fn operation_names() -> Vec<&'static str> {
    let mut names: Vec<_> = HANDLERS.keys().map(String::as_str).collect();
    names.sort_unstable();
    names
}
