//! `schedule` and the plan: what is copied, and how large the arena is.

use hlolift_frontend::{Donation, Module};
use hlolift_passes::machine::Machine;
use hlolift_passes::plan::{Action, Plan};

use crate::after;

fn plan(module: &Module) -> Plan {
    hlolift_passes::plan::plan(std::slice::from_ref(module), Machine::default()).remove(0)
}

fn planned(text: &str) -> Plan {
    plan(&after("matmul-planner,fusion,schedule", text))
}

fn copies(plan: &Plan) -> usize {
    plan.steps.iter().map(|step| step.transfers.len()).sum::<usize>() + plan.epilogue.len()
}

/// The plan of the body of a loop over two arrays.
fn loop_body(step: &str) -> Plan {
    let state = "(s32[], f32[64], f32[64])";
    let text = format!(
        "more {{ s = {state} parameter(0)  n = s32[] get-tuple-element(s), index=0
           most = s32[] constant(64)  ROOT c = pred[] compare(n, most), direction=LT }}
         trip {{ s = {state} parameter(0)  n = s32[] get-tuple-element(s), index=0
           x = f32[64] get-tuple-element(s), index=1
           y = f32[64] get-tuple-element(s), index=2
           one = s32[] constant(1)  m = s32[] add(n, one)
           {step}
           ROOT t = {state} tuple(m, next_x, next_y) }}
         ENTRY main {{ s = {state} parameter(0)  ROOT w = {state} while(s), condition=more, body=trip }}"
    );
    let body = |step: hlolift_passes::plan::Step| {
        if let Action::While(looped) = step.action { Some(*looped.body) } else { None }
    };
    planned(&text).steps.into_iter().find_map(body).expect("there is a loop")
}

#[test]
fn an_update_waits_for_the_readers_of_the_old_array() {
    let body = loop_body(
        "row = f32[1] constant({5})  next_x = f32[64] dynamic-update-slice(x, row, n)
         next_y = f32[64] add(x, y)",
    );
    assert_eq!((copies(&body), body.arena_bytes), (0, 0));
}

#[test]
fn swapped_state_goes_by_way_of_the_arena() {
    let body = loop_body("next_x = f32[64] copy(y)  next_y = f32[64] copy(x)");
    assert_eq!((copies(&body), body.arena_bytes), (3, 256));
}

#[test]
fn state_that_is_read_out_of_step_is_not_overwritten() {
    let body = loop_body("next_x = f32[64] reverse(x), dimensions={0}\n next_y = f32[64] negate(y)");
    assert_eq!((copies(&body), body.arena_bytes), (1, 256));
}

#[test]
fn a_chain_of_products_needs_two_buffers() {
    let mut text = "v0 = f32[32,32] parameter(0)\n".to_owned();
    for i in 0..6 {
        text +=
            &format!("v{} = f32[32,32] dot(v{i}, v0), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n", i + 1);
    }
    assert_eq!(planned(&text).arena_bytes, 2 * 4096);
}

#[test]
fn a_donated_array_is_not_overwritten_while_it_is_read() {
    let mut module = after("fusion", "x = f32[64] parameter(0)  ROOT r = f32[64] reverse(x), dimensions={0}");
    assert_eq!(copies(&plan(&module)), 0);
    module.parameters[0].donation = Donation::Donor;
    assert_eq!(copies(&plan(&module)), 1);
}

#[test]
fn a_swap_of_two_elements_copies_nothing() {
    let body = loop_body(
        "a = f32[1] dynamic-slice(x, n), dynamic_slice_sizes={1}  b = f32[1] dynamic-slice(x, m), dynamic_slice_sizes={1}
         half = f32[64] dynamic-update-slice(x, b, n)  next_x = f32[64] dynamic-update-slice(half, a, m)
         next_y = f32[64] negate(y)",
    );
    assert_eq!(copies(&body), 0);
}
