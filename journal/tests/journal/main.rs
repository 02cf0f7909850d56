//! The journal through its public interface, on real shared memory and real processes.

mod archive;
mod damage;
mod fence;
mod fixture;
mod gates;
mod dependencies;
mod latency;
mod opening;
mod orphans;
mod processes;
mod pruning;
mod recovery;
mod removals;
mod rescues;
mod ring;
mod seccomp;
mod seeking;
mod threads;
mod waking;
