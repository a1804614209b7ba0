//! Exchanges between the devices of a sharded program.
//!
//! A transport only moves bytes. A reduction is a gather or an all-to-all, and then compiled code that combines the
//! parts in their group's order, so every transport gives the same bits.
//!
//! An exchange arrives as a request whose configuration is little-endian u32s: its [`Verb`], the program's number of
//! devices, and then lists of devices, each after its length. Its index is the channel, where it has one.

#[cfg(feature = "mpi")]
mod over_mpi;
#[cfg(feature = "devices")]
mod threads;
#[cfg(any(feature = "devices", feature = "mpi"))]
mod transport;

/// What an exchange does. Where it gives a device nothing, that device gets zeros.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Gives the device's own number. Every call starts with it, which checks the number of devices.
    Identify,
    /// Joins the arrays of a group.
    AllGather,
    /// Sends the nth part of the array to the nth member of a group, and joins what arrives.
    AllToAll,
    /// Gives the array of a group's first member.
    Broadcast,
    /// The lists are pairs of a source and a target, as they are for the next two.
    Permute,
    /// Does not wait for its target.
    Send,
    Receive,
    /// Ends every call, with its status as the operand. It succeeds only if all devices have.
    Finish,
}
