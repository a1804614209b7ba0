//! How a thread waits for another before it sleeps.

/// A waiting thread spins for some tens of microseconds, and then offers its core between looks.
pub const SPINS: u32 = 1000;
/// After about a millisecond of that, it sleeps.
pub const YIELDS: u32 = 1500;

pub fn pause(looks: u32) {
    if looks < SPINS { core::hint::spin_loop() } else { crate::system::yield_core() }
}
