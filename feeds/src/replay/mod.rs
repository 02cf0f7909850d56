//! Feeds files to a bus. One thread reads and routes; a pinned writer for each partition
//! applies.

// Each module may use only those above it.
pub(crate) mod control;
mod options;
pub(crate) mod pace;
mod intent;
mod bookmark;
mod captured;
mod directory;
mod history;
mod batch;
mod applier;
mod shard;
mod clock;
mod tape;
mod cursor;
mod placement;
mod trade_guard;
mod router;
mod standby;
mod short_file;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use deltabus::{Bus, Timestamp, cores};

use self::clock::Step;
use self::control::{Control, TICK};
pub use self::control::{Progress, Waiting};
use self::cursor::Cursor;
pub use self::options::ReplayOptions;
use self::options::Slot;
use self::pace::Pace;
use self::router::Router;
use self::shard::{Setup, Shard};
use self::trade_guard::TradeGuard;
use crate::summary::Flaw;
use crate::{Error, Format, MarketFile, Result, Summary};

const BLOCKS_PER_REPORT: u64 = 1 << 10;

/// Files on their way into the partitions `feed-0`, `feed-1` and so on, merged by time. A file that lies before the end
/// of `feed-0` keeps its times in `feed-0-1`.
///
/// The bus records how much of each file it has. A file that was fed before, wholly or in part, goes on
/// from there, whatever it is now called and however it is compressed.
///
/// ```
/// use std::ops::ControlFlow;
/// use deltabus_feeds::{FileOptions, MarketFile, Replay, ReplayOptions};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let name = "MSFT_2012-06-21_message.csv";
/// let rows = "34200,1,7,100,310100,1\n34201,3,7,100,310100,1\n";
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
    cursors: Vec<Cursor>,
    options: ReplayOptions,
    summary: Summary,
}

impl Replay {
    /// Checks the options and the first block of each file. It touches no bus.
    ///
    /// # Errors
    /// If a rate, a speed or the count of partitions is not above zero, a core cannot be used, a file's first
    /// block cannot be read, or a file is [given twice](Error::DuplicateFile).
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
        tried.join().expect("pinning does not panic")?;

        let cursors = MarketFile::join_captures(files)
            .into_iter()
            .map(Cursor::new)
            .collect::<Result<Vec<_>>>()?;
        let mut seen = HashSet::new();
        for Cursor { file, .. } in &cursors {
            let name = file.listings().first().filter(|_| file.format() == Format::Lobster);
            if !seen.insert((file.fingerprint, file.day, name)) {
                return Err(Error::DuplicateFile { file: file.name().into() });
            }
        }
        Ok(Self { cursors, options, summary: Summary::default() })
    }

    /// How many partitions a new bus would get, for a caller that checks beforehand that their rings fit.
    pub fn partitions(&self) -> usize {
        self.options.new_partitions()
    }

    /// Feeds the files. It calls `watch` many times a second, and stops early if that breaks. It
    /// waits out a full or failing disk. Unless the disk is why it ends, all that it applied is
    /// durable then.
    ///
    /// # Errors
    /// If another writer has a partition and this is no standby, the bus cannot be written, a file is
    /// [malformed](Error::Malformed) or [differs](Error::FileDiffers) from the one that was fed, a strict replay
    /// meets [imperfect data](Error::Imperfect), a book's [times go back](Error::TimeGoesBack) or
    /// [two files give it or its trades](Error::Overlap) at once, or the options do not suit the bus or the files. The blocks
    /// that were applied before stay. Nothing is applied of a file that differs, unless it can be read only
    /// once or a standby has been reading it.
    pub fn run(
        &mut self,
        bus: &Bus,
        watch: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<()> {
        Control::supervise(watch, |control| self.open_and_feed(bus, control))
    }

    fn open_and_feed(&mut self, bus: &Bus, control: &Arc<Control>) -> Result<()> {
        let take = |slot: Slot| Ok::<_, Error>((slot, bus.writer(&slot.name())?));
        let writers = if self.options.standby {
            let Self { cursors, options, summary } = self;
            let standby = standby::Takeover { bus, control, options, cursors, summary };
            let Some(writers) = standby.wait()? else { return Ok(()) };
            writers
        } else {
            let slots =
                (0..self.options.partitions_on(bus)?).map(|family| Slot { family, lane: 0 });
            slots.map(take).collect::<Result<_>>()?
        };
        let regular = writers.iter().filter(|(slot, _)| slot.lane == 0).count();
        // A standby has taken the other lanes too.
        let lanes = if self.options.standby { Vec::new() } else { Slot::all(bus, 0)? };
        let mut router = Router::new(bus, &mut self.cursors, regular, self.options.symbol.clone());
        let setup =
            Setup { bus: bus.clone(), options: self.options.clone(), control: Arc::clone(control) };
        let setup = Arc::new(setup);
        let mut shards = Vec::new();
        for taken in writers.into_iter().map(Ok).chain(lanes.into_iter().map(take)) {
            let (slot, writer) = taken?;
            shards.push(Shard::open(slot, writer, &setup, &mut router.directory)?);
        }
        router.trades = TradeGuard::new(bus, &shards, self.cursors.len());

        // No block waits in a batch while this thread waits for a pipe. The lock is never contended.
        let shards = Arc::new(Mutex::new(shards));
        for cursor in &self.cursors {
            let shards = Arc::clone(&shards);
            cursor.file.before_waiting(move || _ = Shard::flush_all(&mut lock(&shards)));
        }
        let fed = self.feed(bus, &mut router, &shards, control);
        let mut shards = std::mem::take(&mut *lock(&shards));
        router.record_captures(&self.cursors, &mut shards);
        for (home, is_superseded) in router.directory.supersessions() {
            shards[home.shard].batch.supersessions.push((home.row.instrument, is_superseded));
        }
        let fed = fed.and(Shard::flush_all(&mut shards));
        // The first partition is given up last, since whoever has it may take the others.
        let mut closed: Vec<_> = shards.into_iter().rev().map(|shard| self.close(shard)).collect();
        closed.reverse();
        self.summary.rounded = self.cursors.iter().map(|cursor| cursor.file.rounded()).sum();
        for (reason, count) in self.cursors.iter().flat_map(|cursor| cursor.file.ignored()) {
            *self.summary.skipped.entry(reason).or_default() += count;
        }
        closed.into_iter().chain([fed]).collect::<Result<()>>()?;
        for cursor in self.cursors.iter().filter(|cursor| cursor.has_ended_early()) {
            short_file::check(bus, cursor, control)?;
            tracing::info!(file = cursor.file.name(), "the bus was fed a longer copy of the file");
        }
        Ok(())
    }

    fn close(&mut self, shard: Shard) -> Result<()> {
        let (outcome, report) = shard.finish();
        self.summary.add(&report.summary);
        let cursor = report.refused.map(|file| &self.cursors[file]);
        match cursor.zip(report.summary.first_flaw) {
            Some((Cursor { file, .. }, (flaw, origin))) => {
                let (file, location) = file.locate(origin);
                Err(Error::Imperfect { file, location, cause: flaw.to_string() })
            }
            None => Ok(outcome?),
        }
    }

    /// What has been applied and skipped, also if [`run`](Self::run) failed.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn feed(
        &mut self,
        bus: &Bus,
        router: &mut Router,
        all_shards: &Mutex<Vec<Shard>>,
        control: &Control,
    ) -> Result<()> {
        let mut pace = Pace::new(self.options.rate, self.options.speed);
        let limit = self.options.limit.unwrap_or(u64::MAX);
        let mut shards = lock(all_shards);
        let mut messages = 0;
        let mut blocks = 0;
        let mut is_report_due = true;
        // A standby that has read along with another feed must take over without reading the file again.
        for cursor in &mut self.cursors {
            cursor.is_check_ahead_due = cursor.before.messages == 0;
        }
        'turns: while let Some((index, turn_ends)) = self.next_turn() {
            router.end_ousted_routes(&mut self.cursors);
            if std::mem::take(&mut is_report_due) {
                router.record_captures(&self.cursors, &mut shards);
                cursor::report(&self.cursors, messages, control);
                // A block that is due must not wait while many of other symbols are passed over.
                if pace.is_some() {
                    Shard::flush_all(&mut shards)?;
                }
            }
            let cursor = &mut self.cursors[index];
            let looks_first = pace.is_some() || cursor.is_check_ahead_due;
            while !is_report_due {
                blocks += 1;
                is_report_due = blocks % BLOCKS_PER_REPORT == 0;
                if control.is_stopped() || messages >= limit {
                    return Ok(());
                }
                let tally = 'tally: {
                    let is_lone = cursor.clock.step == Step::Lone;
                    if looks_first || is_lone {
                        let tally = router.tally(cursor)?;
                        if !tally.is_lacking {
                            break 'tally tally;
                        }
                        if cursor.is_check_ahead_due {
                            check_ahead(bus, cursor, &mut shards, control)?;
                            continue 'turns;
                        }
                        if let Some(pace) = &mut pace
                            && let wait = pace.wait(messages, cursor.clock.time)
                            && !wait.is_zero()
                        {
                            Shard::flush_all(&mut shards)?;
                            thread::sleep(wait.min(5 * TICK));
                            is_report_due = true;
                            continue 'turns;
                        }
                        if is_lone {
                            note_lone_time(cursor, self.options.strict, &mut self.summary)?;
                        }
                    }
                    router.send(cursor, index, &mut shards)?
                };
                self.summary.already_applied += tally.already_applied;
                messages += tally.new;
                if messages >= limit {
                    cursor.pass();
                    return Ok(());
                }
                // The file flushes the shards before it waits.
                let held = Some(shards).filter(|_| !cursor.file.may_wait());
                cursor.advance()?;
                shards = held.unwrap_or_else(|| lock(all_shards));
                if cursor.has_ended() || cursor.clock.now >= turn_ends {
                    break;
                }
            }
        }
        // A standby may have read past every block of the symbol before this router was made.
        self.cursors.iter_mut().try_for_each(|cursor| router.tally(cursor).map(drop))?;
        for cursor in &self.cursors {
            let Some((first, last)) = router.gap_after(cursor) else { continue };
            self.summary.miss(first, last);
            if self.options.strict {
                return Err(Error::Imperfect {
                    file: cursor.file.name().into(),
                    location: "at its end".into(),
                    cause: Flaw::Gap { first, last }.to_string(),
                });
            }
        }
        match &self.options.symbol {
            Some(symbol) if !router.found_symbol => {
                Err(Error::NoSuchSymbol { symbol: symbol.clone() })
            }
            _ => Ok(()),
        }
    }

    /// The cursor whose block is next, and a time on its clock from which that may be another cursor.
    fn next_turn(&self) -> Option<(usize, Timestamp)> {
        let unread = self.cursors.iter().enumerate().filter(|(_, cursor)| !cursor.has_ended());
        let (index, _) = unread.clone().min_by_key(|(_, cursor)| cursor.clock.now)?;
        let others =
            unread.filter(|&(other, _)| other != index).map(|(_, cursor)| cursor.clock.now);
        Some((index, others.min().unwrap_or(Timestamp::from_nanos(i64::MAX))))
    }
}

/// Counts a block whose time lies far from its neighbours', or refuses it if `strict`.
#[cold]
fn note_lone_time(cursor: &Cursor, strict: bool, summary: &mut Summary) -> Result<()> {
    let origin = cursor.block.messages.first().map_or(0, |first| first.origin);
    let (file, location) = cursor.file.locate(origin);
    if strict {
        return Err(Error::Imperfect {
            file,
            location,
            cause: "its time lies far from its neighbours'".into(),
        });
    }
    summary.lone_times += 1;
    summary.first_lone_time.get_or_insert_with(|| format!("{file}, {location}"));
    Ok(())
}

/// Checks the stored prefixes that lie ahead of the cursor. If the file were fed up to them and then refused, the
/// bus would have prefixes of two files, and would refuse both.
#[cold]
fn check_ahead(
    bus: &Bus,
    cursor: &mut Cursor,
    shards: &mut [Shard],
    control: &Control,
) -> Result<()> {
    cursor.is_check_ahead_due = false;
    if cursor.expected.is_empty() {
        return Ok(());
    }
    Shard::flush_all(shards)?;
    match cursor.check_copy(cursor.expected.clone(), control)? {
        Some(copy) if copy.has_ended_early() => short_file::check(bus, &copy, control),
        _ => Ok(()),
    }
}

fn lock(shards: &Mutex<Vec<Shard>>) -> MutexGuard<'_, Vec<Shard>> {
    shards.lock().unwrap_or_else(PoisonError::into_inner)
}
