//! What the JIT does with memory. It watches the whole process, so it is one test in a program of its own.

#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hlolift::{Handlers, Options, Program, RequestKind};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(IS_WATCHED.get()), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

thread_local! {
    /// The compiler's own threads may still be warming up.
    static IS_WATCHED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn executable_bytes() -> usize {
    let bytes = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let [start, end] = <[_; 2]>::from(range.split_once('-')?).map(|end| usize::from_str_radix(end, 16).unwrap());
        (rest.as_bytes()[2] == b'x').then_some(end - start)
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(bytes).sum()
}

#[test]
fn a_call_allocates_nothing_and_a_function_frees_its_code() {
    let text = "ENTRY m { x = f32[256,256] parameter(0)  t = token[] after-all()  o = token[] outfeed(x, t)
        ROOT y = f32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    let compiled = Program::from_text(text).compile(&Options::native()).unwrap();
    let before = executable_bytes();
    let function = compiled.load().unwrap();
    assert!(executable_bytes() > before);

    let (x, mut y, mut handlers) = (vec![1.0f32; 1 << 16], vec![0.0f32; 1 << 16], Handlers::new());
    handlers.on(RequestKind::Outfeed, |_| 0);
    for threads in [1, 2] {
        let mut instance = function.instance(threads).unwrap();
        IS_WATCHED.set(true);
        for _ in 0..3 {
            instance.call_with(&mut handlers, &[x[..].into()], &mut [(&mut y[..]).into()]).unwrap();
        }
        IS_WATCHED.set(false);
    }
    assert_eq!((ALLOCATIONS.load(Relaxed), y[77]), (0, 256.0));

    drop(function);
    assert_eq!(executable_bytes(), before);
}
