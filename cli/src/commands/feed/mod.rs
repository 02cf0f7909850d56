// Each module may use only those above it.
mod job;
mod live;
mod node;
mod summary;

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use clap::ValueEnum;
use deltabus::{Bus, Config};
use deltabus_feeds::{
    Address, Date, DecimalMark, FileOptions, LiveOptions, MarketFile, Replay, ReplayOptions,
    Waiting,
};

use self::job::{Job, is_overtaken};
use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::progress::{self, Progress};
use crate::signal;
use crate::units::{parse_bytes, parse_positive};

/// Apply market data to a bus, going on from where it stopped in the same file or session
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus feed desk 01302020.NASDAQ_ITCH50.gz --symbol AAPL\n\
    Example: deltabus feed desk mold://127.0.0.1:26400 --rerequest 127.0.0.1:26401 --date 2020-01-30")]
pub(crate) struct Args {
    /// The bus's directory, which is created if it is missing
    bus: PathBuf,
    /// ITCH 5.0 or its pcap, Databento, LOBSTER or Tardis files, plain, gzip or zstd; - is standard input. Or live
    /// ITCH: mold://HOST:PORT for each of up to two lines, or soup://HOST:PORT
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The files' format [default: detected from the content]
    #[arg(long, value_enum)]
    input: Option<Input>,
    /// The one instrument to take, and that of a LOBSTER file whose name has none
    #[arg(long, value_name = "S")]
    symbol: Option<String>,
    /// The venue of every instrument [default: the file's own, that in an ITCH file's name, or XNAS]
    #[arg(long, value_name = "NAME")]
    venue: Option<String>,
    /// Stop at the first unknown order, duplicate, over-fill, sequence gap or lone time
    #[arg(long)]
    strict: bool,
    /// Drop the levels beyond this many a side, for a venue that sends no deletes for them
    #[arg(long, value_name = "N")]
    book_depth: Option<NonZeroUsize>,
    /// Remove the levels that a newer one crosses
    #[arg(long)]
    uncross: bool,
    /// The decimal places that a Databento CSV's or LOBSTER's prices imply: 0 if they are as quoted, 9 for billionths
    #[arg(long, value_name = "PLACES", value_parser = clap::value_parser!(u32).range(0..=15))]
    price_scale: Option<u32>,
    /// The decimal mark of text files [default: that which their numbers show]
    #[arg(long, value_enum, value_name = "MARK")]
    decimal_mark: Option<Mark>,
    /// Stop after this many new messages, at the end of their last block
    #[arg(long, value_name = "MESSAGES")]
    limit: Option<u64>,
    /// Go no faster than this
    #[arg(long, value_name = "MESSAGES_PER_SECOND", value_parser = parse_positive)]
    rate: Option<f64>,
    /// Go at this many times real time
    #[arg(long, value_name = "X", value_parser = parse_positive)]
    speed: Option<f64>,
    /// Share the instruments between this many writers [default: one for each of --cores, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    partitions: Option<u16>,
    /// Pin the writers to these cores, such as 2,3 or 4-7; a live feed takes one, and spins there
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_cores)]
    cores: Vec<Vec<usize>>,
    /// The day of ITCH or LOBSTER [default: that of a capture, the date in a file's name, or today for a live feed]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<Date>,
    /// Wait while another feed has the bus, with warm tables, and go on where it stops
    #[arg(long)]
    standby: bool,
    /// The size of each partition's ring, a power of two, stored for later writers too
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    ring_size: Option<u64>,
    /// The tmpfs directory of the rings, stored for later writers too
    #[arg(long, value_name = "DIR")]
    ring_directory: Option<PathBuf>,
    /// Create a bus that keeps no archive
    #[arg(long, conflicts_with = "cluster")]
    memory_only: bool,
    /// How to print the summary
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    live: live::Args,
    #[command(flatten)]
    node: node::Args,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Input {
    Itch,
    Dbn,
    Lobster,
    #[value(alias = "tardis")]
    L2,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

fn parse_cores(text: &str) -> std::result::Result<Vec<usize>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first
        .trim()
        .parse::<u16>()
        .ok()
        .zip(last.trim().parse().ok())
        .filter(|(first, last)| first <= last);
    range
        .map(|(first, last)| (first..=last).map(usize::from).collect())
        .ok_or("write cores as 2,3 or 4-7")
}

fn live_job(args: &Args, lines: &[Address]) -> Result<Job> {
    let cores = args.cores.concat();
    let for_files = [
        ("--input", args.input.is_some_and(|input| !matches!(input, Input::Itch))),
        ("--book-depth", args.book_depth.is_some()),
        ("--uncross", args.uncross),
        ("--price-scale", args.price_scale.is_some()),
        ("--decimal-mark", args.decimal_mark.is_some()),
        ("--rate", args.rate.is_some()),
        ("--speed", args.speed.is_some()),
        ("more than one partition or core", args.partitions > Some(1) || cores.len() > 1),
    ];
    if let Some((flag, _)) = for_files.iter().find(|(_, is_given)| *is_given) {
        return Err(Failure::Usage(format!("{flag} is for files, and not for a live feed")));
    }
    let mut options = LiveOptions::default();
    options.core = cores.first().copied();
    options.standby = args.standby || args.node.is_clustered();
    (options.feed.symbol, options.feed.venue) = (args.symbol.clone(), args.venue.clone());
    (options.feed.date, options.feed.limit, options.feed.strict) =
        (args.date, args.limit, args.strict);
    args.live.job(lines, options)
}

fn has_pipe(args: &Args) -> bool {
    args.files.iter().any(|path| !path.is_file() && (path.exists() || path.as_os_str() == "-"))
}

fn file_job(args: &Args) -> Result<Job> {
    if args.live.is_given() {
        return Err(Failure::Usage("the flags of live feeds need mold:// or soup://".into()));
    }
    let mut options = ReplayOptions::default();
    options.symbol = args.symbol.clone();
    options.cores = args.cores.concat();
    options.limit = args.limit;
    options.rate = args.rate;
    options.speed = args.speed;
    options.partitions = args.partitions.map(usize::from);
    options.standby = args.standby || args.node.is_clustered();
    options.strict = args.strict;
    options.book_depth = args.book_depth;
    options.uncross = args.uncross;
    if args.node.is_clustered() && has_pipe(args) {
        return Err(Failure::Usage(
            "a node reads its files again after a failover, so it cannot take a pipe".into(),
        ));
    }
    Ok(Job::Files(Box::new(Replay::new(open_files(args)?, options)?)))
}

pub(crate) fn run(args: &Args) -> Result {
    let lines = live::addresses(&args.files)?;
    let start_over = || if lines.is_empty() { file_job(args) } else { live_job(args, &lines) };
    let mut job = start_over()?;
    signal::catch();
    let bus = open_bus(args, job.partitions())?;
    signal::watch(&bus)?;

    let started = Instant::now();
    let mut progress = Progress::new();
    let mut was_standby = false;
    let mut run = |job: &mut Job, watch: &mut dyn FnMut() -> ControlFlow<()>| {
        job.run(&bus, |now| {
            // The log has the end of a wait, and any for the disk.
            let is_standby = now.waiting == Some(Waiting::Writer);
            if !std::mem::replace(&mut was_standby, is_standby) && is_standby {
                output::note("standing by: another writer has the bus");
            }
            progress.show(now.bytes, now.total_bytes, || format!("{} messages", now.messages));
            watch()?;
            signal::flow()
        })
    };
    let outcome = match args.node.is_clustered() {
        true => args.node.feed(&bus, &mut job, start_over, &mut run),
        false => loop {
            match run(&mut job, &mut || ControlFlow::Continue(())) {
                Err(error) if args.standby && is_overtaken(&error) && !has_pipe(args) => {
                    tracing::info!(cause = %error, "the feed stands by anew");
                    job = start_over()?;
                }
                outcome => break outcome.map_err(Failure::from),
            }
        },
    };
    drop(progress);
    let worth_telling = outcome.is_ok() || job.summary().messages > 0;
    let printed =
        if worth_telling { summary::print(&job, started.elapsed(), args.format) } else { Ok(()) };
    outcome?;
    printed
}

fn open_files(args: &Args) -> Result<Vec<MarketFile>> {
    let mut options = FileOptions::default();
    if let Some(input) = args.input {
        options = options.format(match input {
            Input::Itch => deltabus_feeds::Format::Itch,
            Input::Dbn => deltabus_feeds::Format::Dbn,
            Input::Lobster => deltabus_feeds::Format::Lobster,
            Input::L2 => deltabus_feeds::Format::L2,
        });
    }
    options = args.symbol.iter().fold(options, FileOptions::symbol);
    options = args.venue.iter().fold(options, FileOptions::venue);
    options = args.date.into_iter().fold(options, FileOptions::date);
    options = args.price_scale.into_iter().fold(options, FileOptions::price_scale);
    if let Some(mark) = args.decimal_mark {
        options = options.decimal_mark(match mark {
            Mark::Point => DecimalMark::Point,
            Mark::Comma => DecimalMark::Comma,
        });
    }
    let files = MarketFile::open_all(&args.files, &options)?;
    for assumption in files.iter().flat_map(MarketFile::assumptions) {
        output::warn(assumption);
    }
    Ok(files)
}

fn open_bus(args: &Args, partitions: usize) -> Result<Bus> {
    let stored = super::config::stored(&args.bus)?;
    let mut config = stored.clone().unwrap_or_default();
    config = args.ring_size.into_iter().fold(config, Config::ring_bytes);
    config.ring_directory = args.ring_directory.clone().unwrap_or(config.ring_directory);
    if args.memory_only {
        config = config.memory_only();
    }
    if stored.is_none() {
        config.check_shared_memory(partitions)?;
    }
    Ok(progress::watch(Bus::open_with(&args.bus, &config)?))
}
