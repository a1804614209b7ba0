//! What a Rust program would get from the standard library, for a C program.

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

#[cfg(any(feature = "threads", feature = "devices"))]
mod allocator {
    use core::alloc::{GlobalAlloc, Layout};

    struct Libc;

    #[global_allocator]
    static ALLOCATOR: Libc = Libc;

    // SAFETY: the C library gives memory of this size and alignment, or null, and frees it with the function that suits.
    #[cfg(unix)]
    unsafe impl GlobalAlloc for Libc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let mut memory = core::ptr::null_mut();
            // SAFETY: the alignment is a power of two of at least a pointer's size.
            let status = unsafe { libc::posix_memalign(&mut memory, layout.align().max(16), layout.size()) };
            if status == 0 { memory.cast() } else { core::ptr::null_mut() }
        }

        unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
            // SAFETY: it came from `alloc`.
            unsafe { libc::free(memory.cast()) }
        }
    }

    // SAFETY: as above.
    #[cfg(windows)]
    unsafe impl GlobalAlloc for Libc {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the alignment is a power of two.
            unsafe { libc::aligned_malloc(layout.size(), layout.align()) }.cast()
        }

        unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
            // SAFETY: it came from `alloc`.
            unsafe { libc::aligned_free(memory.cast()) }
        }
    }
}
