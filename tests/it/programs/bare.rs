//! Exits with the second probability, in per cent. It has neither `std` nor an allocator.

#![no_std]
#![no_main]

include!(concat!(env!("OUT_DIR"), "/classify.rs"));

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let (mut arena, x, mut y) = (Arena::UNINIT, [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], [[0.0; 2]; 2]);
    let call = |mut model: Model<_>| model.call(Arguments { x: &x }, Results { result_0: &mut y });
    Model::with_arena(&mut arena).and_then(call).map_or(1, |()| (100.0 * y[0][1]) as i32)
}
