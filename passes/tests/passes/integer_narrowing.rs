//! `integer-narrowing`.

use hlolift_frontend::ElementType::{self, S8, S16, U8, U16};
use hlolift_frontend::Literal;
use hlolift_passes::evaluate::evaluate;

use crate::{after, check_unchanged, module};

/// `convert<end>((a first b) second c)` in a wide type, for bytes `a` and `b`.
fn text([wide, first, second, c, end]: [&str; 5]) -> String {
    format!(
        "a = u8[65536] parameter(0)  b = u8[65536] parameter(1)
         x = {wide}[65536] convert(a)  y = {wide}[65536] convert(b)  z = {wide}[65536] {first}(x, y)
         c = {wide}[] constant({c})  cs = {wide}[65536] broadcast(c), dimensions={{}}
         w = {wide}[65536] {second}(z, cs)  ROOT r = {end}[65536] convert(w)"
    )
}

#[test]
fn the_narrowest_type_that_holds_every_value_is_taken() {
    let cases: [([&str; 5], ElementType); 6] = [
        (["s32", "maximum", "shift-right-arithmetic", "1", "s8"], U8),
        (["s32", "add", "divide", "3", "u8"], S16),
        (["s64", "subtract", "shift-right-arithmetic", "31", "u8"], S16),
        (["s32", "subtract", "remainder", "7", "s16"], S16),
        (["s32", "multiply", "shift-right-arithmetic", "9", "u8"], U16),
        (["u32", "multiply", "xor", "65535", "pred"], U16),
    ];
    for (case, wanted) in cases {
        let (original, narrowed) = (module(&text(case)), after("integer-narrowing,dce", &text(case)));
        let entry = &narrowed.entry;
        let elements: Vec<_> = entry.instructions().iter().map(|i| entry.ty(i.result()).element).collect();
        assert!(elements[..elements.len() - 1].iter().all(|&element| element == wanted), "{case:?}: {elements:?}");
        let bytes = |shift: u32| {
            Literal::from_f64(original.parameters[0].ty.clone(), (0..65536).map(|i| f64::from(i >> shift & 255)))
        };
        let [wanted, got] =
            [&original, &narrowed].map(|module| evaluate(&module.entry, &[bytes(0), bytes(8)]).expect("in the core"));
        assert!(got == wanted, "{case:?}");
    }
}

#[test]
fn what_may_overflow_or_leaves_wide_stays() {
    for near_miss in [
        ["s32", "multiply", "add", "511", "u8"],
        ["s32", "multiply", "subtract", "1", "u8"],
        ["u32", "subtract", "divide", "3", "u8"],
        ["s32", "subtract", "shift-right-logical", "1", "s16"],
        ["s32", "add", "divide", "0", "u8"],
        ["s32", "add", "add", "1", "f32"],
        ["s32", "add", "add", "1", "s64"],
    ] {
        check_unchanged("integer-narrowing", &text(near_miss));
    }
}

#[test]
fn factors_less_their_zero_points_are_narrowed_if_both_fit() {
    let text = |zero_point: i32| {
        format!(
            "a = u8[16,16] parameter(0)  x = s32[16,16] convert(a)
             c = s32[] constant({zero_point})  cs = s32[16,16] broadcast(c), dimensions={{}}  y = s32[16,16] subtract(x, cs)
             w = s32[16,2] constant({{{}}})
             ROOT d = s32[16,2] dot(y, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
            ["{200, 3}"; 16].join(", ")
        )
    };
    for (zero_point, wanted) in [(3, S16), (128, S8)] {
        let entry = after("integer-narrowing,dce", &text(zero_point)).entry;
        let dot = entry.instructions().last().expect("the dot");
        let stored = |i: usize| entry.ty(entry.producer(dot.operands[i]).expect("a conversion").operands[0]).element;
        assert_eq!([stored(0), stored(1)], [wanted, U8]);
        let bytes = Literal::from_f64(entry.ty(entry.parameters()[0]).clone(), (0..256).map(f64::from));
        let last = evaluate(&entry, &[bytes]).expect("in the core")[0].integer(30);
        assert_eq!(last, Some((200 * (240..256).map(|x| x - zero_point).sum::<i32>()).into()));
    }
    check_unchanged("integer-narrowing", &text(40_000));
}
