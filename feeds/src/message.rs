use deltabus::{Decimal, Side, Timestamp};

/// One message of any feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// When it happened.
    pub time: Timestamp,
    /// What it is about, or [`Message::NO_INSTRUMENT`].
    pub instrument: u32,
    /// What happened.
    pub action: Action,
}

impl Message {
    /// The instrument of a message about the market as a whole.
    pub const NO_INSTRUMENT: u32 = u32::MAX;
}

/// What a message does to a book.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of an order")]
pub enum Action {
    /// A new order joins the back of its queue.
    Add { id: u64, side: Side, price: Decimal, size: Decimal },
    /// An order becomes this. One that is unknown is added.
    Modify { id: u64, side: Side, price: Decimal, size: Decimal },
    /// Part or all of an order goes, with no trade. What is left keeps its place.
    Reduce { id: u64, size: Decimal },
    /// Part or all of an order trades: at `price` if there is one, or else at its own.
    Execute { id: u64, size: Decimal, price: Option<Decimal>, aggressor: Side },
    /// An order goes.
    Delete { id: u64 },
    /// An order goes, and a new one on the same side joins the back of its queue.
    Replace { id: u64, new_id: u64, price: Decimal, size: Decimal },
    /// A trade that by itself changes no order.
    Trade { price: Decimal, size: Decimal, aggressor: Side },
    /// Every order of the instrument goes.
    Clear,
    /// The instrument is listed.
    List,
    /// Nothing that the tables record, and why.
    Skip(&'static str),
}

impl Action {
    /// A number that tells most messages apart, and never changes between releases.
    pub(crate) fn signature(&self) -> u64 {
        match *self {
            Self::Add { id, size, .. }
            | Self::Modify { id, size, .. }
            | Self::Reduce { id, size }
            | Self::Execute { id, size, .. }
            | Self::Replace { id, size, .. } => id.rotate_left(32) ^ bytemuck::cast::<_, u64>(size),
            Self::Delete { id } => id,
            Self::Trade { price, .. } => bytemuck::cast(price),
            Self::Clear | Self::List | Self::Skip(_) => 0,
        }
    }
}
