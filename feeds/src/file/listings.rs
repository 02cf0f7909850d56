use std::collections::HashMap;

/// An instrument as a file names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Listing {
    /// Where the instrument trades.
    pub venue: String,
    /// What the venue calls the instrument. This is empty for a stock that an ITCH file gives only by its code,
    /// because an earlier file of the day has named it.
    pub symbol: String,
    /// ITCH's stock locate code, or 0.
    pub code: u32,
}

/// Numbers a file's instruments from 0, in the order that they appear.
#[derive(Debug, Default)]
pub(crate) struct Listings {
    pub(super) all: Vec<Listing>,
    numbers: HashMap<Listing, u32>,
    /// The venue of them all, whatever the file says.
    pub(super) venue: Option<String>,
}

impl Listings {
    pub(super) fn number(&mut self, venue: &str, symbol: &str, code: u32) -> u32 {
        let venue = self.venue.as_deref().unwrap_or(venue).into();
        *self.numbers.entry(Listing { venue, symbol: symbol.into(), code }).or_insert_with_key(
            |listing| {
                self.all.push(listing.clone());
                self.all.len() as u32 - 1
            },
        )
    }
}
