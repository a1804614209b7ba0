//! Times each kernel, through a context that stands between instrumented code and the threads.

use std::cell::Cell;
use std::fmt::Write;
use std::time::{Duration, Instant};

use hlolift_runtime::{Context, Kernel, ThreadPool};

use crate::error::printable;
use crate::graph::on_large_stack;
use crate::{Array, Compiled, Handlers, Result};

#[repr(C)]
struct Stopwatch {
    context: Context,
    pool: ThreadPool,
    /// For each launch, how often it ran and for how long.
    totals: Vec<Cell<(u64, Duration)>>,
}

/// # Safety
/// `context` must start a [`Stopwatch`], and the rest must come from instrumented code.
unsafe extern "C" fn timed(context: *const Context, kernel: Kernel, pointers: *const *mut u8, tasks: usize) {
    // A request that no handler has taken.
    if tasks == 0 {
        return;
    }
    // SAFETY: instrumented code puts the launch's number before its pointers, and the pool's context is as good as ours.
    unsafe {
        let (stopwatch, start) = (&*context.cast::<Stopwatch>(), Instant::now());
        let pool = stopwatch.pool.context();
        if tasks > 1 {
            ((*pool).parallel)(pool, kernel, pointers, tasks)
        } else {
            kernel(pointers, 0, tasks)
        }
        let total = &stopwatch.totals[pointers.sub(1).read().addr()];
        total.set((total.get().0 + 1, total.get().1 + start.elapsed()));
    }
}

impl Compiled {
    /// Calls the function for about this long, and gives a table of each kernel's share of the time and its speed.
    pub fn profile(&self, arguments: &[Array], threads: u32, duration: Duration) -> Result<String> {
        self.profile_with(&mut Handlers::new(), arguments, threads, duration)
    }

    /// As [`profile`](Self::profile), for a program that calls out.
    pub fn profile_with(
        &self,
        handlers: &mut Handlers,
        arguments: &[Array],
        threads: u32,
        duration: Duration,
    ) -> Result<String> {
        if self.signature().devices > 1 {
            return Err(crate::Error::usage("a program for several devices cannot be profiled"));
        }
        let instrumented = on_large_stack(|| Compiled::generate(self.graph.clone(), true))?;
        let function = instrumented.load()?;
        let totals = vec![Cell::default(); instrumented.launches.len()];
        let stopwatch =
            Stopwatch { context: Context { parallel: timed }, pool: ThreadPool::new(threads as usize), totals };
        let (mut instance, mut calls, start) = (function.instance(1)?, 0, Instant::now());
        instance.repeat(handlers, arguments, (&raw const stopwatch).cast(), || {
            calls += 1;
            // The first call only warms up.
            stopwatch.totals.iter().filter(|_| calls == 1).for_each(|total| total.set(Default::default()));
            calls < 2 || start.elapsed() < duration
        })?;

        let mut rows: Vec<_> = instrumented.launches.iter().zip(stopwatch.totals.iter().map(Cell::get)).collect();
        rows.sort_by_key(|&(_, (_, time))| std::cmp::Reverse(time));
        let (calls, whole) = (f64::from(calls - 1), rows.iter().map(|(_, (_, time))| time.as_secs_f64()).sum::<f64>());
        let mut table = " share    µs/call  launches   GFLOP/s      GB/s  kernel\n".to_owned();
        for (launch, (count, time)) in rows.into_iter().filter(|(_, (count, _))| *count > 0) {
            let (count, seconds) = (count as f64, time.as_secs_f64());
            let [flops, bytes] = [launch.flops, launch.bytes].map(|each| each as f64 * count / seconds / 1e9);
            let _ = write!(
                table,
                "{:5.1}% {:10.1} {:9.0} {flops:9.1} {bytes:9.1}  {}",
                100.0 * seconds / whole,
                1e6 * seconds / calls,
                count / calls,
                launch.name
            );
            table.extend(launch.results.first().map(|ty| format!(" {ty}")));
            let place = crate::explain::sources(launch).first().map(|source| printable(source));
            let _ = writeln!(
                table,
                "  {}",
                place.or(self.lines(launch).first().map(|line| format!("line {line}"))).unwrap_or_default()
            );
        }
        Ok(table)
    }
}
