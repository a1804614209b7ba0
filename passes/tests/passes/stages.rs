//! What the verifier lets through at each stage.

use hlolift_frontend::{FusionKind, Op};
use hlolift_passes::rewrite::{one, rebuild};
use hlolift_passes::stage::Stage;

use crate::{after, module};

const PRODUCT: &str = "x = f32[30,20] parameter(0)  w = f32[20,32] parameter(1)
    ROOT y = f32[30,32] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}";

#[test]
fn each_stage_refuses_what_an_earlier_one_removes() {
    assert_eq!(Stage::Lowered.verify(&module(PRODUCT).entry), Ok(()));
    let fault = Stage::Planned.verify(&module(PRODUCT).entry).unwrap_err();
    assert_eq!(fault, "dot in main does not belong in a graph that is Planned");
    let planned = after("matmul-planner", PRODUCT).entry;
    assert_eq!((Stage::Planned.verify(&planned), Stage::Fused.verify(&planned).is_ok()), (Ok(()), false));
}

#[test]
fn a_kernel_must_have_the_form_of_its_kind() {
    let fused = after("matmul-planner,fusion", PRODUCT).entry;
    assert_eq!(Stage::Fused.verify(&fused), Ok(()));
    let mislabelled = rebuild(&fused, |builder, instruction, operands| {
        let Op::Fusion { body, .. } = &instruction.op else { return None };
        one(builder.apply(Op::Fusion { kind: FusionKind::Map, body: body.clone() }, operands))
    });
    let fault = Stage::Fused.verify(&mislabelled).unwrap_err();
    assert_eq!(fault, "a map fusion in main: it has a wrong number of matmuls");
}
