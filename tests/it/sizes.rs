//! One program for several shapes: in one object, and in the JIT's cache.

use std::sync::Arc;

use hlolift::{Array, ErrorKind, Options, Program, ShapeCache};

use crate::{array, program, test_program};

fn with_shapes(shapes: &[(&str, &[usize])]) -> Options {
    let mut options = Options::native();
    options.shapes = shapes.iter().map(|(key, shape)| (key.to_string(), shape.to_vec())).collect();
    options
}

#[test]
fn sizes_share_their_weights_whichever_side_those_are_on() {
    const SIDE: usize = 512;
    let weight = |k: usize, j: usize| ((3 * k + 5 * j) % 7) as f32;
    let weights: Vec<_> = (0..SIDE * SIDE).map(|i| weight(i / SIDE, i % SIDE)).collect();
    for (operands, dims, types, is_transposed) in [
        ("%x, %w", "[1] x [0]", "(tensor<?x512xf32>, tensor<512x512xf32>) -> tensor<?x512xf32>", false),
        ("%w, %x", "[0] x [1]", "(tensor<512x512xf32>, tensor<?x512xf32>) -> tensor<512x?xf32>", true),
    ] {
        let text = format!(
            "func.func @main(%x: tensor<?x512xf32>, %w: tensor<512x512xf32>) {{
               %y = stablehlo.dot_general {operands}, contracting_dims = {dims} : {types}
               return %y : tensor<?x?xf32> }}"
        );
        let mut options = with_shapes(&[("x", &[1, SIDE]), ("x", &[3, SIDE]), ("x", &[8, SIDE]), ("x", &[100, SIDE])]);
        options.weights.insert("w", Array::new(&[SIDE, SIDE], &weights).unwrap());
        let compiled = program(&text).compile(&options).unwrap();
        assert!(compiled.object().unwrap().len() < size_of_val(&weights[..]) * 5 / 4);
        for (function, rows) in compiled.load_sizes().unwrap().iter().zip([1, 3, 8, 100]) {
            // Row `i` picks row `i` of the weights.
            let x: Vec<_> = (0..rows * SIDE).map(|i| f32::from(i / SIDE == i % SIDE)).collect();
            let y = function.instance(2).unwrap().run(&[Array::new(&[rows, SIDE], &x).unwrap()]).unwrap();
            let wanted = |i| if is_transposed { weight(i % rows, i / rows) } else { weight(i / SIDE, i % SIDE) };
            assert_eq!(y[0].to_vec::<f32>().unwrap(), (0..rows * SIDE).map(wanted).collect::<Vec<_>>());
        }
    }
}

#[test]
fn lists_of_shapes_pair_up_and_arguments_pick_among_them() {
    let program = program("func.func @main(%a: tensor<?xi32>, %b: tensor<?xi32>) { return }");
    let lengths = |options: &Options| {
        let lengths = |size: &hlolift::Signature| [0, 1].map(|position| size.parameters[position].ty.count());
        let compiled = program.compile(options).map_err(|error| error.kind())?;
        Ok(compiled.signatures().iter().map(lengths).collect::<Vec<_>>())
    };
    assert_eq!(lengths(&with_shapes(&[("a", &[1]), ("a", &[2]), ("a", &[1]), ("b", &[7])])), Ok(vec![[1, 7], [2, 7]]));
    let mut paired = with_shapes(&[("a", &[1]), ("a", &[2]), ("b", &[7]), ("b", &[8])]);
    assert_eq!(lengths(&paired), Ok(vec![[1, 7], [2, 8]]));
    paired.shapes_like.insert("b", array("8xs32=0"));
    assert_eq!(lengths(&paired), Ok(vec![[2, 8]]));
    paired.shapes_like.insert("a", array("1xs32=0"));
    assert_eq!(lengths(&paired), Err(ErrorKind::Invalid));
    paired.shapes.push(("a".to_owned(), vec![3]));
    assert_eq!(lengths(&paired), Err(ErrorKind::Usage));
}

#[test]
fn the_cache_keeps_the_shapes_that_were_used_last() {
    let cache = ShapeCache::new(Program::read(test_program("rows.mlir")).unwrap(), Options::native(), 2).threads(2);
    let function = |rows| Arc::downgrade(&cache.function(&[&[rows, 3]]).unwrap());
    let [one, two, again, _] = [1, 2, 1, 3].map(function);
    assert!(one.ptr_eq(&again) && one.upgrade().is_some() && two.upgrade().is_none());
    std::thread::scope(|scope| {
        for rows in [2, 5, 5] {
            let (cache, x) = (&cache, array(&format!("{rows}x3xf32=1")));
            scope.spawn(move || {
                assert_eq!(cache.run(&[x]).unwrap()[0].to_vec::<f32>().unwrap(), [3.0, 110.0].repeat(rows))
            });
        }
    });
    for wrong in [&[][..], &[array("2x4xf32=0")], &[array("2x3xs32=0")]] {
        assert_eq!(cache.run(wrong).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn one_cached_function_serves_every_size_of_a_bounded_array() {
    let cache = ShapeCache::new(program("x = s32[<=4] parameter(0)  y = s32[<=4] negate(x)"), Options::native(), 1);
    assert!(Arc::ptr_eq(&cache.function(&[&[1]]).unwrap(), &cache.function(&[&[4]]).unwrap()));
    assert_eq!(cache.run(&[array("2xs32=1,2")]).unwrap(), [array("2xs32=-1,-2")]);
    assert!(cache.function(&[&[5]]).is_err());
}
