//! The contenders: deltabus as the README uses it, under the benchmark's conditions, and with each
//! single change from those; then its peers.

use std::hint::black_box;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::race::{Race, Script, time_alone};
use crate::books::{
    Archived, Batched, Capacity, Hftbacktest, OURS, OurBook, OurReplica, PLAIN, PLAIN_REPLICATED,
    PlainBook, RING_BYTES, SortedBook, Varied, Viewed, replicated_plain_book,
};
use crate::method::{Contender, Stage, Standing, interleave};

pub const DEFAULTS: &str = "deltabus, with the README's defaults";
pub const NO_PREFETCH: &str = "  but without prefetch";
const BATCHED: &str = "  but through Writer::apply";
pub const HOST_CLOCK: &str = "  but with the host's clock";
pub const IN_BLOCK: &str = "  but inside block";
pub const VIEW: &str = "  but with a view that nobody reads";
pub const READ_VIEW: &str = "  but with a view, read after every poll";
const ARCHIVE: &str = "  but with the archive";
pub const CLOCK: &str = "clock_gettime alone";

const SORTED: &str = "sorted vectors";
const SORTED_PREFETCHING: &str = "sorted vectors, prefetching";
const HFT_HASH_MAP: &str = "hftbacktest HashMap";
const HFT_B_TREE: &str = "hftbacktest BTree";
const HFT_VECTOR: &str = "hftbacktest ROIVector";
/// The books that have neither a journal nor a replica.
pub const BARE: [&str; 6] =
    [PLAIN, SORTED, SORTED_PREFETCHING, HFT_HASH_MAP, HFT_B_TREE, HFT_VECTOR];

// The parameters say whether a writer prefetches, reads the host's clock, and opens a block.
type Defaults<'a> = Archived<'a, false, true, true>;
type WithArchive<'a> = Archived<'a, true, false, false>;
type WithoutPrefetch = Varied<false, false, false>;
type WithHostClock = Varied<true, true, false>;
type InBlock = Varied<true, false, true>;

/// Interleaves all contenders. Their outcomes are nanoseconds for each step.
pub fn climb(stage: &Stage, script: &Script<'_>, rounds: usize) -> Result<Vec<Standing<f64>>> {
    let steps = script.steps;
    let capacity = Capacity::of(steps);
    let in_memory = || stage.memory_bus(RING_BYTES);
    let defaults = stage.disk_bus()?;
    let conditions = in_memory()?;
    let no_prefetch = in_memory()?;
    let batched = in_memory()?;
    let host_clock = in_memory()?;
    let in_block = in_memory()?;
    let view = in_memory()?;
    let read_view = in_memory()?;
    let archive = stage.disk_bus()?;

    let open = |bus| OurBook::open(bus, capacity);
    let attach = OurReplica::attach;
    let race = Race { stage, script, capacity, plays: 1 };
    let long_race = Race { plays: script.plays_with_archive, ..race };
    let (plain_book, plain_replica) = replicated_plain_book(capacity);
    let contenders = vec![
        long_race.replicated(
            DEFAULTS,
            Defaults::open(&defaults, capacity)?,
            Viewed::<false>::attach(&defaults)?,
        ),
        race.replicated(OURS, open(&conditions)?, attach(&conditions)?),
        race.replicated::<WithoutPrefetch, _>(
            NO_PREFETCH,
            Varied(open(&no_prefetch)?),
            attach(&no_prefetch)?,
        ),
        race.replicated(BATCHED, Batched(open(&batched)?), attach(&batched)?),
        race.replicated::<WithHostClock, _>(
            HOST_CLOCK,
            Varied(open(&host_clock)?),
            attach(&host_clock)?,
        ),
        race.replicated::<InBlock, _>(IN_BLOCK, Varied(open(&in_block)?), attach(&in_block)?),
        race.replicated(VIEW, open(&view)?, Viewed::<false>::attach(&view)?),
        race.replicated(READ_VIEW, open(&read_view)?, Viewed::<true>::attach(&read_view)?),
        long_race.replicated(ARCHIVE, WithArchive::open(&archive, capacity)?, attach(&archive)?),
        race.replicated(PLAIN_REPLICATED, plain_book, plain_replica),
        race.bare(PLAIN, PlainBook::new(capacity)),
        race.bare(SORTED, SortedBook::<false>::new(capacity)),
        race.bare(SORTED_PREFETCHING, SortedBook::<true>::new(capacity)),
        race.bare(HFT_HASH_MAP, Hftbacktest::hash_map(capacity, steps)),
        race.bare(HFT_B_TREE, Hftbacktest::b_tree(capacity, steps)),
        race.bare(HFT_VECTOR, Hftbacktest::vector(capacity, steps)),
        clock(stage),
    ];
    interleave(stage, rounds, contenders)
}

/// A contender whose every step is one reading of the system's clock.
fn clock(stage: &Stage) -> Contender<'_, f64> {
    const READINGS: usize = 100_000;
    let read = || {
        (0..READINGS).for_each(|_| _ = black_box(clock_gettime(ClockId::Realtime)));
        Ok(())
    };
    Contender::new(CLOCK, move || Ok(time_alone(stage, &mut (), READINGS, |_| read(), |_| read())))
}
