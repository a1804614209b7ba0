//! The spellings of both languages, and the operations that the importer builds from others.

use hlolift::Array;

use crate::{assert_gives, run};

#[test]
fn the_generic_form_with_captured_values_and_locations() {
    let text = r#"#x = loc("x")
        "builtin.module"() ({
          "func.func"() <{function_type = (tensor<i1>, tensor<2xi32>) -> tensor<2xi32>, sym_name = "main"}> ({
          ^bb0(%p: tensor<i1>, %x: tensor<2xi32> loc(#x)):
            %k = "mhlo.constant"() {value = dense<"0x0200000003000000"> : tensor<2xi32>} : () -> tensor<2xi32>
            %r = "stablehlo.if"(%p) ({
              %y = "stablehlo.multiply"(%x, %k) {new.attribute = #some<"odd" [form]>} : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
              "stablehlo.return"(%y) : (tensor<2xi32>) -> ()
            }, {
              "stablehlo.return"(%k) : (tensor<2xi32>) -> ()
            }) : (tensor<i1>) -> tensor<2xi32> loc("f.py":3:1)
            "func.return"(%r) : (tensor<2xi32>) -> ()
          }) : () -> ()
        }) : () -> ()"#;
    assert_gives(text, &["pred=true", "2xs32=5,7"], &["2xs32=10,21"]);
    assert_gives(
        &format!("// Old line ends.\n{text}").replace('\n', "\r"),
        &["pred=true", "2xs32=5,7"],
        &["2xs32=10,21"],
    );
    assert_gives(&format!("\u{feff}{}", text.replace('\n', "\r\n")), &["pred=false", "2xs32=5,7"], &["2xs32=2,3"]);
}

#[test]
fn a_dump_with_tuples_fusions_and_layouts() {
    let text = "HloModule m, is_scheduled=true
        %fused (p: s32[2,3]) -> s32[6] {
          %p = s32[2,3]{0,1} parameter(0)
          ROOT %b = s32[6]{0} bitcast(s32[2,3]{0,1} %p), metadata={op_name=\"a}b\" stack_frame_id=1}
        }
        ENTRY %main (t: (token[], (s32[], s32[2,3]))) -> (s32[6], (s32[], c64[])) {
          %t = (token[], (s32[], s32[2,3]{0,1})) parameter(0)
          %f = s32[6]{0} fusion(%t#1#1), kind=kLoop, calls=%fused, backend_config={\"outer\":[\"1\"]}
          %k = (s32[], c64[]) constant((4, (1, -2)))
          ROOT %r = (s32[6]{0}, /*index=1*/(s32[], c64[])) tuple(%f, %k)
        }";
    assert_gives(text, &["s32=0", "2x3xs32=1,2,3,4,5,6"], &["6xs32=1,4,2,5,3,6", "s32=4", "c64=(1,-2)"]);
}

#[test]
fn each_branch_of_a_conditional_gets_its_own_operand() {
    let text = "a { x = s32[] parameter(0)  ROOT y = s32[] negate(x) }
        b { t = (s32[], s32[]) parameter(0)  ROOT y = s32[] subtract(t#0, t#1) }
        ENTRY m { i = s32[] parameter(0)  x = s32[] parameter(1)  t = (s32[], s32[]) tuple(x, i)
          ROOT c = s32[] conditional(i, x, t), branch_computations={a, b} }";
    assert_gives(text, &["s32=0", "s32=5"], &["s32=-5"]);
    assert_gives(text, &["s32=-3", "s32=5"], &["s32=8"]);
}

#[test]
fn constants_keep_their_bits() {
    let text = "func.func @main() -> (tensor<3xf32>, tensor<9xi1>, tensor<2xf8E8M0FNU>, tensor<2xi8>) {
          %a = stablehlo.constant dense<[0xFFC00001, -0.0, 1.0e-45]> : tensor<3xf32>
          %b = stablehlo.constant dense<\"0x0501\"> : tensor<9xi1>
          %c = stablehlo.constant dense<[0.0, 4.0]> : tensor<2xf8E8M0FNU>
          %d = stablehlo.constant dense_resource<blob> : tensor<2xi8>
          return %a, %b, %c, %d : tensor<3xf32>, tensor<9xi1>, tensor<2xf8E8M0FNU>, tensor<2xi8> }
        {-# dialect_resources: { builtin: { blob: \"0x0100000007FF\" } } #-}";
    assert_gives(
        text,
        &[],
        &["3xf32=0xFFC00001,-0,1e-45", "9xpred=1,0,1,0,0,0,0,0,1", "2xf8e8m0fnu=0x00,4", "2xs8=7,-1"],
    );
}

/// A function of two s32 matrices whose one operation gives this type.
fn binary(operation: &str, result: &str) -> String {
    format!(
        "func.func @main(%a: tensor<2x3xi32>, %b: tensor<2x2xi32>) -> tensor<{result}xi32> {{
           %r = {operation} : (tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<{result}xi32>
           return %r : tensor<{result}xi32> }}"
    )
}

#[test]
fn the_old_forms() {
    let arguments = ["2x3xs32=1,2,3,4,5,6", "2x2xs32=2,0,1,1"];
    assert_gives(&binary("stablehlo.dot %b, %a", "2x3"), &arguments, &["2x3xs32=2,4,6,5,7,9"]);
    assert_gives(
        &binary("stablehlo.einsum %a, %b, config = \"ij,ik->kj\"", "2x3"),
        &arguments,
        &["2x3xs32=6,9,12,4,5,6"],
    );
    assert_gives(&binary("stablehlo.einsum %a, %b, config = \"ij,ik->i\"", "2"), &arguments, &["2xs32=12,30"]);
    assert_gives(
        &binary("\"stablehlo.torch_index_select\"(%a, %b) {dim = 1, batch_dims = 1}", "2x2"),
        &arguments,
        &["2x2xs32=3,1,5,5"],
    );
    assert_gives(&binary("stablehlo.broadcast %b, sizes = [2]", "2x2x2"), &arguments, &["2x2x2xs32=2,0,1,1,2,0,1,1"]);
}

#[test]
fn chlo_broadcasts_as_numpy_does() {
    let text = "func.func @main(%a: tensor<2x1xi32>, %b: tensor<3xi32>) -> tensor<2x3xi32> {
          %r = chlo.broadcast_subtract %a, %b : (tensor<2x1xi32>, tensor<3xi32>) -> tensor<2x3xi32>
          return %r : tensor<2x3xi32> }";
    assert_gives(text, &["2x1xs32=10,20", "3xs32=1,2,3"], &["2x3xs32=9,8,7,19,18,17"]);
}

#[test]
fn scan_and_map() {
    let text = "step { x = s32[] parameter(0)  c = s32[] parameter(1)  s = s32[] add(x, c)  ROOT t = (s32[], s32[]) tuple(c, s) }
        negate { x = s32[] parameter(0)  ROOT y = s32[] negate(x) }
        called { x = s32[] parameter(0)  ROOT y = s32[] call(x), to_apply=negate }
        ENTRY m { x = s32[3] parameter(0)  zero = s32[] constant(0)
          s = (s32[3], s32[]) scan(x, zero), dimensions={0}, num_carries=1, is_reverse=true, to_apply=step
          a = s32[3] map(x), dimensions={0}, to_apply=negate
          b = s32[3] map(x), dimensions={0}, to_apply=called
          ROOT t = ((s32[3], s32[]), s32[3], s32[3]) tuple(s, a, b) }";
    assert_gives(text, &["3xs32=1,2,4"], &["3xs32=6,4,0", "s32=7", "3xs32=-1,-2,-4", "3xs32=-1,-2,-4"]);
}

#[test]
fn ragged_dots_by_rows_and_by_the_contraction() {
    let text = "l = s32[3,1] parameter(0)  r = s32[2,1,1] parameter(1)  g = s32[2] parameter(2)
        ROOT d = s32[3,1] ragged-dot(l, r, g), lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}";
    assert_gives(text, &["3x1xs32=1,2,3", "2x1x1xs32=10,100", "2xs32=1,1"], &["3x1xs32=10,200,0"]);
    let text = "l = s32[1,3] parameter(0)  r = s32[3,1] parameter(1)  g = s32[2] parameter(2)
        ROOT d = s32[2,1,1] ragged-dot(l, r, g), lhs_contracting_dims={1}, rhs_contracting_dims={0}, lhs_ragged_dims={1}";
    assert_gives(text, &["1x3xs32=1,2,3", "3x1xs32=1,10,100", "2xs32=2,1"], &["2x1x1xs32=21,300"]);
}

#[test]
fn collectives_on_one_device_copy() {
    let text = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
        ENTRY m { x = s32[2] parameter(0), sharding={replicated}
          s = s32[2] all-reduce(x), replica_groups={{0}}, to_apply=add
          p = s32[2] collective-permute(x), source_target_pairs={}
          ROOT t = (s32[2], s32[2]) tuple(s, p) }";
    assert_gives(text, &["2xs32=1,2"], &["2xs32=1,2", "2xs32=0,0"]);
}

#[test]
fn the_total_order_tells_zeros_and_nans_apart() {
    let text = "a = f32[3] parameter(0)  b = f32[3] parameter(1)  ROOT c = pred[3] compare(a, b), direction=LT, type=TOTALORDER";
    assert_gives(text, &["3xf32=-0,inf,-inf", "3xf32=0,nan,-nan"], &["3xpred=1,1,0"]);
}

#[test]
fn a_large_top_k_gives_ties_to_the_earlier_element() {
    let mut random = fastrand::Rng::with_seed(1);
    let (rows, length, k) = (3, 2003, 130);
    // The last rows are mostly the worst value of one order each, which ties with the padding of the last block.
    let [lowest, highest] = [u32::MAX, u32::MAX >> 1].map(f32::from_bits);
    let mut element = |i: usize| match i / length {
        row if row == 0 || i % length >= length - 20 => [-0.0, 0.0, f32::from(random.i8(..))][random.usize(..3)],
        1 => lowest,
        _ => highest,
    };
    let x: Vec<f32> = (0..rows * length).map(&mut element).collect();
    for largest in [true, false] {
        let text = format!(
            "x = f32[{rows},{length}] parameter(0)
             ROOT t = (f32[{rows},{k}], s32[{rows},{k}]) topk(x), k={k}, largest={largest}"
        );
        let (mut values, mut positions) = (Vec::new(), Vec::new());
        for row in x.chunks(length) {
            let mut order: Vec<usize> = (0..length).collect();
            order.sort_by(|&a, &b| if largest { row[b].total_cmp(&row[a]) } else { row[a].total_cmp(&row[b]) });
            values.extend(order[..k].iter().map(|&i| row[i]));
            positions.extend(order[..k].iter().map(|&i| i as i32));
        }
        let wanted = [Array::new(&[rows, k], &values).unwrap(), Array::new(&[rows, k], &positions).unwrap()];
        assert_eq!(run(&text, &[Array::new(&[rows, length], &x).unwrap()]), wanted);
    }
}

#[test]
fn each_row_of_a_concatenation_of_long_formulas_is_its_own() {
    let formula = |name: &str, rows: usize, step: i32| {
        let ty = format!("s32[{rows},2,5]");
        let steps: String = (0..12).map(|i| format!("{name}{} = {ty} add({name}{i}, {name})\n", i + 1)).collect();
        format!(
            "{name}k = s32[] constant({step})  {name} = {ty} broadcast({name}k), dimensions={{}}
                 {name}0 = {ty} broadcast(x), dimensions={{2}}  {steps}"
        )
    };
    let text = format!(
        "x = s32[5] parameter(0)  {} {} {}
         ab = s32[4,4,5] concatenate(a12, b12), dimensions={{1}}  r = s32[16,5] reshape(ab)  s = s32[14,5] reshape(c12)
         ROOT y = s32[30,5] concatenate(s, r), dimensions={{0}}",
        formula("a", 4, 1),
        formula("b", 4, 10),
        formula("c", 7, 100)
    );
    let row = |i: i32| {
        (0..5).map(move |x| {
            x + 12
                * if i < 14 {
                    100
                } else if (i - 14) % 4 < 2 {
                    1
                } else {
                    10
                }
        })
    };
    let mut options = hlolift::Options::native();
    options.disabled_passes = vec!["algebraic-simplifier".to_owned(), "reshape-mover".to_owned()];
    let got = crate::run_with(&options, &text, &[crate::array("5xs32=0,1,2,3,4")]);
    assert_eq!(got[0].to_vec::<i32>().unwrap(), (0..30).flat_map(row).collect::<Vec<_>>());
}
