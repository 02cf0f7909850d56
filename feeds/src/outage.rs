//! Finds that a live session's books fall behind because its feed can publish no more, which no block can tell.

use deltabus::{Condition, Order, Quotes, Replica, Result, Table};

use crate::live_tables::SessionRow;
use crate::{Instrument, Message};

/// Watches one partition that has had a live feed.
#[derive(Debug)]
pub(crate) struct Outage {
    sessions: Table<SessionRow>,
    /// The quote of no instrument is stale only while the writer is out of action, and loading it takes no system call.
    probe: Quotes,
    /// The session that has lost its feed, as of the last update.
    abandoned: Option<SessionRow>,
}

impl Outage {
    pub(crate) fn new(
        replica: &mut Replica,
        sessions: Table<SessionRow>,
        orders: Table<Order>,
    ) -> Self {
        Self { sessions, probe: replica.quotes(orders, Message::NO_INSTRUMENT), abandoned: None }
    }

    /// A replica that has blocks to apply is still in the time before the outage.
    fn look(&self, replica: &mut Replica) -> Result<Option<SessionRow>> {
        if self.probe.load().condition != Condition::Stale || replica.next_time()?.is_some() {
            return Ok(None);
        }
        Ok(replica.rows(self.sessions).iter().find(|session| !session.ended.get()))
    }

    /// Whether an update would change anything, or fail.
    pub(crate) fn has_news(&self, replica: &mut Replica) -> bool {
        !self.look(replica).is_ok_and(|abandoned| abandoned == self.abandoned)
    }

    /// Looks again, and gives the session whose outage has begun or ended, if any has.
    pub(crate) fn update(&mut self, replica: &mut Replica) -> Result<Option<SessionRow>> {
        let now = self.look(replica)?;
        let before = std::mem::replace(&mut self.abandoned, now);
        Ok(now.or(before).filter(|_| now != before))
    }

    /// Whether the instrument's book has lost its feed.
    pub(crate) fn affects(&self, row: &Instrument) -> bool {
        self.abandoned.is_some_and(|session| {
            session.covers(row) && !row.is_of_another_day_than(session.day.get())
        })
    }
}
