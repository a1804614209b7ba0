//! The thread pool.
//!
//! A region's tasks are split into one contiguous share for each thread, the same from one region to the next, so that a
//! thread finds in its cache what it wrote last. A thread takes half of what is left of its share at a time, from the
//! front, and then helps with the others' from the back. The caller is one of the threads, and waits only for tasks that
//! have been claimed: a worker that is asleep or has no core costs nothing but its help. A region never allocates.
//!
//! Every task runs in the caller's floating-point mode, so the bits do not depend on which thread claims it.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};

use crate::handlers::{Free, Handler, Handlers};
use crate::system::{self, ConditionVariable, Thread};
use crate::waiting::{SPINS, YIELDS, pause};
use crate::{Context, FloatMode, Kernel, RawRequest};

const MOST_THREADS: usize = 1024;
/// A kernel's scratch is at most half of this.
const STACK_BYTES: usize = 512 << 10;

/// Cache padding, against false sharing. It is two cache lines, as some CPUs prefetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

/// One thread's part of the current region.
#[derive(Default)]
struct Share {
    /// The unclaimed tasks: the first in the low half, and their end in the high half.
    tasks: AtomicU64,
    kernel: AtomicPtr<()>,
    pointers: AtomicPtr<*mut u8>,
    /// The caller's [`FloatMode`].
    float_mode: AtomicU32,
}

fn decode(tasks: u64) -> Range<usize> {
    tasks as u32 as usize..(tasks >> 32) as usize
}

fn encode(tasks: Range<usize>) -> u64 {
    tasks.start as u64 | (tasks.end as u64) << 32
}

impl Share {
    fn is_empty(&self) -> bool {
        decode(self.tasks.load(Relaxed)).is_empty()
    }

    /// Claims and runs half of what is left. Returns how many tasks that was.
    fn run_some(&self, from_front: bool) -> Option<usize> {
        let mut claimed = 0..0;
        let claim = |tasks| {
            let Range { start, end } = Some(decode(tasks)).filter(|tasks| !tasks.is_empty())?;
            let count = (end - start).div_ceil(2);
            claimed = if from_front { start..start + count } else { end - count..end };
            Some(encode(if from_front { start + count..end } else { start..end - count }))
        };
        self.tasks.fetch_update(AcqRel, Relaxed, claim).ok()?;
        // SAFETY: the claim pairs with the store that opened the region, which lasts until these tasks are reported done.
        // So the kernel and its pointers are that region's, and its caller vouches for them. A worker's only float
        // arithmetic is that of kernels.
        unsafe {
            FloatMode(self.float_mode.load(Relaxed)).adopt();
            let kernel = core::mem::transmute::<*mut (), Kernel>(self.kernel.load(Relaxed));
            kernel(self.pointers.load(Relaxed), claimed.start, claimed.end);
        }
        Some(claimed.len())
    }
}

#[repr(C)]
struct Shared {
    context: Context,
    /// The caller's share is the first.
    shares: Box<[CachePadded<Share>]>,
    /// Hands each worker its share when it starts.
    started: AtomicUsize,
    /// The core of the thread that made the pool. Linux may start a worker there, and leave it for many calls.
    home: Option<usize>,
    stopping: AtomicBool,
    sleepers: AtomicUsize,
    /// Idle workers sleep on it until a region starts or the pool stops.
    condvar: ConditionVariable,
    /// Whether a region is running.
    busy: CachePadded<AtomicBool>,
    /// How many of the region's tasks have not been reported done.
    unfinished: CachePadded<AtomicUsize>,
}

impl Shared {
    /// Runs tasks until none is left to claim.
    fn work(&self, own: usize) {
        let done: usize = core::iter::from_fn(|| self.shares[own].0.run_some(true)).sum();
        self.unfinished.0.fetch_sub(done, Release);
        for share in self.shares[own + 1..].iter().chain(&self.shares[..own]) {
            while let Some(done) = share.0.run_some(false) {
                self.unfinished.0.fetch_sub(done, Release);
            }
        }
    }

    fn serve(&self) {
        let own = self.started.fetch_add(1, Relaxed) + 1;
        self.home.into_iter().for_each(system::leave_core);
        let idle = || self.shares[own].0.is_empty();
        let mut looks = 0;
        while !self.stopping.load(Relaxed) {
            looks += 1;
            if !idle() {
                self.work(own);
                looks = 0;
            } else if looks < SPINS + YIELDS {
                pause(looks);
            } else {
                self.sleepers.fetch_add(1, Relaxed);
                // With the caller's fence, either this thread sees the new share or the caller sees a sleeper.
                fence(SeqCst);
                self.condvar.wait_if(|| idle() && !self.stopping.load(Relaxed));
                self.sleepers.fetch_sub(1, Relaxed);
                looks = 0;
            }
        }
    }
}

unsafe extern "C" fn parallel(context: *const Context, kernel: Kernel, pointers: *const *mut u8, task_count: usize) {
    if let Some(request) = RawRequest::carried_by(pointers) {
        // SAFETY: only a `Whole` holds this function, at its start, and its handlers do not change during a call.
        return unsafe { (*(*context.cast::<Whole>()).handlers.get()).answer(request) };
    }
    // SAFETY: only a `Shared` holds this function, in the context that is its first field.
    let shared = unsafe { &*context.cast::<Shared>() };
    let threads = shared.shares.len().min(task_count);
    if threads <= 1 || task_count > u32::MAX as usize || shared.busy.0.swap(true, Acquire) {
        // SAFETY: the caller vouches for the kernel and its pointers.
        return unsafe { kernel(pointers, 0, task_count) };
    }
    shared.unfinished.0.store(task_count, Relaxed);
    let float_mode = FloatMode::current();
    for (index, CachePadded(share)) in shared.shares[..threads].iter().enumerate() {
        share.kernel.store(kernel as *mut (), Relaxed);
        share.pointers.store(pointers.cast_mut(), Relaxed);
        share.float_mode.store(float_mode.0, Relaxed);
        let start = |index: usize| (index * task_count).div_ceil(threads);
        share.tasks.store(encode(start(index)..start(index + 1)), Release);
    }
    fence(SeqCst);
    if shared.sleepers.load(Relaxed) > 0 {
        shared.condvar.notify_all();
    }
    shared.work(0);
    let mut looks = 0u32;
    while shared.unfinished.0.load(Acquire) != 0 {
        looks = looks.saturating_add(1);
        pause(looks);
    }
    shared.busy.0.store(false, Release);
}

/// Threads for compiled functions to run on. While one call is using them, another runs on its own thread alone.
///
/// Its threads work in the floating-point mode of each call's caller, and take none of the process's signals. The child
/// of a `fork` has none of them: there a call runs on its own thread, and the pool may be dropped.
pub struct ThreadPool {
    shared: NonNull<Shared>,
}

/// What a context's pointer leads to.
#[repr(C)]
struct Whole {
    shared: Shared,
    workers: core::cell::UnsafeCell<Vec<Thread>>,
    handlers: core::cell::UnsafeCell<Handlers>,
}

// SAFETY: all that threads share is atomic, the workers' handles are touched only by `new` and `drop`, and whoever
// sets a handler vouches that no call is running.
unsafe impl Send for ThreadPool {}
// SAFETY: as above.
unsafe impl Sync for ThreadPool {}

impl ThreadPool {
    /// A pool of so many threads, the caller's included; 0 means one for each core that this process may use,
    /// within its container's CPU quota.
    /// If the system refuses some, the others do their work.
    pub fn new(threads: usize) -> Self {
        let threads = if threads == 0 { system::core_count() } else { threads }.clamp(1, MOST_THREADS);
        let shared = Shared {
            context: Context { parallel },
            shares: (0..threads).map(|_| CachePadded::default()).collect(),
            started: AtomicUsize::new(0),
            home: system::current_core(),
            stopping: AtomicBool::new(false),
            sleepers: AtomicUsize::new(0),
            condvar: ConditionVariable::new(),
            busy: CachePadded::default(),
            unfinished: CachePadded::default(),
        };
        let whole =
            Box::into_raw(Box::new(Whole { shared, workers: Default::default(), handlers: Default::default() }));
        extern "C" fn serve(shared: *mut core::ffi::c_void) -> *mut core::ffi::c_void {
            // SAFETY: the pool joins its workers before it frees what they share.
            unsafe { &*shared.cast::<Shared>() }.serve();
            ptr::null_mut()
        }
        let workers = (1..threads).map_while(|_| Thread::spawn(serve, whole.cast(), STACK_BYTES)).collect();
        // SAFETY: the box was just made, and no worker looks at this field.
        unsafe {
            *(*whole).workers.get() = workers;
            ThreadPool { shared: NonNull::new_unchecked(whole.cast()) }
        }
    }

    /// # Safety
    /// The context came from [`hlolift_context_new`], and has no other owner.
    #[cfg(any(feature = "devices", feature = "mpi"))]
    pub(crate) unsafe fn from_context(context: *mut Context) -> Self {
        ThreadPool { shared: NonNull::new(context.cast()).expect("a new context is not null") }
    }

    /// How many threads share a region, the caller's included.
    pub fn threads(&self) -> usize {
        // SAFETY: the pool owns what it points to.
        unsafe { self.shared.as_ref() }.shares.len()
    }

    /// The last argument of a compiled function, valid while the pool lives.
    pub fn context(&self) -> *mut Context {
        self.shared.as_ptr().cast()
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let whole = self.shared.as_ptr().cast::<Whole>();
        // SAFETY: this is the box of `new`, which is freed only once no worker of this process borrows it.
        unsafe {
            (*whole).shared.stopping.store(true, Relaxed);
            (*whole).shared.condvar.notify_all();
            core::mem::take(&mut *(*whole).workers.get()).into_iter().for_each(Thread::join);
            drop(Box::from_raw(whole));
        }
    }
}

/// Makes a context with so many threads, the caller's included; 0 means one for each core.
#[unsafe(no_mangle)]
pub extern "C" fn hlolift_context_new(threads: u32) -> *mut Context {
    core::mem::ManuallyDrop::new(ThreadPool::new(threads as usize)).context()
}

/// Sets the handler for the requests of one [`Kind`](crate::Kind) and index, or with `u64::MAX` for all of that kind that
/// have none of their own. A null handler removes it.
///
/// # Safety
/// The context came from [`hlolift_context_new`], and no call is using it. The handler may be called with `user` on any
/// thread that makes a call, and writes only to its request's results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlolift_context_set_handler(
    context: *mut Context,
    kind: u32,
    index: u64,
    handler: Option<Handler>,
    user: *mut core::ffi::c_void,
) {
    // SAFETY: the context starts a `Whole`, whose handlers only calls read.
    unsafe { (*(*context.cast::<Whole>()).handlers.get()).set(kind, index, handler, user) }
}

/// Sets the handler for exchanges between devices, whose `transport` is given to `free` with the context.
///
/// # Safety
/// As for [`hlolift_context_set_handler`], and the context has no transport yet.
#[unsafe(no_mangle)]
unsafe extern "C" fn hlolift_context_set_transport(
    context: *mut Context,
    handler: Handler,
    free: Free,
    transport: *mut core::ffi::c_void,
) {
    // SAFETY: the context starts a `Whole`, whose handlers only calls read.
    unsafe { (*(*context.cast::<Whole>()).handlers.get()).set_transport(handler, free, transport) }
}

/// Stops a context's threads and frees it. A null pointer is ignored.
///
/// # Safety
/// The context came from [`hlolift_context_new`], and no call is using it or will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlolift_context_free(context: *mut Context) {
    drop(NonNull::new(context).map(|context| ThreadPool { shared: context.cast() }));
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" fn count_up(pointers: *const *mut u8, first: usize, end: usize) {
        for task in first..end {
            // SAFETY: `run` passes an array with a counter for each task, and each task runs on one thread.
            unsafe { *(*pointers).cast::<u32>().add(task) += 1 };
        }
    }

    fn run(pool: &ThreadPool, counters: &mut [u32]) {
        let pointers = [counters.as_mut_ptr().cast::<u8>()];
        // SAFETY: the context is live, and the kernel stays within the counters.
        unsafe { ((*pool.context()).parallel)(pool.context(), count_up, pointers.as_ptr(), counters.len()) };
    }

    #[test]
    fn each_task_runs_once_with_any_number_of_threads() {
        for threads in [0, 1, 2, 3, 16] {
            let pool = ThreadPool::new(threads);
            for region in 0..3000 {
                let mut counters = alloc::vec![0; region % 97];
                run(&pool, &mut counters);
                assert!(counters.iter().all(|&count| count == 1), "{threads} threads: {counters:?}");
            }
        }
    }

    #[test]
    fn two_callers_may_share_a_pool() {
        let pool = ThreadPool::new(3);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let mut counters = [0; 50];
                    (0..2000).for_each(|_| run(&pool, &mut counters));
                    assert_eq!(counters, [2000; 50]);
                });
            }
        });
    }

    #[test]
    fn a_sleeping_worker_wakes_for_its_share() {
        /// Each task waits for the other, so they end only if two threads run them.
        unsafe extern "C" fn meet(pointers: *const *mut u8, _: usize, _: usize) {
            // SAFETY: the test passes a barrier.
            unsafe { &*(*pointers).cast::<std::sync::Barrier>() }.wait();
        }
        let (pool, barrier) = (ThreadPool::new(2), std::sync::Barrier::new(2));
        // SAFETY: the pool is live.
        let shared = unsafe { pool.shared.as_ref() };
        while shared.sleepers.load(Relaxed) == 0 {
            std::thread::yield_now();
        }
        let pointers = [(&raw const barrier).cast_mut().cast::<u8>()];
        // SAFETY: the context is live, and the kernel only reads the barrier.
        unsafe { parallel(pool.context(), meet, pointers.as_ptr(), 2) };
        assert_eq!(shared.unfinished.0.load(Relaxed), 0);
    }

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"))]
    fn a_worker_rounds_as_each_caller_does() {
        use core::hint::black_box;

        /// Each task waits for the other, so the worker runs one. Both store the bits of a third.
        unsafe extern "C" fn divide(pointers: *const *mut u8, task: usize, _: usize) {
            // SAFETY: the test passes a barrier, and an array with an element for each task.
            unsafe {
                (*(*pointers).cast::<std::sync::Barrier>()).wait();
                *(*pointers.add(1)).cast::<u32>().add(task) = (black_box(1f32) / black_box(3f32)).to_bits();
            }
        }
        let toward_zero_bits = match std::env::consts::ARCH {
            "x86_64" => 3 << 13,  // MXCSR.RC
            "aarch64" => 3 << 22, // FPCR.RMode
            _ => 1,               // frm
        };
        let nearest = FloatMode::current();
        let toward_zero = FloatMode(nearest.0 | toward_zero_bits);
        let (pool, barrier) = (ThreadPool::new(2), std::sync::Barrier::new(2));
        for (mode, third) in [(toward_zero, 0x3EAA_AAAA), (nearest, 0x3EAA_AAAB)] {
            let mut thirds = [0u32; 2];
            let pointers = [(&raw const barrier).cast_mut().cast::<u8>(), thirds.as_mut_ptr().cast()];
            // SAFETY: the context is live, and the only float arithmetic in the changed mode is the kernel's, whose
            // operands are hidden from constant folding.
            unsafe {
                mode.adopt();
                parallel(pool.context(), divide, pointers.as_ptr(), 2);
                nearest.adopt();
            }
            assert_eq!(thirds, [third; 2], "{mode:?}");
        }
    }
}
