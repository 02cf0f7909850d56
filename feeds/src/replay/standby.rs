//! Waits for another feed to stop, with warm tables and with the files read as far as it has got.

use std::time::{Duration, Instant};

use deltabus::{Bus, Error, Standby, Table, Wait, Waiter, Writer, WriterOptions};

use super::bookmark::{self, Applied, Bookmark, Run};
use super::control::{Control, Waiting};
use super::router::Router;
use super::{Replay, TICK};
use crate::{Instrument, Result};

/// The blocks of a file that are skipped between two looks at the writer's lock.
const SKIP_STRIDE: usize = 1 << 12;
/// Learning what the bus has takes longer with more instruments, and gets at most a tenth of the time.
const REST_PER_SURVEY: u32 = 10;

const REST_WHILE_DISK_IS_FULL: Duration = Duration::from_millis(200);

struct Shadow {
    standby: Standby,
    /// None until the other feed has declared them.
    tables: Option<(Table<Instrument>, Table<Bookmark>)>,
}

impl Replay {
    /// Gives the writers of all partitions once it has them, or none if it is stopped first.
    ///
    /// Every feed takes its partitions in order, so no two standbys each get a part of them.
    pub(super) fn stand_by(&mut self, bus: &Bus, control: &Control) -> Result<Option<Vec<Writer>>> {
        loop {
            match self.try_standing_by(bus, control) {
                Err(crate::Error::Bus(Error::Journal(error)))
                    if error.is_disk_full() && !control.is_stopped() =>
                {
                    control.report(|progress| {
                        progress.waiting = Some(Waiting::Disk(error.to_string()));
                    });
                    std::thread::sleep(REST_WHILE_DISK_IS_FULL);
                }
                outcome => return outcome,
            }
        }
    }

    fn try_standing_by(&mut self, bus: &Bus, control: &Control) -> Result<Option<Vec<Writer>>> {
        let (mut shadows, mut claimed) = (Vec::new(), 0);
        let (mut router, mut survey_at) = (self.router(1), Instant::now());
        let mut waiter = Waiter::new(Wait::Sleep);
        loop {
            if control.is_stopped() {
                return Ok(None);
            }
            let is_due = Instant::now() >= survey_at;
            if is_due || claimed == shadows.len() {
                for name in &self.partition_names(bus)?[shadows.len()..] {
                    shadows.push(Shadow { standby: bus.standby(name)?, tables: None });
                }
            }
            if claimed == shadows.len() {
                break;
            }
            let mut work = 0;
            for shadow in &mut shadows {
                work += shadow.standby.poll(|_| {})?;
            }
            if shadows[claimed].standby.try_claim()? {
                claimed += 1;
                continue;
            }
            if is_due {
                let began = Instant::now();
                router = self.survey(&mut shadows)?;
                survey_at = Instant::now() + Duration::max(TICK, REST_PER_SURVEY * began.elapsed());
                control.report(|progress| _ = progress.waiting.get_or_insert(Waiting::Writer));
                self.report(0, control);
            }
            for lane in &mut self.lanes {
                let (skipped, is_level) = router.skip(lane, SKIP_STRIDE)?;
                self.summary.already_applied += skipped;
                work += usize::from(!is_level);
            }
            waiter.after(work);
        }
        let take_over =
            |shadow: Shadow| shadow.standby.take_over(&WriterOptions::default(), |_| {});
        let writers = shadows.into_iter().map(take_over).collect::<Result<_, _>>()?;
        control.report(|progress| progress.waiting = None);
        Ok(Some(writers))
    }

    fn survey(&mut self, shadows: &mut [Shadow]) -> Result<Router> {
        let mut router = self.router(shadows.len());
        router.is_standby = true;
        for (index, Shadow { standby, tables }) in shadows.iter_mut().enumerate() {
            bookmark::check_version(standby.tables())?;
            if tables.is_none() {
                *tables = match (standby.table("instruments"), standby.table(bookmark::TABLE)) {
                    (Err(Error::NoSuchTable { .. }), _) | (_, Err(Error::NoSuchTable { .. })) => {
                        None
                    }
                    (instruments, bookmarks) => Some((instruments?, bookmarks?)),
                };
            }
            if let Some((instruments, bookmarks)) = *tables {
                // Bookmarks of version 1 have no runs.
                let runs = match standby.table::<Run>(bookmark::RUNS_TABLE) {
                    Err(Error::NoSuchTable { .. }) => None,
                    runs => Some(standby.rows(runs?)),
                };
                let applied = Applied::all(standby.rows(bookmarks), |id| runs?.get(&id))?;
                router.learn(index, standby.rows(instruments), applied);
            }
        }
        Ok(router)
    }
}
