//! Applications, sources and sinks as a monitor sees them.

use std::collections::hash_map::{Entry, HashMap};

use deltabus::Bus;

use crate::Result;
use crate::definition::{
    Bookkeeping, Definition, DefinitionWatcher, NOTES, POSITION_NOTE, Report, STATES, STATUS,
};

/// Lists what `SHOW APPLICATIONS`, `SHOW SOURCES` and `SHOW SINKS` do, cheaply enough to ask often.
///
/// It follows only their bookkeeping tables, from where it last stopped. It writes nothing, and no
/// writer waits for it.
///
/// ```
/// use deltabus_sql::{Roster, Session};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let mut roster = Roster::new(&bus);
/// Session::new(&bus).execute("CREATE STREAM s (v INT); CREATE CHANGELOG total AS SELECT sum(v) AS v FROM s")?;
/// let all = roster.read()?;
/// assert_eq!((all[0].name.as_str(), all[0].state), ("total", "ready"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Roster {
    bus: Bus,
    definitions: Option<DefinitionWatcher>,
    /// By partition.
    own: HashMap<String, Bookkeeping>,
}

/// An application, a source or a sink at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RosterEntry {
    /// `application`, `source` or `sink`.
    pub kind: String,
    /// The name, which is unique within the kind.
    pub name: String,
    /// `ready`, `running`, `retrying`, `stopped`, `failed` or `dropping`. A later release may have more.
    pub state: &'static str,
    /// How many rows have come too late for an application.
    pub late: Option<u64>,
    /// How far a source or a sink has got, in its connector's words.
    pub position: Option<String>,
    /// Why it has failed, or is retrying.
    pub error: Option<String>,
}

impl RosterEntry {
    /// Every value that [`state`](Self::state) can have in this release.
    pub const STATES: &[&str] = &STATES;
}

impl Roster {
    /// Makes a roster, which attaches to nothing before it is read.
    pub fn new(bus: &Bus) -> Self {
        Self { bus: bus.clone(), definitions: None, own: HashMap::new() }
    }

    /// Lists the applications, then the sinks, then the sources, each by name and as they are now.
    ///
    /// # Errors
    /// If a partition cannot be read, or a definition is damaged or of a newer format.
    pub fn read(&mut self) -> Result<Vec<RosterEntry>> {
        let watch = match &mut self.definitions {
            Some(watch) => watch,
            none => none.insert(DefinitionWatcher::attach(&self.bus)?),
        };
        let definitions = watch.read()?;
        self.own.retain(|partition, _| definitions.iter().any(|one| one.partition == *partition));
        let mut all = definitions.iter().map(|one| self.entry(one)).collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        Ok(all)
    }

    /// Takes the blocks that have come. Calling it between reads keeps the roster on the rings, and
    /// from showing as a reader that lags. What fails here is tried again by the next read.
    pub fn catch_up(&mut self) {
        self.definitions.take_if(|watch| watch.catch_up().is_err());
        self.own.retain(|_, own| own.catch_up().is_ok());
    }

    fn entry(&mut self, definition: &Definition) -> Result<RosterEntry> {
        let partition = &definition.partition;
        let own = match self.own.entry(partition.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Bookkeeping::attach(&self.bus, partition, "roster", &[STATUS, NOTES])?)
            }
        };
        own.refresh()?;
        let mut report = Report::read(own, definition)?;
        Ok(RosterEntry {
            kind: definition.kind().to_string(),
            name: definition.name.clone(),
            state: report.state,
            late: definition.connector().is_none().then_some(report.late),
            position: report.notes.remove(POSITION_NOTE),
            error: report.failure,
        })
    }
}
