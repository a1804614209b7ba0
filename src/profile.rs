//! Where a call spends its time. A second build of the program keeps the number of its present site in a word, and another
//! thread samples that.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hlolift_codegen::{Launch, Probe, Site};

use crate::error::printable;
use crate::graph::on_large_stack;
use crate::{Array, Compiled, Handlers, Result};

const INTERVAL: Duration = Duration::from_micros(50);
/// However short the profile is asked to be, it goes on until it has this many.
const FEWEST_SAMPLES: u64 = 100;

#[derive(Default)]
struct Row {
    samples: u64,
    visits: f64,
    flops: f64,
    bytes: f64,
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
        // The code holds the addresses of this probe and of its sites', which all outlive it.
        let position = Probe::default();
        let profiled = on_large_stack(|| Compiled::generate(self.graph.clone(), Some(position.clone())))?;
        let function = profiled.load()?;
        let mut instance = function.instance(threads)?;
        let context = instance.context();
        instance.repeat(handlers, arguments, context, || false)?;
        handlers.rewind_feed();
        profiled.sites.iter().flat_map(|site| &site.visits).for_each(Probe::clear);

        let (has_enough, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let (mut samples, mut calls, start) = (vec![0; 1 + profiled.sites.len()], 0.0, Instant::now());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for count in (1..).take_while(|_| !has_ended.load(Ordering::Relaxed)) {
                    std::thread::sleep(INTERVAL);
                    samples[position.read() as usize] += 1;
                    has_enough.store(count >= FEWEST_SAMPLES && start.elapsed() >= duration, Ordering::Relaxed);
                }
            });
            let _ends = Ending(&has_ended);
            instance.repeat(handlers, arguments, context, || {
                position.clear();
                calls += 1.0;
                !has_enough.load(Ordering::Relaxed)
            })
        })?;
        Ok(profiled.table(&samples, calls, start.elapsed()))
    }

    /// What a site is and where it comes from. Sites with one label share a row.
    fn label(&self, site: &Launch) -> String {
        let mut label = site.name.clone();
        label.extend(site.results.first().map(|ty| format!(" {ty}")));
        label.extend((site.site == Site::InLoop).then_some(" in a loop"));
        label
    }

    /// The first count of samples is of those outside any site.
    fn table(&self, samples: &[u64], calls: f64, time: Duration) -> String {
        let mut rows = vec![(
            "entering and leaving the function".to_owned(),
            Row { samples: samples[0], visits: calls, ..Row::default() },
        )];
        let mut numbers = HashMap::new();
        for (site, &samples) in self.sites.iter().zip(&samples[1..]) {
            let source = crate::explain::sources(site).first().map(|source| printable(source));
            let place = source.or_else(|| Some(format!("line {}", self.lines(site).first()?))).unwrap_or_default();
            let label = self.label(site);
            // A kernel's name is its code's, wherever that is launched.
            let key = (label.clone(), (site.site != Site::Launch).then(|| place.clone()));
            let number = *numbers.entry(key).or_insert_with(|| {
                rows.push((format!("{label}  {place}"), Row::default()));
                rows.len() - 1
            });
            let (row, visits) = (&mut rows[number].1, site.visits.as_ref().map_or(0, Probe::read) as f64);
            row.samples += samples;
            row.visits += visits;
            row.flops += visits * site.flops as f64;
            row.bytes += visits * site.bytes as f64;
        }
        rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.samples));
        let mut table = " share    µs/call  launches   GFLOP/s      GB/s  kernel\n".to_owned();
        for (label, row) in rows.into_iter().filter(|(_, row)| row.samples > 0) {
            let share = row.samples as f64 / samples.iter().sum::<u64>() as f64;
            let seconds = share * time.as_secs_f64();
            let [flops, bytes] = [row.flops, row.bytes].map(|all| all / seconds / 1e9);
            let (percent, microseconds, visits) = (100.0 * share, 1e6 * seconds / calls, row.visits / calls);
            let _ = writeln!(table, "{percent:5.1}% {microseconds:10.1} {visits:9.0} {flops:9.1} {bytes:9.1}  {label}");
        }
        table
    }
}

/// Stops the sampler, also if a handler panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
