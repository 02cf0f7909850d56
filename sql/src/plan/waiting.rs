//! What a plan knows of event time, and how long its operators wait for it.

use deltabus::{Field, Type};

use super::{Column, Plan, Planner, Reach};
use crate::definition::Edition;
use crate::operator::{Adjustment, Clock, Closed, EventTime, Stamp, Window};
use crate::scan::COMMIT_TIMESTAMP;
use crate::syntax::is_named;

/// The least idle time, unless a statement sets one. A person who types rows by hand takes seconds between them.
const DEFAULT_IDLE_NS: i64 = 30_000_000_000;

impl Plan {
    /// Makes the columns from `first` on the events' stamps: their commit time, any others that have a name, and
    /// their place in order.
    pub(super) fn stamped_from(mut self, first: usize) -> Self {
        let (own, stamps) = self.columns.split_at_mut(first);
        for stamp in stamps.iter_mut().filter(|stamp| stamp.reach == Reach::Any) {
            // A stream's own column, as when it has copied another's stamp, takes the name.
            let name = stamp.field.name().into();
            let is_taken = own.iter().any(|column| is_named(&name, column.field.name()));
            stamp.reach = if is_taken { Reach::None } else { Reach::Named };
        }
        stamps[0].is_commit_time = true;
        self.time = Some(EventTime::Column(self.time.and_then(EventTime::column).unwrap_or(first)));
        self.identity = Some(vec![self.columns.len() - 1]);
        self.is_unique = false;
        self
    }

    /// Whether its rows come in the turn whose time is `time`.
    pub(super) fn is_by_commit(&self, time: EventTime) -> bool {
        time.column().is_none_or(|column| self.is_stream && self.columns[column].is_commit_time)
    }

    /// Its event time, unless that is only the time at which its rows come.
    pub(crate) fn own_time(&self) -> Option<EventTime> {
        let is_own = |column: &Column| !column.is_commit_time || column.reach == Reach::Any;
        self.time.filter(|time| time.column().is_some_and(|column| is_own(&self.columns[column])))
    }

    /// The first of these columns that is a window.
    pub(super) fn window_among(
        &self,
        columns: impl IntoIterator<Item = usize>,
    ) -> Option<(usize, Window)> {
        columns.into_iter().find_map(|index| Some((index, self.columns[index].window?)))
    }

    /// Takes note that an operator holds its events back, for up to so long.
    pub(super) fn delayed(mut self, delay_ns: i64) -> Self {
        self.columns.iter_mut().for_each(|column| column.is_commit_time = false);
        self.delay_ns = self.delay_ns.saturating_add(delay_ns);
        self.lookups.clear();
        self
    }
}

impl Planner<'_> {
    fn allowed_lateness(&self, plan: &Plan) -> i64 {
        let own = self.patience.lateness_ns.or(plan.lateness_ns);
        own.or(self.default_patience.lateness_ns).unwrap_or(0)
    }

    /// The allowed lateness of rows that come from both: the longer, unless neither has its own.
    pub(super) fn lateness_of_both(&self, sides: [&Plan; 2]) -> Option<i64> {
        let [left, right] = sides.map(|side| side.lateness_ns);
        let or_default = |own: Option<i64>| own.or(self.default_patience.lateness_ns).unwrap_or(0);
        left.or(right).map(|_| or_default(left).max(or_default(right)))
    }

    pub(super) fn idle_ns(&self, sides: [&Plan; 2]) -> i64 {
        let lateness = sides.map(|side| self.allowed_lateness(side));
        let set = self.patience.idle_ns.or(self.default_patience.idle_ns);
        set.unwrap_or(DEFAULT_IDLE_NS.max(lateness[0]).max(lateness[1]))
    }

    /// The clock of an operator that looks `reach_ns` past an event's time.
    pub(super) fn clock(
        &mut self,
        sides: [&Plan; 2],
        times: [EventTime; 2],
        reach_ns: i64,
    ) -> Clock {
        let allowed = sides.map(|side| self.allowed_lateness(side));
        let idle_ns = self.idle_ns(sides);
        self.longest_lateness_ns = self.longest_lateness_ns.max(allowed[0]).max(allowed[1]);
        self.longest_idle_ns = self.longest_idle_ns.max(idle_ns);
        Clock::new(
            [0, 1].map(|side| allowed[side].saturating_add(sides[side].disorder_ns)),
            [0, 1].map(|side| sides[side].is_by_commit(times[side])),
            (self.edition != Edition::First)
                .then(|| sides.map(|side| idle_ns.saturating_add(side.delay_ns))),
            reach_ns,
        )
    }

    /// How long an event of the first side may wait for the second to pass its time.
    pub(super) fn longest_wait_ns(&self, sides: [&Plan; 2], awaited: EventTime) -> i64 {
        if sides[1].is_by_commit(awaited) {
            0
        } else {
            self.idle_ns(sides).saturating_add(sides[1].delay_ns)
        }
    }

    /// Gives the events of a closure, or of the application's own stream, the commit time that they arise at.
    pub(crate) fn stamped(&mut self, mut plan: Plan) -> Plan {
        if !plan.is_stream || self.edition == Edition::First {
            return plan;
        }
        let input = self.materialize(&mut plan);
        let first = plan.columns.len();
        let stamps = [
            Field::new(COMMIT_TIMESTAMP, Type::Timestamp),
            Field::new("", Type::UInt(8)).padding(),
        ];
        plan.columns.extend(stamps.map(Column::new));
        let step = self.graph.operator(Stamp::default(), &[input], plan.columns.len());
        Plan { step, leaf: None, ..plan }.stamped_from(first)
    }

    /// Has the plan's joins of events to tables follow those tables, as a one-off query's result does. That takes
    /// rows back, so it is done only where nothing needs them to be events.
    pub(crate) fn follow_tables(&mut self, plan: &mut Plan) {
        for step in plan.lookups.drain(..) {
            self.graph.adjust(step, Adjustment::FollowTable);
            plan.is_stream = false;
        }
    }

    /// Makes events of rows that change, if they have a window: each comes once that has closed.
    pub(crate) fn when_closed(&mut self, mut plan: Plan) -> Plan {
        let Some(window) = plan.window_among(0..plan.columns.len()).filter(|_| !plan.is_stream)
        else {
            return plan;
        };
        let input = self.materialize(&mut plan);
        self.graph.close_when_idle(input);
        let step = self.graph.operator(Closed::new(window), &[input], plan.columns.len());
        let time = Some(EventTime::Column(window.0));
        let delay_ns = window.1.to_end_ns.saturating_add(self.idle_ns([&plan; 2]));
        Plan { step, is_stream: true, is_unique: false, time, ..plan }.delayed(delay_ns)
    }
}
