//! Does what `rows.c` does, and prints the same.

mod rows {
    include!(concat!(env!("MODELS"), "/rows.rs"));
}

use rows::{Arguments, Error, Model, Results, Size};

fn main() {
    let x = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0], [0.0; 3]];
    let (mut model, mut y, pool) = (Model::new().unwrap(), [[0.0; 2]; 4], hlolift_runtime::ThreadPool::new(2));
    assert_eq!((Size::pick(3), Size::pick_at_least(5)), (None, None));
    let too_short = model.call(Size::pick(4).unwrap(), Arguments { x: &x }, Results { result_0: &mut y[..3] });
    assert_eq!(too_short, Err(Error::Length("result_0")));
    for count in 1..=3 {
        let size = Size::pick_at_least(count).unwrap();
        let rows = size.x_dim0();
        model.call_on(&pool, size, Arguments { x: &x[..rows] }, Results { result_0: &mut y[..rows] }).unwrap();
        println!("{count} of {rows}: {} {}", y[count - 1][0], y[count - 1][1]);
    }
}
