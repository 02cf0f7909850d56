use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use deltabus::{Bus, Start, Timestamp};
use deltabus_format::{Export, ExportFormat, parse_time};

use crate::failure::{Failure, Result};
use crate::moment::{self, parse_start};
use crate::progress::{self, Progress};
use crate::signal;

/// The rows or blocks between two checks for a signal.
const STRIDE: u64 = 1 << 12;

/// Write a table, or its deltas, to a CSV or Parquet file
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus export desk trades trades.parquet")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// The table or event stream
    table: String,
    /// The file to make, or - for standard output
    file: PathBuf,
    /// Write the table as it was at this time, or its deltas up to then
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Write its deltas instead of its rows
    #[arg(long)]
    deltas: bool,
    /// The first block of the deltas. A position also selects its partition [default: start]
    #[arg(long, value_name = "start|POSITION|TIME", value_parser = parse_start, requires = "deltas")]
    from: Option<Start>,
    /// The kind of file [default: by its extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// In a CSV, do not put ' before text that a spreadsheet would take for a formula or a number
    #[arg(long)]
    raw_text: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Csv,
    Parquet,
}

impl Args {
    fn is_to_stdout(&self) -> bool {
        self.file == Path::new("-")
    }

    fn format(&self) -> Result<ExportFormat> {
        let by_extension = self
            .file
            .extension()
            .and_then(|extension| Format::from_str(extension.to_str()?, true).ok());
        match self.format.or(by_extension).or(self.is_to_stdout().then_some(Format::Csv)) {
            Some(Format::Csv) => Ok(if self.raw_text { ExportFormat::RawCsv } else { ExportFormat::Csv }),
            #[cfg(feature = "parquet")]
            Some(Format::Parquet) => Ok(ExportFormat::Parquet),
            #[cfg(not(feature = "parquet"))]
            Some(Format::Parquet) => Err(Failure::Message("this build cannot write Parquet; the cargo feature `parquet` adds it, as `full` does".into())),
            None => Err(Failure::Usage(format!("{} ends in neither .csv nor .parquet; give --format", self.file.display()))),
        }
    }

    fn unwritable(&self, cause: io::Error) -> Failure {
        match cause.kind() {
            _ if self.is_to_stdout() => cause.into(),
            io::ErrorKind::AlreadyExists => Failure::Message(format!(
                "{} exists; choose another name, or give --force",
                self.file.display()
            )),
            _ => Failure::Message(format!("cannot write {}: {cause}", self.file.display())),
        }
    }
}

/// The file appears whole or not at all.
pub(crate) fn run(args: &Args) -> Result {
    let format = args.format()?;
    let bus = progress::open(&args.bus)?;
    if args.is_to_stdout() {
        return write(&bus, args, format, io::stdout());
    }
    let unwritable = |cause| args.unwritable(cause);
    match fs::metadata(&args.file) {
        Ok(found) if !found.is_file() => {
            return Err(unwritable(io::Error::other("it is not a regular file")));
        }
        Ok(_) if !args.force => return Err(unwritable(io::ErrorKind::AlreadyExists.into())),
        _ => {}
    }
    let folder = args
        .file
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".export-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(unwritable)?;
    write(&bus, args, format, draft.as_file())?;
    draft.as_file().sync_all().map_err(unwritable)?;
    let persisted =
        if args.force { draft.persist(&args.file) } else { draft.persist_noclobber(&args.file) };
    persisted.map(drop).map_err(|failure| unwritable(failure.error))
}

fn write(bus: &Bus, args: &Args, format: ExportFormat, out: impl Write + Send) -> Result {
    let table = bus.table(&args.table)?;
    let out = BufWriter::with_capacity(1 << 16, out);
    let unwritable = |cause| args.unwritable(cause);
    let fields = table.schema().fields();
    let from = args.from.unwrap_or_default();
    let mut progress = Progress::new();
    let mut count = 0u64;
    let mut step = || {
        count += 1;
        if count.is_multiple_of(STRIDE) {
            progress.show(count, None, || format!("exporting {}", args.table));
        }
        if signal::received() { Err(Failure::Interrupted) } else { Ok(()) }
    };
    if from == Start::Beginning && (args.deltas || table.is_event_stream()) {
        bus.owners(&args.table)?
            .iter()
            .try_for_each(|partition| moment::oldest(bus, partition).map(drop))?;
    }
    if !args.deltas {
        let mut export = Export::of_rows(out, format, fields).map_err(unwritable)?;
        bus.scan(&args.table, args.at, |record| {
            step().and_then(|()| export.row(record).map_err(unwritable))
        })?;
        return export.finish().map_err(unwritable);
    }
    let mut reader =
        bus.table_reader(&args.table, if from == Start::Beginning { Start::Oldest } else { from })?;
    let mut export = Export::of_deltas(out, format, fields).map_err(unwritable)?;
    while let Some((block, mut deltas)) =
        reader.read()?.filter(|(block, _)| args.at.is_none_or(|at| block.time() <= at))
    {
        step()?;
        deltas.try_for_each(|delta| export.delta(block, &delta)).map_err(unwritable)?;
    }
    export.finish().map_err(unwritable)
}
