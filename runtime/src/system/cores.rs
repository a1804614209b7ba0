//! The cores that a process may use, and the one that a thread is on.

/// How many cores this process may keep busy.
pub fn core_count() -> usize {
    #[cfg(target_os = "linux")]
    if let Some(quota) = super::cgroup::cores(&read_text) {
        return quota.min(allowed_cores());
    }
    allowed_cores()
}

#[cfg(target_os = "linux")]
fn read_text(path: &str) -> Option<alloc::string::String> {
    let path = alloc::ffi::CString::new(path).ok()?;
    // SAFETY: the path ends with a zero.
    let file =
        Some(unsafe { libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) }).filter(|&file| file >= 0)?;
    let (mut bytes, mut piece) = (alloc::vec::Vec::new(), [0u8; 1024]);
    // SAFETY: the file is open, and the buffer has the length that is passed with it.
    while let count @ 1.. = unsafe { libc::read(file, piece.as_mut_ptr().cast(), piece.len()) } {
        bytes.extend_from_slice(&piece[..count as usize]);
    }
    // SAFETY: the file is this function's own, and is not used again.
    unsafe { libc::close(file) };
    Some(alloc::string::String::from_utf8_lossy(&bytes).into_owned())
}

/// How many cores this process may run on.
fn allowed_cores() -> usize {
    #[cfg(target_os = "linux")]
    // SAFETY: a set of zeros is a valid set, and its size is passed with it.
    unsafe {
        let mut cores: libc::cpu_set_t = core::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0 {
            return libc::CPU_COUNT(&cores) as usize;
        }
    }
    // SAFETY: it has no precondition.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// The core that this thread is on, where the system tells.
pub fn current_core() -> Option<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes nothing, and only asks.
    return unsafe { libc::sched_getcpu() }.try_into().ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// Moves this thread off a core, if it is there and may run elsewhere. It stays free to come back.
pub fn leave_core(core: usize) {
    if current_core() != Some(core) {
        return;
    }
    #[cfg(target_os = "linux")]
    // SAFETY: a set of all zeros is valid, each call gets the set's true size, and the core is checked to lie within it.
    unsafe {
        let (mut allowed, bytes) = (core::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        if core < 8 * bytes && libc::sched_getaffinity(0, bytes, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            if libc::sched_setaffinity(0, bytes, &others) == 0 {
                libc::sched_setaffinity(0, bytes, &allowed);
            }
        }
    }
}
