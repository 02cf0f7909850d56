//! The thread that takes a service's connections. It makes every system call that a client's coming and going
//! needs, and tells the service's own thread through a wait-free queue.

use std::iter;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus_support::worker::{Stop, Worker};

use super::connection::RETIREMENT;
use super::releaser::Releaser;
use super::socket::{self, Received, Socket};
use super::{Answer, Doorbell, Hello, Inbox, MAX_CLIENTS, Session};
use crate::archiver::syncer::ThreadHook;
use crate::error::{Context, Result};
use crate::folder::Folder;
use crate::history::Safety;
use crate::writer::Writer;

const TICK: Duration = Duration::from_secs(1);
/// While it waits for the service's thread, it looks after a tenth of the time so far, and no sooner than this.
const SHORTEST_REST: Duration = Duration::from_micros(50);
/// A connection that has said nothing for this long is closed. A client that was only paused connects again.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// What the service's thread is told.
#[derive(Clone, Debug)]
pub enum Event {
    /// A client has come, and waits for its [answer](Session::answer).
    Arrived(Arc<Session>),
    /// A client has gone, and its inbox may still hold commands. The flag tells whether it has retired.
    Left(Arc<Session>, bool),
    /// About a second has passed.
    Tick,
}

/// Lets clients connect to a partition's writer. Drop it only after the last use of any session's inbox, since
/// their clients then go to the next service.
#[derive(Debug)]
pub struct Listener {
    events: rtrb::Consumer<Event>,
    doorbell: Doorbell,
    socket: Arc<Socket>,
    folder: Folder,
    worker: Worker,
    releasing: Arc<Worker>,
}

struct Work<C> {
    socket: Arc<Socket>,
    peers: Vec<Peer>,
    events: rtrb::Producer<Event>,
    doorbell: (Doorbell, OwnedFd),
    releaser: Arc<Releaser>,
    releasing: Arc<Worker>,
    check: C,
}

struct Peer {
    /// It is dropped before the socket, which orders the service's last reply before the end of the connection.
    session: Option<Arc<Session>>,
    socket: Socket,
    stage: Stage,
    since: Instant,
    retires: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its hello has not come.
    Silent,
    /// It waits for its answer.
    Waiting,
    Welcomed,
    /// It has gone or been refused, and the service may still have its session.
    Over,
}

impl Listener {
    /// Listens for the clients of `writer`. A hello that fails `check` is refused for that cause, and the service
    /// never hears of it. Each background thread calls `on_thread_start` first.
    ///
    /// # Errors
    /// If the socket cannot be made in the partition's folder, or a thread cannot start.
    pub fn start(
        writer: &Writer,
        check: impl Fn(&Hello) -> Result<(), String> + Send + 'static,
        on_thread_start: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let partition = writer.claim().partition();
        let folder = partition.folder().clone();
        let has_archive = partition.config().archive;
        let check = move |hello: &Hello| match hello.safety {
            Safety::Durable | Safety::Replicated if !has_archive => {
                Err("the bus is memory-only, so no reply can be durable or replicated".into())
            }
            _ => check(hello),
        };
        let (doorbell, descriptor) =
            Doorbell::create().context("make a doorbell for", &folder.path)?;
        let socket = Arc::new(Socket::listen(&folder)?);
        let hook = ThreadHook(Some(Arc::new(on_thread_start)));
        let releaser = Arc::new(Releaser::new(partition.clone(), writer.sync_handle()));
        let own = Arc::clone(&releaser);
        let releasing = Arc::new(hook.spawn("deltabus-replies", move |stop| own.run(stop))?);
        // A peer keeps its place until the service has taken both of its events, and ticks do not pile up.
        let (producer, events) = rtrb::RingBuffer::new(2 * MAX_CLIENTS + 1);
        let mut work = Work {
            socket: Arc::clone(&socket),
            peers: Vec::new(),
            events: producer,
            doorbell: (doorbell.clone(), descriptor),
            releaser,
            releasing: Arc::clone(&releasing),
            check,
        };
        let worker = hook.spawn("deltabus-clients", move |stop| work.run(stop))?;
        Ok(Self { events, doorbell, socket, folder, worker, releasing })
    }

    /// The oldest event that has not been [taken](Self::pop_event). If there is none, it costs one load.
    #[inline(always)]
    pub fn event(&self) -> Option<&Event> {
        self.events.peek().ok()
    }

    /// Takes the oldest event, which has been dealt with.
    pub fn pop_event(&mut self) {
        let _ = self.events.pop();
    }

    /// What is rung after each event, and by clients that were [asked](Inbox::ask_for_ring) to.
    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbell
    }

    /// Says that a session has its replies up to `sequence`, whose commands are in the blocks up to `block`. Its
    /// client sees them once they are as safe as it has asked for.
    #[inline(always)]
    pub fn announce(&self, session: &Session, sequence: u64, block: u64) {
        if session.hello().safety == Safety::Published {
            return session.inbox().bell().ring();
        }
        session.set_answered(sequence, block);
        self.releasing.wake();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.worker.is_inherited() {
            self.worker.stop();
            self.socket.shut_down();
            if self.folder.check_anchor().is_ok() {
                // The next service removes it otherwise.
                let _ = self.folder.remove_file(socket::FILE);
            }
        }
    }
}

impl<C: Fn(&Hello) -> Result<(), String>> Work<C> {
    fn run(&mut self, stop: &Stop) {
        let mut tick_at = Instant::now() + TICK;
        while !stop.is_requested() {
            let pending =
                self.peers.iter().filter(|peer| matches!(peer.stage, Stage::Waiting | Stage::Over));
            let rest = pending.map(|peer| SHORTEST_REST.max(peer.since.elapsed() / 10)).min();
            let timeout =
                rest.unwrap_or(TICK).min(tick_at.saturating_duration_since(Instant::now()));
            let mut peers = std::mem::take(&mut self.peers);
            let open =
                peers.iter().filter(|peer| peer.stage != Stage::Over).map(|peer| &peer.socket);
            let ready = socket::wait(iter::once(&*self.socket).chain(open), timeout);
            let open = peers.iter_mut().filter(|peer| peer.stage != Stage::Over);
            open.zip(&ready[1..])
                .filter(|(_, is_ready)| **is_ready)
                .for_each(|(peer, _)| self.hear(peer));
            peers.retain_mut(|peer| self.attend(peer));
            self.peers = peers;
            if ready[0] && !self.accept() {
                // The process may have run out of descriptors.
                stop.sleep(TICK / 100);
            }
            if Instant::now() >= tick_at {
                tick_at = Instant::now() + TICK;
                if self.events.slots() == self.events.buffer().capacity() {
                    self.tell(Event::Tick);
                }
            }
        }
        // A client looks at its inbox when its connection ends, so nothing may be released after that.
        self.peers
            .iter()
            .flat_map(|peer| &peer.session)
            .for_each(|session| self.releaser.remove(session));
    }

    fn accept(&mut self) -> bool {
        let Ok(socket) = self.socket.accept() else { return false };
        if self.peers.len() < MAX_CLIENTS {
            let since = Instant::now();
            self.peers.push(Peer {
                socket,
                session: None,
                stage: Stage::Silent,
                since,
                retires: false,
            });
        } else {
            let answer = Answer::Busy(format!("it has {MAX_CLIENTS} clients, which is its limit"));
            let _ = socket.send(&answer.to_bytes(), None);
        }
        true
    }

    fn tell(&mut self, event: Event) {
        self.events.push(event).expect("the queue has a place for every event");
        self.doorbell.0.ring();
    }

    /// Takes a peer's next message.
    fn hear(&mut self, peer: &mut Peer) {
        match (peer.socket.receive(), &peer.session) {
            (Received::Nothing, _) => {}
            (Received::Message(bytes, descriptor), None) => {
                match self.examine(&bytes, descriptor) {
                    Ok(session) => {
                        self.tell(Event::Arrived(Arc::clone(peer.session.insert(session.into()))));
                        peer.enter(Stage::Waiting);
                    }
                    Err(answer) => peer.turn_away(&answer),
                }
            }
            (Received::Message(bytes, _), Some(_)) if bytes == RETIREMENT && !peer.retires => {
                peer.retires = true;
            }
            (_, Some(session)) => {
                self.releaser.remove(session);
                self.tell(Event::Left(Arc::clone(session), peer.retires));
                peer.enter(Stage::Over);
            }
            (Received::End, None) => peer.enter(Stage::Over),
        }
    }

    fn examine(&self, hello: &[u8], descriptor: Option<OwnedFd>) -> Result<Session, Answer> {
        let hello = Hello::from_bytes(hello).map_err(Answer::Refused)?;
        (self.check)(&hello).map_err(Answer::Refused)?;
        // The kernel drops a descriptor for which the process has no room.
        let descriptor =
            descriptor.ok_or_else(|| Answer::Busy("it has not received the inbox".into()))?;
        match Inbox::open(&hello, descriptor) {
            Ok(inbox) => Ok(Session::new(hello, inbox)),
            Err(cause) => Err(Answer::Busy(format!("it cannot map the inbox: {cause}"))),
        }
    }

    /// Sends a peer its answer once that is due, and tells whether to keep the peer.
    fn attend(&self, peer: &mut Peer) -> bool {
        let Some(session) = peer.session.clone() else {
            return peer.stage == Stage::Silent && peer.since.elapsed() < LONGEST_SILENCE;
        };
        let safety = session.hello().safety;
        match session.answer.get().filter(|_| peer.stage == Stage::Waiting) {
            Some((Answer::Welcome(_), block))
                if self.releaser.safe_block(safety, *block) < *block => {}
            Some((answer @ Answer::Welcome(welcome), _)) => {
                if safety != Safety::Published {
                    self.releaser.add(&session, welcome.last);
                    self.releasing.wake();
                }
                // A client that has gone is noticed when its socket is next read.
                let _ = peer.socket.send(&answer.to_bytes(), Some(self.doorbell.1.as_fd()));
                peer.enter(Stage::Welcomed);
            }
            Some((answer, _)) => peer.turn_away(answer),
            None => {}
        }
        // Beside the peer and this function, the releaser may have the session. If the service has not, the memory
        // is unmapped here, and never on its thread.
        let is_releasing = peer.stage == Stage::Welcomed && safety != Safety::Published;
        let is_served = Arc::strong_count(&session) > 2 + usize::from(is_releasing);
        if !is_served && is_releasing {
            self.releaser.remove(&session);
        }
        is_served
            || peer.stage == Stage::Waiting
                && !matches!(session.answer.get(), Some((Answer::Welcome(_), _)))
    }
}

impl Peer {
    fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.since = Instant::now();
    }

    fn turn_away(&mut self, answer: &Answer) {
        let _ = self.socket.send(&answer.to_bytes(), None);
        self.enter(Stage::Over);
    }
}
