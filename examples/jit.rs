//! Compiles a model in this process and calls it: `cargo run --example jit`.

use hlolift::{Array, Options, Program, Result};

fn main() -> Result<()> {
    let function = Program::from_text(include_str!("classify.mlir")).compile(&Options::native())?.load()?;
    let x = Array::new(&[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    println!("{}", function.instance(1)?.run(&[x])?[0]);
    Ok(())
}
