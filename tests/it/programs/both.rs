mod model {
    include!(concat!(env!("OUT_DIR"), "/model.rs"));
}

use model::{Arena, many, one};

#[repr(C, align(64))]
struct Aligned<T: ?Sized>(T);

static WEIGHTS: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/model.weights")));

fn main() -> Result<(), model::Error> {
    let (mut arena, mut row, mut rows) = (Box::new(Arena::UNINIT), [[0.0; 128]; 1], [[0.0; 128]; 20]);
    let mut call = || one::Model::with_arena(&mut *arena)?.call(one::Arguments { x: &[[1.0; 128]] }, one::Results { result_0: &mut row });
    // SAFETY: the bytes are those that the build wrote, and nothing is running.
    let (early, short, ()) = unsafe { (call(), model::set_weights(&WEIGHTS.0[..100]), model::set_weights(&WEIGHTS.0)?) };
    call()?;
    many::Model::with_arena(arena)?.call(many::Arguments { x: &[[1.0; 128]; 20] }, many::Results { result_0: &mut rows })?;
    println!("{early:?} {short:?} {} {}", row[0][3], rows[19][5]);
    Ok(())
}
