//! What all contenders of a run share: cores, scratch space and market data.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use deltabus::{Bus, Config, Wait, WhenFull, Writer, WriterOptions, cores};
use tempfile::TempDir;

use crate::tape::Tape;

/// The flags that shape the measurements.
#[derive(clap::Args)]
pub struct StageOptions {
    /// Run fewer rounds and a smaller archive, to finish in a minute
    #[arg(long)]
    quick: bool,
    /// The writer's core and the reader's [default: the last two of the process]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub cores: Vec<usize>,
    /// Where to write archives [default: beside this program]
    #[arg(long, value_name = "DIRECTORY")]
    disk: Option<PathBuf>,
    /// The floor from which the cores count as far apart
    #[arg(long, value_name = "NS", default_value_t = 300.0)]
    far_ns: f64,
}

/// The setting of a run.
pub struct Stage {
    /// The writer's core, then the reader's.
    pub cores: [usize; 2],
    pub(super) far_ns: f64,
    quick: bool,
    shared_memory: TempDir,
    disk: TempDir,
    tape: OnceLock<Tape>,
}

impl Stage {
    pub fn new(options: StageOptions) -> Result<Self> {
        let cores = match (options.cores.as_slice(), cores::available()) {
            (&[writer, reader], _) | (&[], &[.., writer, reader]) => [writer, reader],
            _ => bail!("the comparison needs two cores, as in --cores 2,3"),
        };
        ensure!(cores[0] != cores[1], "--cores must name two different cores");
        cores.iter().try_for_each(|&core| cores::pin(core))?;
        cores::unpin()?;

        let disk = match options.disk {
            Some(directory) => directory,
            None => env::current_exe()?.with_file_name(""),
        };
        Ok(Self {
            cores,
            far_ns: options.far_ns,
            quick: options.quick,
            shared_memory: scratch_in(Path::new("/dev/shm"))?,
            disk: scratch_in(&disk)?,
            tape: OnceLock::new(),
        })
    }

    /// The hardware and the method, for the head of the report.
    pub fn describe(&self) -> String {
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
        format!(
            "{}, cores {} and {}, {} run. Figures are medians of interleaved rounds.\n\
             Latencies exclude the {} ns of reading the clock.",
            model.unwrap_or(env::consts::ARCH),
            self.cores[0],
            self.cores[1],
            self.scale("quick", "full"),
            super::latencies::clock_ns(),
        )
    }

    /// One value for a quick run, another for a full one.
    pub fn scale<T>(&self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }

    /// The messages of one instrument, loaded when first needed.
    pub fn tape(&self) -> Result<&Tape> {
        if let Some(tape) = self.tape.get() {
            return Ok(tape);
        }
        let tape = Tape::load()?;
        Ok(self.tape.get_or_init(|| tape))
    }

    /// A new directory in shared memory.
    pub fn scratch_in_memory(&self) -> Result<TempDir> {
        scratch_in(self.shared_memory.path())
    }

    /// A new directory on the disk.
    pub fn scratch_on_disk(&self) -> Result<TempDir> {
        scratch_in(self.disk.path())
    }

    /// The default configuration, with rings that are removed however the run fails.
    pub fn config(&self) -> Config {
        Config::default().with(|config| config.ring_directory = self.shared_memory.path().into())
    }

    /// A new bus without an archive.
    pub fn memory_bus(&self, ring_bytes: usize) -> Result<ScratchBus> {
        let config = self.config().memory_only().ring_bytes(ring_bytes as u64);
        self.bus(self.scratch_in_memory()?, &config)
    }

    /// A new bus with an archive, whose archiver runs on the reader's core.
    pub fn disk_bus(&self) -> Result<ScratchBus> {
        self.bus(self.scratch_on_disk()?, &self.config())
    }

    /// A new bus with an archive, and no snapshots but those that are asked for.
    pub fn disk_bus_without_snapshots(&self) -> Result<ScratchBus> {
        self.bus(
            self.scratch_on_disk()?,
            &self.config().with(|config| config.snapshot_bytes = None),
        )
    }

    fn bus(&self, directory: TempDir, config: &Config) -> Result<ScratchBus> {
        let options = WriterOptions::default()
            .when_full(WhenFull::Wait(Wait::Spin))
            .background_cores([self.cores[1]]);
        let bus = Bus::open_with(directory.path(), config)?;
        Ok(ScratchBus { bus, options, _directory: directory })
    }

    pub(super) fn scratch_paths(&self) -> [&Path; 2] {
        [self.shared_memory.path(), self.disk.path()]
    }
}

/// A bus of one partition that is removed when dropped.
pub struct ScratchBus {
    pub bus: Bus,
    pub options: WriterOptions,
    _directory: TempDir,
}

impl ScratchBus {
    pub const PARTITION: &str = "bench";

    /// A writer that spins when the ring is full.
    pub fn writer(&self) -> Result<Writer> {
        Ok(self.bus.writer_with(Self::PARTITION, &self.options)?)
    }

    /// A replica that the writer never laps, with all that is published applied.
    pub fn gating_replica(&self) -> Result<deltabus::Replica> {
        let options = deltabus::ReaderOptions::default().gating();
        let mut replica = self.bus.replica_with(Self::PARTITION, &options)?;
        replica.catch_up()?;
        Ok(replica)
    }
}

fn scratch_in(parent: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("deltabus-compare-", parent)
        .with_context(|| format!("cannot create a directory in {}", parent.display()))
}
