//! Feeds files to a bus. One thread reads and routes; a pinned writer for each partition
//! applies.

mod applier;
mod batch;
mod bookmark;
mod control;
mod lane;
mod pace;
mod router;
mod shard;
mod standby;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use deltabus::{Bus, PinnedOptions, Timestamp, Wait, cores};

pub(crate) use self::bookmark::fold;
use self::control::Control;
pub use self::control::{Progress, Waiting};
use self::lane::Lane;
use self::pace::Pace;
use self::router::Router;
use self::shard::{Idle, Shard};
use crate::{Error, Format, MarketFile, Result, Summary};

const PARTITION_PREFIX: &str = "feed-";
const BLOCKS_PER_REPORT: u64 = 1 << 10;
/// How often the caller is told of progress, and so how soon every thread sees that it is to stop.
const TICK: Duration = Duration::from_millis(10);

/// How files are fed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// Feeds only this instrument.
    pub symbol: Option<String>,
    /// Stops at the first end of a block after this many messages that the bus did not have.
    pub limit: Option<u64>,
    /// The most messages a second.
    pub rate: Option<f64>,
    /// How many times faster than the messages' own times to go.
    pub speed: Option<f64>,
    /// How many partitions share the instruments. The default is as many as the bus has, or one for
    /// each of `cores`, or one.
    pub partitions: Option<usize>,
    /// The cores of the writers, in turn. With none they are not pinned.
    pub cores: Vec<usize>,
    /// Waits as a hot standby while another feed has the bus, and then goes on where that stopped.
    pub standby: bool,
    /// Stops before the first block with an unknown order, a duplicate, an over-fill or a gap. Other
    /// partitions may have got further by then.
    pub strict: bool,
}

/// Files on their way into the partitions `feed-0`, `feed-1` and so on, merged by time.
///
/// The journal tells each block's place in its file. A file that was fed before, wholly or in part, goes on
/// from there, whatever it is now called and however it is compressed.
///
/// ```
/// use std::ops::ControlFlow;
/// use deltabus_feeds::{FileOptions, MarketFile, Replay, ReplayOptions};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let (name, rows) = ("MSFT_2012-06-21_message.csv", "34200,1,7,100,310100,1\n34201,3,7,100,310100,1\n");
/// let mut options = ReplayOptions::default();
/// options.limit = Some(1);
/// for earlier in 0..2 {
///     let file = MarketFile::from_reader(name, rows.as_bytes(), &FileOptions::default())?;
///     let mut replay = Replay::new(vec![file], options.clone())?;
///     replay.run(&bus, |_| ControlFlow::Continue(()))?;
///     assert_eq!((replay.summary().already_applied, replay.summary().messages), (earlier, 1));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Replay {
    lanes: Vec<Lane>,
    options: ReplayOptions,
    summary: Summary,
}

impl Replay {
    /// Checks the options and the first block of each file. It touches no bus.
    pub fn new(files: Vec<MarketFile>, options: ReplayOptions) -> Result<Self> {
        if [options.rate, options.speed]
            .into_iter()
            .flatten()
            .any(|pace| pace.is_nan() || pace <= 0.0)
        {
            return Err(Error::Invalid("a rate or a speed must be above zero".into()));
        }
        if options.partitions == Some(0) {
            return Err(Error::Invalid("there must be at least one partition".into()));
        }
        let wanted = options.cores.clone();
        let tried = thread::spawn(move || wanted.into_iter().try_for_each(cores::pin));
        tried.join().expect("pinning does not panic").map_err(deltabus::Error::from)?;

        let lanes = files.into_iter().map(Lane::new).collect::<Result<Vec<_>>>()?;
        let mut seen = HashSet::new();
        for Lane { file, .. } in &lanes {
            let name = file.listings().first().filter(|_| file.format() == Format::Lobster);
            if !seen.insert((file.fingerprint, file.day, name)) {
                return Err(Error::Invalid(format!(
                    "{} is given twice, or starts like another of the files",
                    file.name()
                )));
            }
        }
        Ok(Self { lanes, options, summary: Summary::default() })
    }

    /// How many partitions a new bus would get.
    // For the command line, which checks that their rings fit before it makes a bus.
    #[doc(hidden)]
    pub fn partitions(&self) -> usize {
        self.options.partitions.unwrap_or(self.options.cores.len().max(1))
    }

    /// Feeds the files. It calls `watch` many times a second, and stops early if that breaks. It
    /// waits out a full or failing disk. Unless the disk is why it ends, all that it applied is
    /// durable then.
    pub fn run(
        &mut self,
        bus: &Bus,
        mut watch: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<()> {
        let (control, (running, finished)) = (&Arc::<Control>::default(), mpsc::channel::<()>());
        thread::scope(|scope| {
            let reading = scope.spawn(move || {
                let _running = running;
                self.open_and_feed(bus, control)
            });
            while finished.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                if watch(&control.progress()).is_break() {
                    control.stop();
                }
            }
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn open_and_feed(&mut self, bus: &Bus, control: &Arc<Control>) -> Result<()> {
        let writers = if self.options.standby {
            let Some(writers) = self.stand_by(bus, control)? else { return Ok(()) };
            writers
        } else {
            let open = |name: &String| Ok(bus.writer(name)?);
            self.partition_names(bus)?.iter().map(open).collect::<Result<_>>()?
        };
        let idle = writers.into_iter().map(Idle::new).collect::<Result<Vec<_>>>()?;
        let mut router = self.router(idle.len());
        idle.iter()
            .enumerate()
            .try_for_each(|(index, shard)| shard.describe(index, &mut router))?;
        let start = |(index, shard): (usize, Idle)| {
            shard.start(self.pinning(index), self.options.strict, control)
        };
        let shards = idle.into_iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;

        // No block waits in a batch while this thread waits for a pipe. The lock is never contended.
        let shards = Arc::new(Mutex::new(shards));
        for lane in &self.lanes {
            let shards = Arc::clone(&shards);
            lane.file.before_waiting(move || _ = Shard::flush_all(&mut lock(&shards)));
        }
        let fed = self.feed(&mut router, &shards, control);
        let mut shards = std::mem::take(&mut *lock(&shards));
        let fed = fed.and(Shard::flush_all(&mut shards));
        let closed: Vec<_> = shards.into_iter().map(|shard| self.close(shard)).collect();
        for (reason, count) in self.lanes.iter().flat_map(|lane| lane.file.ignored()) {
            *self.summary.skipped.entry(reason).or_default() += count;
        }
        closed.into_iter().chain([fed]).collect()
    }

    fn close(&mut self, shard: Shard) -> Result<()> {
        let (outcome, report) = shard.finish();
        self.summary.add(&report.summary);
        let lane = report.refused.map(|file| &self.lanes[file]);
        match lane.zip(report.summary.first_flaw) {
            Some((Lane { file, .. }, (flaw, origin))) => Err(Error::Imperfect {
                file: file.name().into(),
                place: file.place(origin),
                cause: flaw.to_string(),
            }),
            None => Ok(outcome?),
        }
    }

    /// A router that knows nothing yet, and that every lane asks anew.
    fn router(&mut self, shards: usize) -> Router {
        self.lanes.iter_mut().for_each(|lane| lane.routes.clear());
        Router::new(shards, self.options.symbol.clone())
    }

    /// What has been applied and skipped, also if [`run`](Self::run) failed.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn partition_names(&self, bus: &Bus) -> Result<Vec<String>> {
        let index = |name: &String| name.strip_prefix(PARTITION_PREFIX)?.parse::<u16>().ok();
        let existing = bus
            .partitions()?
            .iter()
            .filter_map(index)
            .max()
            .map_or(0, |last| usize::from(last) + 1);
        if self.options.partitions.is_some_and(|wanted| wanted < existing) {
            return Err(Error::Invalid(format!(
                "the bus already has {existing} feed partitions; ask for no fewer"
            )));
        }
        let count = self.partitions().max(existing);
        if count > existing.max(1) {
            bus.config().check_room(count - existing).map_err(deltabus::Error::from)?;
        }
        Ok((0..count).map(|index| format!("{PARTITION_PREFIX}{index}")).collect())
    }

    fn pinning(&self, shard: usize) -> PinnedOptions {
        let options = PinnedOptions::default();
        match self.options.cores.iter().cycle().nth(shard) {
            Some(&core) => options.core(core),
            None => options.wait(Wait::Sleep),
        }
    }

    fn feed(
        &mut self,
        router: &mut Router,
        all_shards: &Mutex<Vec<Shard>>,
        control: &Control,
    ) -> Result<()> {
        let mut pace = Pace::new(self.options.rate, self.options.speed);
        let limit = self.options.limit.unwrap_or(u64::MAX);
        let mut shards = lock(all_shards);
        let (mut messages, mut blocks) = (0, 0);
        let mut is_report_due = true;
        while let Some((index, turn_ends)) = self.next_turn() {
            if std::mem::take(&mut is_report_due) {
                self.report(messages, control);
                // A block that is due must not wait while many of other symbols are passed over.
                if pace.is_some() {
                    Shard::flush_all(&mut shards)?;
                }
            }
            let lane = &mut self.lanes[index];
            while !is_report_due {
                blocks += 1;
                is_report_due = blocks % BLOCKS_PER_REPORT == 0;
                if control.is_stopped() || messages >= limit {
                    return Ok(());
                }
                if let Some(pace) = &mut pace
                    && let Some(time) = router.tally(lane)?.time
                    && let wait = pace.wait(messages, time)
                    && !wait.is_zero()
                {
                    Shard::flush_all(&mut shards)?;
                    thread::sleep(wait.min(TICK));
                    is_report_due = true;
                    break;
                }
                let tally = router.send(lane, index, &mut shards)?;
                self.summary.already_applied += tally.already_applied;
                messages += tally.new;
                if messages >= limit {
                    return Ok(());
                }
                // The file flushes the shards before it waits.
                let held = Some(shards).filter(|_| !lane.file.may_wait());
                lane.advance()?;
                shards = held.unwrap_or_else(|| lock(all_shards));
                if lane.block.is_empty() {
                    // That closes its runs. It may grow, by blocks with times that other files have passed.
                    Shard::flush_all(&mut shards)?;
                    break;
                } else if lane.clock >= turn_ends {
                    break;
                }
            }
        }
        // A standby may have read past every block of the symbol before this router was made.
        self.lanes.iter_mut().try_for_each(|lane| router.tally(lane).map(drop))?;
        match &self.options.symbol {
            Some(symbol) if !router.found_symbol => {
                Err(Error::Invalid(format!("no file has the symbol {symbol}")))
            }
            _ => Ok(()),
        }
    }

    /// The lane whose block is next, and a time on its clock from which that may be another lane.
    fn next_turn(&self) -> Option<(usize, Timestamp)> {
        let unread = self.lanes.iter().enumerate().filter(|(_, lane)| !lane.block.is_empty());
        let (index, _) = unread.clone().min_by_key(|(_, lane)| lane.clock)?;
        let others = unread.filter(|&(other, _)| other != index).map(|(_, lane)| lane.clock);
        Some((index, others.min().unwrap_or(Timestamp::from_nanos(i64::MAX))))
    }

    fn report(&self, messages: u64, control: &Control) {
        let sizes = || self.lanes.iter().map(|lane| lane.file.bytes());
        control.report(|progress| {
            (progress.messages, progress.bytes) = (messages, sizes().map(|size| size.0).sum());
            progress.total_bytes = sizes().map(|size| size.1).sum();
        });
    }
}

fn lock(shards: &Mutex<Vec<Shard>>) -> MutexGuard<'_, Vec<Shard>> {
    shards.lock().unwrap_or_else(PoisonError::into_inner)
}
