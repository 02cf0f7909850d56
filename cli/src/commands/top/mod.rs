//! The live monitor. Samples, books and keys each have a thread, so that none holds up another:
//! loading the books of a large bus can take a while.

// Each module may use only those above it.
mod text;
mod table;
mod rates;
mod depth;
mod keys;
mod layout;
mod book_pane;
mod panes;
mod screen;
mod terminal;

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use deltabus::Bus;

use self::depth::Depth;
use self::keys::Key;
use self::screen::{Reaction, Screen};
use self::terminal::Terminal;
use crate::failure::{Failure, Result};
use crate::sample::{Sample, Sampler};
use crate::{log, signal};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// The longest that a signal or a new size of the terminal goes unnoticed.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// The threads wait once this many events do, as when the terminal takes no output.
const MAX_EVENTS: usize = 64;

/// Watch rates, lags, applications and a book, live on a terminal
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Left and Right change the symbol, and / finds one. Tab chooses a table, and Up and Down scroll it. q quits.\n\n\
    Example: deltabus top desk --symbol AAPL"
)]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// The instrument whose book is shown first [default: the first by name]
    #[arg(long, value_name = "S")]
    symbol: Option<String>,
    /// Show no book, and so keep no copy of the orders
    #[arg(long, conflicts_with = "symbol")]
    no_book: bool,
}

enum Event {
    /// A failure takes the place of the counters, until a later sample succeeds.
    Sample(Result<Sample>),
    Depth(Depth),
    Key(Key),
    End(Result),
}

pub(crate) fn run(args: &Args) -> Result {
    signal::catch_all();
    // It has no progress bar, which would write over the screen.
    let bus = Bus::open_existing(&args.bus)?;
    // Declared first, so that the log is printed after the terminal has been restored.
    let _log = log::Hold::new();
    let mut terminal = Terminal::take()?;
    let (send, events) = mpsc::sync_channel(MAX_EVENTS);
    let (choose, choices) = mpsc::channel();
    // They hold nothing that needs closing, so they end with the process.
    if !args.no_book {
        let bus = bus.clone();
        let symbol = args.symbol.clone();
        let send = send.clone();
        thread::spawn(move || {
            depth::follow(&bus, symbol, &choices, |depth| _ = send.send(Event::Depth(depth)));
        });
    }
    let pressed = send.clone();
    thread::spawn(move || {
        keys::read(|key| _ = pressed.send(Event::Key(key)));
        pressed.send(Event::End(Ok(()))).is_ok()
    });
    thread::spawn(move || send.send(Event::End(Err(sample(&bus, &send)))).is_ok());

    let mut screen = Screen::new(args.bus.display().to_string());
    while !signal::received() {
        terminal.draw(|buffer| screen.draw(buffer))?;
        let first = events.recv_timeout(IDLE_INTERVAL).ok();
        for event in first.into_iter().chain(events.try_iter().take(MAX_EVENTS)) {
            match event {
                Event::Sample(sample) => screen.show_sample(sample),
                Event::Depth(depth) => screen.show_depth(depth),
                Event::Key(key) => match screen.press(key) {
                    Some(Reaction::Choose(choice)) => _ = choose.send(choice),
                    Some(Reaction::Repaint) => terminal.forget(),
                    Some(Reaction::Quit) => return Ok(()),
                    None => {}
                },
                Event::End(outcome) => return outcome,
            }
        }
    }
    Ok(())
}

/// Sends samples until the bus is gone.
fn sample(bus: &Bus, events: &SyncSender<Event>) -> Failure {
    let mut sampler = Sampler::new(bus);
    loop {
        let sample = sampler.take();
        if sample.is_err()
            && let Err(gone) = Bus::open_existing(bus.path())
        {
            return gone.into();
        }
        let _ = events.send(Event::Sample(sample));
        let due = Instant::now() + SAMPLE_INTERVAL;
        while Instant::now() < due {
            thread::sleep(Sampler::KEEP_UP_INTERVAL);
            sampler.keep_up();
        }
    }
}
