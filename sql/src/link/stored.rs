//! For `#[serde(with)]` on a link. [`Link`] and [`Form`] do not implement the traits themselves, which
//! would make their stored format public, and let anyone make a link that no statement has checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Connection, Form, Link, Planned};

// The order of the variants is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Form")]
enum StoredForm {
    Source,
    ExternalTable,
    Volume,
    FromStore,
    Sink,
    ToStore,
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Link")]
struct StoredLink {
    name: String,
    #[serde(with = "StoredForm")]
    form: Form,
    kind: String,
    own_options: BTreeMap<String, String>,
    connection: Option<Connection>,
    columns: Vec<(String, String)>,
    notes: BTreeMap<String, String>,
    relations: Vec<Planned>,
}

pub(crate) fn serialize<S: Serializer>(link: &Link, out: S) -> Result<S::Ok, S::Error> {
    StoredLink::serialize(link, out)
}

pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Box<Link>, D::Error> {
    StoredLink::deserialize(input).map(Box::new)
}
