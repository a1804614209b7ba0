//! `reduction-splitter`.

use hlolift_frontend::Op;

use crate::after;

/// The shape of each reduction's result.
fn steps(text: &str) -> Vec<Vec<usize>> {
    let entry = after("matmul-planner,reduction-splitter,dce", &format!("zero = f32[] constant(0)\n{text}")).entry;
    let reductions = entry.instructions().iter().filter(|instruction| matches!(instruction.op, Op::Reduce { .. }));
    reductions.map(|reduction| entry.ty(reduction.result()).shape.to_vec()).collect()
}

#[test]
fn long_rows_are_read_sixteen_at_a_time() {
    let sum = "x = f32[8,640,1024] parameter(0)  ROOT y = f32[8,1024] reduce(x, zero), dimensions={1}, to_apply=add";
    assert_eq!(steps(sum), [vec![40, 8, 1024], vec![8, 1024]]);
    let product = "v = f32[640] parameter(0)  m = f32[640,1024] parameter(1)
        ROOT y = f32[1024] dot(v, m), lhs_contracting_dims={0}, rhs_contracting_dims={0}";
    assert_eq!(steps(product), [vec![40, 1024], vec![1024]]);
}

#[test]
fn rows_that_lie_in_no_memory_are_not() {
    let text = "v = f32[640,3] parameter(0)  pairs = f32[8,640,1024,3] broadcast(v), dimensions={1,3}
        x = f32[8,640,1024] reduce(pairs, zero), dimensions={3}, to_apply=add
        ROOT y = f32[8,1024] reduce(x, zero), dimensions={1}, to_apply=add";
    assert_eq!(steps(text), [vec![8, 640, 1024], vec![8, 1024]]);
}
