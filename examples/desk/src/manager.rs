//! The order manager keeps each account within its limit. It trades on paper: an order is filled when the market trades
//! at its price or better.
//!
//! All that one request, timer or block of the feed causes is one block. So no reader sees a fill without its holding,
//! and a successor knows where to go on.

use deltabus::{
    AppliedBlock, Bus, Decimal, EventStream, Handler, Input, ReaderOptions, Result, Service, Setup,
    Side, Table, Timestamp, Turn, Verdict, WriterOptions,
};
use deltabus_feeds::Trade;

use crate::rows::{Action, Fill, Holding, Report, Request, Status, WorkingOrder};
use crate::{FEED, MANAGER, PATIENCE};

/// The most shares that an account may have working.
const LIMIT: i32 = 5_000;

/// Stands by while another manager has the partition, and then takes requests.
pub fn run(bus: &Bus) -> Result<()> {
    bus.wait_for_table("trades", PATIENCE)?;
    let writer = bus.standby(MANAGER)?.take_over(&WriterOptions::default(), |_| {})?;
    Service::start(writer, Manager::new)?.run_until(|_| false)
}

pub struct Manager {
    trades: EventStream<Trade>,
    working: Table<WorkingOrder>,
    holdings: Table<Holding>,
    fills: EventStream<Fill>,
    reports: EventStream<Report>,
}

impl Handler for Manager {
    type Command = Request;
    type Reply = Report;

    fn command(&mut self, turn: &mut Turn<'_>, request: Request) -> Result<Verdict<Report>> {
        let reject = |status| Ok(Verdict::Reject(Report::new(request.id, request.size, status)));
        match (request.action.get(), self.find(turn, request.id)?) {
            (Some(Action::Submit), None) if is_valid(&request) => {
                let report = self.start_working(turn, request)?;
                // A rejection undoes the whole turn.
                match self.working_size(turn, request.account)? <= LIMIT.into() {
                    true => Ok(Verdict::Accept(report)),
                    false => reject(Status::OverLimit),
                }
            }
            (Some(Action::Cancel), Some(working)) if working.account == request.account => {
                self.stop_working(turn, working, Status::Cancelled).map(Verdict::Accept)
            }
            (Some(Action::Cancel), _) => reject(Status::NotWorking),
            _ => reject(Status::Invalid),
        }
    }

    /// An order's timer has its id.
    fn timer(&mut self, turn: &mut Turn<'_>, id: u64) -> Result<()> {
        let working = self.find(turn, id)?.expect("a timer goes with its order");
        self.stop_working(turn, working, Status::Expired).map(drop)
    }

    fn input(&mut self, turn: &mut Turn<'_>, _: Input, block: AppliedBlock<'_>) -> Result<()> {
        block.events(self.trades).try_for_each(|trade| self.fill(turn, trade))
    }
}

fn is_valid(request: &Request) -> bool {
    request.size.is_positive() && [Side::BID, Side::ASK].contains(&request.side)
}

impl Manager {
    /// Creates the tables, or finds them as the last manager left them.
    pub fn new(setup: &mut Setup<'_>) -> Result<Self> {
        let feed = setup.input(FEED, &ReaderOptions::default().tables(["trades"]))?;
        Ok(Self {
            trades: setup.input_event_stream(feed, "trades")?,
            working: setup.table("working")?,
            holdings: setup.table("holdings")?,
            reports: setup.event_stream("reports")?,
            fills: setup.event_stream("fills")?,
        })
    }

    fn find(&self, turn: &Turn<'_>, id: u64) -> Result<Option<WorkingOrder>> {
        Ok(turn.rows(self.working).index(WorkingOrder::BY_TICKET)?.get(&id))
    }

    fn working_size(&self, turn: &Turn<'_>, account: u32) -> Result<Decimal> {
        let own = turn.rows(self.working).index(WorkingOrder::BY_ACCOUNT)?.equal_to(&account);
        Ok(own.map(|working| working.order.size).sum())
    }

    fn start_working(&self, turn: &mut Turn<'_>, request: Request) -> Result<Report> {
        turn.insert(self.working, request.into())?;
        let due = turn.time().as_nanos() + i64::from(request.lifetime_ms) * 1_000_000;
        turn.set_timer(request.id, Timestamp::from_nanos(due))?;
        let report = Report::new(request.id, request.size, Status::Working);
        turn.emit(self.reports, report).map(|()| report)
    }

    fn stop_working(
        &self,
        turn: &mut Turn<'_>,
        working: WorkingOrder,
        status: Status,
    ) -> Result<Report> {
        turn.delete(self.working, &working.order.key())?;
        turn.cancel_timer(working.order.id)?;
        let report = Report::new(working.order.id, working.order.size, status);
        turn.emit(self.reports, report).map(|()| report)
    }

    /// Shares a trade in the market among the orders that would have had it, in the order of their book.
    fn fill(&self, turn: &mut Turn<'_>, trade: Trade) -> Result<()> {
        let Trade { instrument, price, size: mut left, .. } = trade;
        let side = trade.aggressor.opposite();
        let is_reached = |limit| if side == Side::BID { limit >= price } else { limit <= price };
        while left.is_positive()
            && let Some(mut working) = turn.rows(self.working).book(instrument).front(side)
            && is_reached(working.order.price)
        {
            let size = left.min(working.order.size);
            left -= size;
            working.order.size -= size;
            if working.order.size.is_positive() {
                turn.update(self.working, working)?;
            } else {
                self.stop_working(turn, working, Status::Filled)?;
            }
            let (id, account) = (working.order.id, working.account);
            let quantity = if side == Side::BID { size } else { -size };
            turn.emit(self.fills, Fill { id, account, instrument, price, quantity })?;

            let held = turn.rows(self.holdings).get(&(account, instrument)).unwrap_or_default();
            let (quantity, cash) = (held.quantity + quantity, held.cash - quantity * price);
            turn.upsert(self.holdings, Holding { account, instrument, quantity, cash })?;
        }
        Ok(())
    }
}
