//! Keeps the flags of a session's books in step with its [`Condition`].
//!
//! Unless the session is whole, every book that it covers is stale. A book may also be stale for a cause of its own,
//! such as an unknown order. While the session is behind, `_feed_stale` lists those, so that any later writer can
//! clear the others.

use deltabus::{OpenBlock, Result, Table};

use crate::live_tables::{Condition, SessionRow, StaleRow};
use crate::{Action, Market, Message, Summary};

#[derive(Clone, Copy)]
pub(super) struct Staleness {
    pub(super) market: Market,
    pub(super) table: Table<StaleRow>,
}

impl Staleness {
    /// Marks the books among `instruments` as the `session` now has it, which was in the condition `before`.
    pub(super) fn change(
        &self,
        block: &mut OpenBlock<'_>,
        instruments: &[u32],
        before: Condition,
        session: &SessionRow,
    ) -> Result<()> {
        let now = session.condition();
        for &instrument in instruments {
            let row = block.rows(self.market.instruments).get(&instrument);
            let Some(mut row) = row.filter(|row| session.covers(row)) else { continue };
            let stays_stale = match before {
                Condition::Whole => row.stale.get(),
                Condition::Behind => block.rows(self.table).contains(&instrument),
                // The session's own books have just been rebuilt.
                Condition::Incomplete => row.is_of_another_day_than(session.day.get()),
            };
            row.set_incomplete(stays_stale || now != Condition::Whole);
            block.update(self.market.instruments, row)?;
            if stays_stale && now == Condition::Behind {
                block.upsert(self.table, StaleRow { instrument })?;
            } else {
                block.delete(self.table, &instrument)?;
            }
        }
        Ok(())
    }

    /// Applies a message while the session is not whole.
    #[inline(never)]
    pub(super) fn apply(
        &self,
        block: &mut OpenBlock<'_>,
        message: &Message,
        summary: &mut Summary,
    ) -> Result<()> {
        let (instrument, unknown_orders) = (message.instrument, summary.unknown_orders);
        self.market.apply(block, message, summary)?;
        let is_spoilt = message.action == Action::Stale || summary.unknown_orders > unknown_orders;
        if matches!(message.action, Action::Restart | Action::Clear) {
            self.mark_again(block, instrument)
        } else if is_spoilt && instrument != Message::NO_INSTRUMENT {
            block.upsert(self.table, StaleRow { instrument })
        } else {
            Ok(())
        }
    }

    /// Marks a book that may have been listed or emptied while the session is not whole.
    pub(super) fn mark_again(&self, block: &mut OpenBlock<'_>, instrument: u32) -> Result<()> {
        let row = block.rows(self.market.instruments).get(&instrument);
        let Some(mut row) = row.filter(|row| !row.is_incomplete()) else { return Ok(()) };
        row.set_incomplete(true);
        block.delete(self.table, &instrument)?;
        block.update(self.market.instruments, row)
    }
}
