mod merge;

use std::path::PathBuf;

use clap::ValueEnum;
use deltabus::{Block, Delta, Dynamic, ReaderOptions, Start};
use deltabus_format::{DeltaFormat, DeltaPrinter};

use self::merge::Merge;
use crate::failure::Result;
use crate::moment::{self, parse_start};
use crate::{output, progress};

/// Print deltas
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus tail desk orders --op delete --format json")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// The table or event stream [default: all but those whose name starts with _]
    table: Option<String>,
    /// The first block to print. A position, PARTITION:EPOCH:BLOCK, also selects its partition
    #[arg(long, value_name = "start|now|POSITION|TIME", default_value = "start", value_parser = parse_start)]
    from: Start,
    /// Keep printing deltas as they are published
    #[arg(long)]
    follow: bool,
    /// Store how far this has printed under a name, and go on from there the next time, whatever --from says
    #[arg(long)]
    name: Option<String>,
    /// The operations to print [default: all]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    op: Vec<Operation>,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Operation {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    /// For people
    #[default]
    Table,
    /// One object a line
    Json,
    /// With a column for each field, if a table is named
    Csv,
    /// Debezium's envelope, one a line
    Debezium,
    /// One flat object a line, with before_ on the old row's keys
    Keyvalue,
}

pub(crate) fn run(args: &Args) -> Result {
    let bus = progress::open(&args.bus)?;
    let mut out = output::results();
    let owners = match args.table.as_ref().map(|table| bus.owners(table)).transpose() {
        Err(missing @ deltabus::Error::NoSuchTable { .. }) if args.follow => {
            output::warn(format!("{missing}; waiting for it"));
            None
        }
        owners => owners?,
    };
    let mut only = None;
    if let Start::At(position) = &args.from {
        let what = args.table.as_ref().map_or("the bus".into(), |table| format!("table {table}"));
        moment::check_partition(
            position,
            &owners.clone().map_or_else(|| bus.partitions(), Ok)?,
            &what,
        )?;
        only = Some(position.partition());
    }

    let tables = owners.map(|owners| bus.tables(&owners[0])).transpose()?.unwrap_or_default();
    let schema = tables
        .iter()
        .find(|table| Some(table.name()) == args.table.as_deref())
        .map(|table| table.schema());
    let format = match args.format {
        Format::Table => DeltaFormat::Table,
        Format::Json => DeltaFormat::Json,
        Format::Csv => DeltaFormat::Csv,
        Format::Debezium => DeltaFormat::Debezium,
        Format::Keyvalue => DeltaFormat::KeyValue,
    };
    // Once a name has a position, all that it has not printed is due, in every partition.
    let mut from = args.from;
    for partition in bus.partitions()? {
        if bus
            .status(&partition)?
            .named_readers
            .iter()
            .any(|(name, _)| Some(name) == args.name.as_ref())
        {
            from = Start::Beginning;
        }
    }
    let printer = DeltaPrinter::new(format, schema);
    let open = |partition: &str, was_there: bool| {
        if only.is_some_and(|only| only != partition) {
            return Ok(None);
        }
        // All of a partition that appears later lies after `now`.
        let start = match from {
            Start::Now if !was_there => Start::Beginning,
            Start::Beginning if args.name.is_some() => Start::Oldest,
            Start::Beginning => moment::oldest(&bus, partition)?,
            start => start,
        };
        let options = ReaderOptions::default().name("tail").start(start);
        let mut options = args.name.iter().fold(options, ReaderOptions::resume);
        if let Some(table) = &args.table {
            options = options.tables([table]);
        }
        Ok(Some(bus.reader(partition, &options)?))
    };
    let print = |text: &mut Vec<u8>, block: Block<'_>| match from {
        // A time that lay in the future when the reader attached has earlier blocks after it.
        Start::Time(time) if block.time() < time => Ok(()),
        _ => printer.block(text, block, |delta| args.wants(delta)),
    };
    let mut merge = Merge::new(&bus, args.name.is_some(), open, print)?;
    printer.header(&mut out)?;
    if args.follow { merge.follow(&mut out) } else { merge.print_to_end(&mut out) }
}

impl Args {
    fn wants(&self, delta: &Delta<'_, Dynamic>) -> bool {
        let matches = |op: &Operation| {
            delta.operation()
                == match op {
                    Operation::Insert => deltabus::Operation::Insert,
                    Operation::Update => deltabus::Operation::Update,
                    Operation::Delete => deltabus::Operation::Delete,
                }
        };
        (self.table.is_some() || !delta.table().is_bookkeeping())
            && (self.op.is_empty() || self.op.iter().any(matches))
    }
}
