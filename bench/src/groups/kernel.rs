//! System calls and page faults on the writer's thread, at a million changes a second, with commit
//! times from the host's clock.

use std::io;
use std::mem::MaybeUninit;

use anyhow::Result;

use crate::books::{Book, Capacity, OurBook, OurReplica, RING_BYTES, Replica};
use crate::method::{Pace, Stage, count_system_calls};
use crate::report::{Bound, Report, Target};

/// Enough to lap the ring and to reach the book's greatest size.
const WARM_UP_CYCLES: usize = 2;

type Input = <OurBook as Book>::Input;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let cycle = OurBook::inputs(&tape.cycle());
    let capacity = Capacity::of(&tape.steps);
    let cycles = stage.scale(4, 30);

    let bus = stage.memory_bus(RING_BYTES)?;
    let mut book = OurBook::open(&bus, capacity)?;
    let mut replica = OurReplica::attach(&bus)?;
    let trial = stage.duet(
        |_| watch(&mut book, &cycle, cycles),
        |_| replica.follow((WARM_UP_CYCLES + cycles) * cycle.len(), || ()),
    );
    let (in_memory, ()) = trial.outcome;

    let bus = stage.disk_bus()?;
    let mut book = OurBook::open(&bus, capacity)?;
    let on_disk = stage.solo(|| watch(&mut book, &cycle, cycles))?;
    book.writer.close()?;

    report.figures(
        &format!("On the writer's thread, over {} changes", cycles * cycle.len()),
        &["calls", "faults"],
        [("with a gating replica", in_memory.into()), ("with the archiver", on_disk.into())],
    );
    report.target(Target {
        measure: "system calls and page faults on the writer's thread".into(),
        placement: None,
        unit: "in all",
        ours: in_memory.iter().chain(&on_disk).sum(),
        reference: ("none", 0.0),
        bound: Bound::AtMost(1.0),
    });
    Ok(())
}

/// Counts calls and faults on a new thread, which inherits this one's core.
fn watch(book: &mut OurBook, cycle: &[Input], cycles: usize) -> Result<[f64; 2]> {
    count_system_calls(|calls| {
        play(book, cycle, WARM_UP_CYCLES)?;
        // Asking for the faults is a call itself, so it goes outside.
        let faults_before = page_faults()?;
        let calls_before = calls();
        play(book, cycle, cycles)?;
        Ok([(calls() - calls_before) as f64, (page_faults()? - faults_before) as f64])
    })
}

/// Never inlined, so that the warm-up faults in the very code that is then watched.
#[inline(never)]
fn play(book: &mut OurBook, cycle: &[Input], cycles: usize) -> Result<()> {
    let pace = Pace::start();
    cycle.iter().cycle().take(cycles * cycle.len()).enumerate().try_for_each(|(index, input)| {
        pace.wait_for(index);
        book.change(input)
    })
}

/// The calling thread's, minor and major.
#[allow(unsafe_code, reason = "getrusage has no safe wrapper")]
fn page_faults() -> io::Result<i64> {
    let mut usage = MaybeUninit::uninit();
    // SAFETY: the pointer is to room for one `rusage`.
    if unsafe { libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call succeeded, so it filled the struct.
    let usage = unsafe { usage.assume_init() };
    Ok(usage.ru_minflt + usage.ru_majflt)
}
