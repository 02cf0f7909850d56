use std::collections::HashMap;

/// An instrument as a file names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Listing {
    /// Where it trades.
    pub venue: String,
    /// What it is called there.
    pub symbol: String,
}

/// Numbers a file's instruments from 0, in the order that they appear.
#[derive(Debug, Default)]
pub(super) struct Listings {
    pub(super) all: Vec<Listing>,
    numbers: HashMap<Listing, u32>,
}

impl Listings {
    pub(super) fn number(&mut self, venue: &str, symbol: &str) -> u32 {
        let listing = Listing { venue: venue.into(), symbol: symbol.into() };
        *self.numbers.entry(listing).or_insert_with_key(|listing| {
            self.all.push(listing.clone());
            self.all.len() as u32 - 1
        })
    }
}
