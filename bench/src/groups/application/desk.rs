//! A stream of fills, an application over it, and what that should give.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use deltabus::{Decimal, EventStream, Row, Value, Writer};
use deltabus_sql::{Job, Operators, Session};

use crate::method::{ScratchBus, Stage};

pub const ACCOUNTS: u32 = 1_000;
const LARGEST_QUANTITY: i64 = 1_000;

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Fill {
    pub account: u32,
    pub instrument: u32,
    pub price: Decimal,
    pub quantity: i64,
}

/// Makes the fills, which every contender gets alike.
pub fn fills(count: usize) -> Vec<Fill> {
    let mut random = fastrand::Rng::with_seed(1);
    let fill = |_| Fill {
        account: random.u32(..ACCOUNTS),
        instrument: random.u32(..100),
        price: Decimal::new(random.i64(9_000..11_000), 2).expect("it is small"),
        quantity: random.i64(1..=LARGEST_QUANTITY),
    };
    (0..count).map(fill).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Query {
    /// A filter that keeps half of the fills.
    Filter,
    Aggregate,
    Windows,
}

impl Query {
    fn definition(self) -> &'static str {
        match self {
            Self::Filter => {
                "STREAM result AS SELECT account, quantity, price * quantity AS notional FROM fills WHERE quantity > 500"
            }
            Self::Aggregate => {
                "CHANGELOG result AS SELECT account, count(*) AS fills, sum(quantity) AS quantity FROM fills GROUP BY account"
            }
            Self::Windows => {
                "CHANGELOG result AS SELECT window_start, instrument, max(price) AS high, sum(quantity) AS quantity \
                 FROM TUMBLE(fills, SIZE 1 SECOND) GROUP BY window_start, instrument"
            }
        }
    }
}

pub struct FillWriter {
    pub writer: Writer,
    stream: EventStream<Fill>,
    query: Query,
    /// The quantity that the result should add up to.
    expected: i64,
}

impl FillWriter {
    pub fn publish(&mut self, fills: &[Fill]) -> Result<()> {
        self.writer
            .block(|block| fills.iter().try_for_each(|&fill| block.emit(self.stream, fill)))?;
        let kept = fills
            .iter()
            .filter(|fill| self.query != Query::Filter || fill.quantity > LARGEST_QUANTITY / 2);
        self.expected += kept.map(|fill| fill.quantity).sum::<i64>();
        Ok(())
    }
}

pub struct Desk {
    pub job: Job,
    pub source: FillWriter,
    pub scratch: ScratchBus,
}

impl Desk {
    pub const OUTPUT_PARTITION: &str = "app-result";

    pub fn open(stage: &Stage, query: Query) -> Result<Self> {
        let scratch = stage.disk_bus_without_snapshots()?;
        let mut writer = scratch.writer()?;
        let source =
            FillWriter { stream: writer.event_stream("fills")?, writer, query, expected: 0 };
        Session::new(&scratch.bus).execute(&format!("CREATE {}", query.definition()))?;
        let job = Job::open_with(&scratch.bus, "result", &Operators::default(), &scratch.options)?;
        Ok(Self { job, source, scratch })
    }

    pub fn drain(&mut self) -> Result<()> {
        while self.job.poll()? > 0 {}
        Ok(())
    }

    pub fn check(self) -> Result<()> {
        self.job.close()?;
        let total = Session::new(&self.scratch.bus).execute("SELECT sum(quantity) FROM result")?;
        ensure!(
            total.rows() == [[Value::from(self.source.expected)]],
            "the result does not add up to the fills"
        );
        Ok(())
    }
}
