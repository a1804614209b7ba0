//! Spares the process page faults, which are about half of a small compile. It changes no behaviour.

/// Call it first, before any thread starts.
pub fn prepare() {
    read_own_file_in_large_pieces();
    keep_the_heap();
    map_the_first_of_the_heap();
}

/// Linux would read this program from disk in small pieces, and map them one by one at every later start: a tenth of a
/// small compile. A kernel without huge pages refuses, to no harm.
fn read_own_file_in_large_pieces() {
    // Linkers define these at the start of the program's image and at the end of its code.
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the advice changes no byte of the range, and no right to it.
    unsafe { libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_HUGEPAGE) };
}

/// Otherwise glibc grows each thread's heap by a system call for every page, a quarter of a short compile, and
/// hands each pass's large lists back to the system, only to fault them in again for the next.
fn keep_the_heap() {
    for (setting, bytes) in
        [(libc::M_TOP_PAD, 4 << 20), (libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)]
    {
        // SAFETY: it only sets a number in the allocator, and no other thread has started.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Any compile touches this much, and one call maps it faster than a fault for each page.
fn map_the_first_of_the_heap() {
    let mut first = Vec::<u8>::with_capacity(8 << 16);
    let page = first.as_mut_ptr().wrapping_add(first.as_ptr().align_offset(1 << 16));
    // SAFETY: the range lies in the vector, and the advice changes none of its bytes.
    unsafe { libc::madvise(page.cast(), 7 << 16, libc::MADV_POPULATE_WRITE) };
}
