//! Calls a model that the build script has compiled and linked.

mod classify {
    include!(concat!(env!("OUT_DIR"), "/classify.rs"));
}

use classify::{Arguments, Error, Model, Results};

fn main() -> Result<(), Error> {
    let x = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let mut probabilities = [[0.0; 2]; 2];
    Model::new()?.call(Arguments { x: &x }, Results { result_0: &mut probabilities })?;
    println!("{probabilities:.4?}");
    Ok(())
}
