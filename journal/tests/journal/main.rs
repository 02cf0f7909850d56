//! The journal through its public interface, on real shared memory and real processes.

mod archive;
mod damage;
mod fixture;
mod gates;
mod dependencies;
mod opening;
mod processes;
mod recovery;
mod ring;
mod seeking;
mod threads;
