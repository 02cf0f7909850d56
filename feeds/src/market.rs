//! The tables that a feed writes, and what each message does to them.

use deltabus::{
    Decimal, EventStream, OpenBlock, Order, PREFETCH_BATCH, PriceLevel, Result, Side, Table,
    TableOptions, Timestamp, Upcoming, Writer,
};

use crate::message::Role;
use crate::summary::Flaw;
use crate::{Action, Instrument, Message, Summary, Trade, TradeKind, depth};

/// The handles of one partition's market tables.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Market {
    /// The table `instruments`.
    pub instruments: Table<Instrument>,
    /// The table `orders`.
    pub orders: Table<Order>,
    /// The table `levels`, for feeds without order ids.
    pub levels: Table<PriceLevel>,
    /// The event stream `trades`.
    pub trades: EventStream<Trade>,
}

impl Market {
    /// Declares the tables, sharded, with a first capacity of this many orders.
    ///
    /// # Errors
    /// If a table of one of these names has other fields or is not sharded, or the writer refuses a block.
    pub fn declare(writer: &mut Writer, orders: usize) -> Result<Self> {
        let sharded = TableOptions::default().sharded();
        Ok(Self {
            instruments: writer.table_with("instruments", &sharded)?,
            orders: writer.table_with("orders", &sharded.clone().capacity(orders))?,
            levels: writer.table_with("levels", &sharded)?,
            trades: writer.event_stream_with("trades", &sharded)?,
        })
    }

    /// [Prefetches](Writer::prefetch) for the next messages.
    pub(crate) fn prefetch(&self, writer: &mut Writer, messages: &[Message]) {
        let order = |&Message { instrument, action, .. }: &Message| match action {
            Action::Add { id, side, price, size } | Action::Modify { id, side, price, size } => {
                Some(Upcoming::Row(Order::new(instrument, id, side, price, size)))
            }
            Action::Reduce { id, .. }
            | Action::Execute { id, .. }
            | Action::Delete { id }
            | Action::Replace { id, .. } => Some(Upcoming::Key((instrument, id))),
            _ => None,
        };
        let level = |&Message { instrument, action, .. }: &Message| match action {
            Action::Level { side, price, .. } => Some(Upcoming::Key((instrument, side, price))),
            _ => None,
        };
        writer.prefetch(self.orders, messages.iter().filter_map(order));
        writer.prefetch(self.levels, messages.iter().filter_map(level));
    }

    /// Applies messages that have already arrived, and prefetches for them as [`Writer::apply`] does.
    /// Those of one time are a block, whose commit time is the writer's.
    ///
    /// # Errors
    /// If the writer refuses a block. That block changes nothing, and the ones before it stay.
    pub fn apply_all(
        &self,
        writer: &mut Writer,
        messages: &[Message],
        summary: &mut Summary,
    ) -> Result<()> {
        let mut start = 0;
        let mut prefetched = 0;
        for together in messages.chunk_by(|a, b| a.time == b.time) {
            if start + together.len() > prefetched {
                prefetched = messages.len().min(start + PREFETCH_BATCH);
                self.prefetch(writer, &messages[start..prefetched]);
            }
            writer
                .block(|block| together.iter().try_for_each(|m| self.apply(block, m, summary)))?;
            start += together.len();
        }
        Ok(())
    }

    /// Applies one message. Data that is imperfect, such as a cancel of an unknown order, is no
    /// error: it is counted in `summary`, and an unknown order makes the book stale. An instrument that has no row
    /// in `instruments` gets one without a name as soon as it has a state or is stale.
    ///
    /// # Errors
    /// If the block refuses a change, as when a table of fixed capacity is full.
    #[inline(always)]
    pub fn apply(
        &self,
        block: &mut OpenBlock<'_>,
        message: &Message,
        summary: &mut Summary,
    ) -> Result<()> {
        let instrument = message.instrument;
        summary.messages += u64::from(message.is_counted());
        // Nine in ten messages add or delete an order, and only those two are inlined.
        let flaw = match message.action {
            Action::Add { id, side, price, size } => {
                self.add(block, Order::new(instrument, id, side, price, size), summary)?
            }
            Action::Delete { id } => self.delete(block, instrument, id)?,
            _ => self.change(block, message, summary)?,
        };
        flaw.map_or(Ok(()), |flaw| self.report(block, flaw, message, summary))
    }

    #[cold]
    fn report(
        &self,
        block: &mut OpenBlock<'_>,
        flaw: Flaw,
        message: &Message,
        summary: &mut Summary,
    ) -> Result<()> {
        if matches!(flaw, Flaw::UnknownOrder(_)) && message.role == Role::Confirmed {
            return Ok(());
        }
        summary.count(flaw, message);
        let is_incomplete = matches!(flaw, Flaw::UnknownOrder(_) | Flaw::Gap { .. });
        if is_incomplete { self.set_stale(block, message.instrument) } else { Ok(()) }
    }

    #[inline(never)]
    fn change(
        &self,
        block: &mut OpenBlock<'_>,
        &Message { time, instrument, action, .. }: &Message,
        summary: &mut Summary,
    ) -> Result<Option<Flaw>> {
        let unknown = |is_unknown: bool, id| is_unknown.then_some(Flaw::UnknownOrder(id));
        match action {
            Action::Add { id, side, price, size } => {
                return self.add(block, Order::new(instrument, id, side, price, size), summary);
            }
            Action::Modify { id, side, price, size } if size.is_positive() => {
                let is_known = block.rows(self.orders).contains(&(instrument, id));
                block.upsert(self.orders, Order::new(instrument, id, side, price, size))?;
                return Ok(unknown(!is_known, id));
            }
            Action::Modify { id, .. } | Action::Delete { id } => {
                return self.delete(block, instrument, id);
            }
            Action::Reduce { id, size } => {
                return Ok(misfit(block.reduce(self.orders, &(instrument, id), size)?, id, size));
            }
            Action::Execute { id, size, price, aggressor, trade } => {
                let resting = block.reduce(self.orders, &(instrument, id), size)?;
                let aggressor = resting.map_or(aggressor, |order| order.side.opposite());
                if let Some(price) = price.or(resting.map(|order| order.price)) {
                    let trade = Trade::new(instrument, aggressor, price, size, trade);
                    self.trade(block, trade.of(TradeKind::REGULAR, id), summary)?;
                }
                return Ok(misfit(resting, id, size));
            }
            Action::Replace { id, new_id, price, size } => {
                let Some(old) = block.delete(self.orders, &(instrument, id))? else {
                    return Ok(unknown(true, id));
                };
                return self.add(
                    block,
                    Order::new(instrument, new_id, old.side, price, size),
                    summary,
                );
            }
            Action::Level { side, price, size } if size.is_positive() => {
                block.upsert(self.levels, PriceLevel::new(instrument, side, price, size))?;
            }
            Action::Level { side, price, .. } => {
                if block.delete(self.levels, &(instrument, side, price))?.is_none() {
                    summary.skip("removals of levels that were not there");
                }
            }
            Action::Best { side, price, size } => {
                depth::replace_side(block, self.levels, instrument, side, price, size)?;
            }
            Action::Quote { .. } => {}
            Action::Total { id, side, price, size, rank } => {
                let level = Order::new(instrument, id, side, price, size);
                depth::set_total(block, self.orders, level, rank)?;
            }
            Action::Whole { side, levels } => {
                depth::drop_orders_beyond(block, self.orders, instrument, side, levels.into())?;
                self.note(block, instrument, |row| row.rebuild(Some(time)))?;
            }
            Action::Trade { kind, price, size, aggressor, trade } => {
                self.trade(
                    block,
                    Trade::new(instrument, aggressor, price, size, trade).of(kind, 0),
                    summary,
                )?;
            }
            Action::Clear => _ = self.clear(block, instrument, Some(time))?,
            Action::Restart => self.restart(block, instrument, Some(time), summary)?,
            Action::Inherit { rebuilt } => self.restart(block, instrument, rebuilt, summary)?,
            Action::List { round_lot } => {
                self.note(block, instrument, |row| row.round_lot = round_lot)?;
            }
            Action::State(state) => self.note(block, instrument, |row| row.announce(state))?,
            Action::OperationalHalt(is_halted) => {
                self.note(block, instrument, |row| row.halt_operations(is_halted))?;
            }
            Action::Unannounced => {
                self.note(block, instrument, Instrument::halt_unless_announced)?;
            }
            Action::Begin { needs_book } => {
                let book = block.rows(self.levels).book(instrument);
                let is_missing = needs_book && book.best_bid().or(book.best_ask()).is_none();
                self.note(block, instrument, |row| {
                    row.since = Some(time).into();
                    row.set_incomplete(row.is_incomplete() || is_missing);
                })?;
            }
            Action::Superseded(is_superseded) => {
                self.note(block, instrument, |row| row.set_superseded(is_superseded))?;
            }
            Action::Stale => self.set_stale(block, instrument)?,
            Action::Gap { first, last } => return Ok(Some(Flaw::Gap { first, last })),
            Action::Skip(reason) => summary.skip(reason),
        }
        Ok(None)
    }

    /// Lists an instrument before a file's first message about it. On another day, the book starts empty.
    pub(crate) fn open(
        &self,
        block: &mut OpenBlock<'_>,
        new: Instrument,
        summary: &mut Summary,
    ) -> Result<()> {
        let Some(mut row) = block.rows(self.instruments).get(&new.instrument) else {
            return block.insert(self.instruments, new);
        };
        if row.is_of_another_day(&new) {
            self.restart(block, row.instrument, None, summary)?;
            let Instrument { code, round_lot, .. } = row;
            row = new;
            (row.code, row.round_lot) = (code, round_lot);
        }
        row.code = if new.code == 0 { row.code } else { new.code };
        block.update(self.instruments, row)
    }

    #[inline(always)]
    fn add(
        &self,
        block: &mut OpenBlock<'_>,
        order: Order,
        summary: &mut Summary,
    ) -> Result<Option<Flaw>> {
        if !order.size.is_positive() {
            summary.skip("orders of no size");
        } else if !block.try_insert(self.orders, order)? {
            self.supersede(block, order)?;
            return Ok(Some(Flaw::DuplicateOrder(order.id)));
        }
        Ok(None)
    }

    #[inline(always)]
    fn delete(&self, block: &mut OpenBlock<'_>, instrument: u32, id: u64) -> Result<Option<Flaw>> {
        let is_unknown = block.delete(self.orders, &(instrument, id))?.is_none();
        Ok(is_unknown.then_some(Flaw::UnknownOrder(id)))
    }

    /// Replaces the order that has the id of a new one.
    #[cold]
    fn supersede(&self, block: &mut OpenBlock<'_>, order: Order) -> Result<()> {
        block.delete(self.orders, &order.key())?;
        block.insert(self.orders, order)
    }

    #[inline]
    fn trade(&self, block: &mut OpenBlock<'_>, trade: Trade, summary: &mut Summary) -> Result<()> {
        summary.trades += u64::from(trade.kind != TradeKind::BROKEN);
        block.emit(self.trades, trade)
    }

    /// Changes the instrument's row. If it has none, it gets one unless that would say nothing.
    fn note(
        &self,
        block: &mut OpenBlock<'_>,
        instrument: u32,
        change: impl FnOnce(&mut Instrument),
    ) -> Result<()> {
        let rows = block.rows(self.instruments);
        let before = rows.get(&instrument).unwrap_or(Instrument::unnamed(instrument));
        let mut row = before;
        change(&mut row);
        let is_news = row != before && instrument != Message::NO_INSTRUMENT;
        if is_news { block.upsert(self.instruments, row) } else { Ok(()) }
    }

    fn set_stale(&self, block: &mut OpenBlock<'_>, instrument: u32) -> Result<()> {
        self.note(block, instrument, |row| row.set_incomplete(true))
    }

    fn restart(
        &self,
        block: &mut OpenBlock<'_>,
        instrument: u32,
        time: Option<Timestamp>,
        summary: &mut Summary,
    ) -> Result<()> {
        summary.books_replaced += u64::from(self.clear(block, instrument, time)?);
        Ok(())
    }

    /// Empties a book, and tells whether it had anything. It goes by the book, so that the cost is that of this
    /// instrument and not of the table.
    fn clear(
        &self,
        block: &mut OpenBlock<'_>,
        instrument: u32,
        time: Option<Timestamp>,
    ) -> Result<bool> {
        let mut removed = 0;
        for side in [Side::BID, Side::ASK] {
            removed += depth::drop_orders_beyond(block, self.orders, instrument, side, 0)?;
            removed += depth::drop_levels_beyond(block, self.levels, instrument, side, 0)?;
        }
        self.note(block, instrument, |row| row.rebuild(time))?;
        Ok(removed > 0)
    }
}

/// What is wrong with having taken `size` off the order `id`, which was `resting`.
#[inline]
fn misfit(resting: Option<Order>, id: u64, size: Decimal) -> Option<Flaw> {
    match resting {
        Some(order) => {
            (size > order.size).then_some(Flaw::Overfill { id, size, resting: order.size })
        }
        None => Some(Flaw::UnknownOrder(id)),
    }
}
