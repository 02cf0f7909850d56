//! The host's clock for commit times, at a fraction of its cost.
//!
//! Reading the system's clock waits for every earlier instruction, and so for each of their cache misses.
//! This reads it only every [`SPAN_NS`], and counts on from there with the processor's cycle counter.
//! So it follows a step of the system's clock, or a suspend, within that span. Otherwise the two differ by
//! less than a microsecond.
//!
//! The counter's rate is measured against the system's clock all the time. Until two measurements in a
//! row agree, and wherever the kernel does not keep its own time by the counter, every reading is the
//! system's.

use crate::Timestamp;

/// The longest that the counter is followed without a look at the system's clock.
const SPAN_NS: f64 = 200_000.0;
/// The rate is measured over at least this many ticks, which are a few milliseconds.
const MEASURED_TICKS: u64 = 1 << 23;
/// Two rates agree if they differ by less than this share, which is 100 ns in a span.
const AGREEMENT: f64 = 5e-4;
/// A reading of the system's clock that takes longer was interrupted, and its tick is unknown.
const LONGEST_READING_TICKS: u64 = 1_000;
const FRACTION_BITS: u32 = 32;

/// What a clock reads. Tests have their own.
pub(super) trait Hardware {
    /// None if there is no counter to trust.
    fn ticks(&self) -> Option<u64>;
    fn system_ns(&self) -> i64;
}

#[derive(Debug)]
pub(super) struct Host {
    has_counter: bool,
}

impl Default for Host {
    /// The kernel chooses the counter only if it runs evenly, and in step on all cores.
    fn default() -> Self {
        let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        Self { has_counter: std::fs::read(source).is_ok_and(|name| name == b"tsc\n") }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
#[allow(unsafe_code, reason = "the counter has no safe interface")]
fn cycle_counter() -> Option<u64> {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    Some(unsafe { std::arch::x86_64::_rdtsc() })
}

#[cfg(not(target_arch = "x86_64"))]
fn cycle_counter() -> Option<u64> {
    None
}

impl Hardware for Host {
    #[inline(always)]
    fn ticks(&self) -> Option<u64> {
        if self.has_counter { cycle_counter() } else { None }
    }

    #[inline]
    fn system_ns(&self) -> i64 {
        Timestamp::now().as_nanos()
    }
}

/// The counter and the system's clock at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    ticks: u64,
    ns: i64,
}

#[derive(Debug, Default)]
pub(super) struct Clock<H = Host> {
    hardware: H,
    /// The last good reading, and for how many ticks it serves: none while the rate is in doubt.
    base: Reading,
    span_ticks: u64,
    /// The rate, with [`FRACTION_BITS`].
    scaled_ns_per_tick: u64,
    /// Where the present measurement of the rate began, and what the last one gave.
    measured_from: Reading,
    ns_per_tick: f64,
}

impl<H: Hardware> Clock<H> {
    /// UTC nanoseconds.
    #[inline(always)]
    pub(super) fn now_ns(&mut self) -> i64 {
        let Some(ticks) = self.hardware.ticks() else { return self.hardware.system_ns() };
        // A counter that has gone back seems to be far ahead.
        let passed = ticks.wrapping_sub(self.base.ticks);
        if passed < self.span_ticks {
            return self.base.ns + ((passed * self.scaled_ns_per_tick) >> FRACTION_BITS) as i64;
        }
        self.read_system(ticks)
    }

    #[inline(never)]
    fn read_system(&mut self, before: u64) -> i64 {
        let ns = self.hardware.system_ns();
        let taken = self.hardware.ticks().unwrap_or(0).wrapping_sub(before);
        if taken <= LONGEST_READING_TICKS {
            self.base = Reading { ticks: before.wrapping_add(taken / 2), ns };
            if self.base.ticks.wrapping_sub(self.measured_from.ticks) >= MEASURED_TICKS {
                self.measure_rate();
            }
        }
        ns
    }

    fn measure_rate(&mut self) {
        let (from, to) = (std::mem::replace(&mut self.measured_from, self.base), self.base);
        let rate = to.ns.wrapping_sub(from.ns) as f64 / to.ticks.wrapping_sub(from.ticks) as f64;
        let last = std::mem::replace(&mut self.ns_per_tick, rate);
        let agrees = (rate - last).abs() < AGREEMENT * rate;
        self.span_ticks = if agrees { (SPAN_NS / rate) as u64 } else { 0 };
        self.scaled_ns_per_tick = (rate * (1u64 << FRACTION_BITS) as f64) as u64;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A counter of 2.5 GHz. Reading the system's clock takes 20 ns, and then `interruption_ns`.
    #[derive(Default)]
    struct Simulated {
        ticks: Cell<u64>,
        ns: Cell<i64>,
        interruption_ns: Cell<u64>,
        system_readings: Cell<u64>,
    }

    impl Simulated {
        fn pass(&self, ns: u64) {
            self.ticks.update(|ticks| ticks + ns * 5 / 2);
            self.ns.update(|now| now + ns as i64);
        }
    }

    impl Hardware for Simulated {
        fn ticks(&self) -> Option<u64> {
            Some(self.ticks.get())
        }

        fn system_ns(&self) -> i64 {
            self.system_readings.update(|count| count + 1);
            self.pass(10);
            let ns = self.ns.get();
            self.pass(10 + self.interruption_ns.take());
            ns
        }
    }

    /// Reads the clock every microsecond, and gives its largest error.
    fn worst_error_ns(clock: &mut Clock<Simulated>, micros: u64) -> u64 {
        let mut error = |_| {
            clock.hardware.pass(1_000);
            let now = clock.hardware.ns.get();
            clock.now_ns().abs_diff(now)
        };
        (0..micros).map(&mut error).max().unwrap()
    }

    fn running() -> Clock<Simulated> {
        let mut clock = Clock::<Simulated>::default();
        clock.hardware.ns.set(1_767_623_400_000_000_000);
        assert!(worst_error_ns(&mut clock, 20_000) <= 20);
        clock
    }

    #[test]
    fn once_its_rate_is_known_it_reads_the_systems_clock_once_in_a_span() {
        let mut clock = running();
        clock.hardware.system_readings.set(0);
        assert!(worst_error_ns(&mut clock, 100_000) <= 20);
        assert!((490..=510).contains(&clock.hardware.system_readings.get()));
    }

    #[test]
    fn it_follows_steps_and_suspends_within_a_span_and_they_do_not_spoil_its_rate() {
        const HOUR_NS: i64 = 3_600_000_000_000;
        let step = |ns: i64| move |host: &Simulated| host.ns.update(|now| now + ns);
        let events: [&dyn Fn(&Simulated); 8] = [
            &step(HOUR_NS),
            &step(-HOUR_NS),
            &step(1_500),
            &step(-1_500),
            &step(40_000),
            &|host| host.pass(HOUR_NS as u64),
            &|host| host.ticks.set(0),
            &|host| host.ticks.update(|ticks| ticks + (1 << 40)),
        ];
        for (index, event) in events.into_iter().enumerate() {
            let mut clock = running();
            event(&clock.hardware);
            worst_error_ns(&mut clock, 200);
            assert!(worst_error_ns(&mut clock, 30_000) <= 120, "event {index}");
            assert!(clock.span_ticks > 0, "event {index}");
        }
    }

    #[test]
    fn a_reading_that_is_interrupted_is_not_counted_on_from() {
        let mut clock = running();
        clock.hardware.interruption_ns.set(50_000);
        assert!(worst_error_ns(&mut clock, 1_000) <= 20);
    }
}
