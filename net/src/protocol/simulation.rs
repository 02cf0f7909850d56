//! The state machines under crashes, losses of power and of disks, pauses, one-way partitions, slow
//! clocks, and an etcd whose requests are lost, late or unanswered.
//!
//! The elections, the quorum and the rules of lineage are the code that ships. The journal is a list of
//! blocks, and the threads that drive them are a few lines each here.
//! `DELTABUS_SEEDS` changes the count of seeds.

use std::collections::{BTreeMap, VecDeque};

use deltabus_journal::EpochName;
use fastrand::Rng;

use super::*;
use crate::membership::{Membership, Role};
use crate::wire::Welcome;

const STEP: Time = Time::from_millis(20);
const LEASE: Time = Time::from_secs(1);
const STORM_STEPS: u32 = 1_500;
const CALM_STEPS: u32 = 600;

/// A rule that is broken on purpose, to show that the checks notice.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    /// A node goes on acknowledging its old leader while it stands and leads.
    NoFence,
    /// Any node may stand.
    NoSet,
}

/// The term of its epoch, and a number that no other block has.
type Block = (u64, u64);

fn history(blocks: &[Block]) -> Vec<(EpochName, u64)> {
    let epochs = blocks.chunk_by(|a, b| a.0 == b.0).scan(0, |last, epoch| {
        *last += epoch.len() as u64;
        Some((EpochName { number: epoch[0].0, id: epoch[0].0 }, *last))
    });
    epochs.collect()
}

fn at(block: usize) -> Positions {
    [(String::new(), block as u64)].into()
}

struct Host {
    blocks: Vec<Block>,
    durable: usize,
    own: Membership,
    process: Option<Process>,
    /// The step up to which it is paused.
    wakes_at: u32,
    /// Its clock, and how fast that runs.
    now: Time,
    tick: Time,
}

struct Process {
    election: Election,
    /// The term that its writer writes in.
    leads: Option<u64>,
    session: Option<Session>,
    /// The number of the request that is under way, when that began, and its answer once there is one.
    call: Option<(u64, Time, Option<Answer>)>,
}

/// A connection to a leader, as its follower has it.
struct Session {
    leader: usize,
    term: u64,
    connection: u64,
    received: usize,
    /// The acknowledgements that are on their way.
    acknowledgements: VecDeque<usize>,
}

enum Answer {
    Seen(Seen),
    Renewed(u64, bool),
    Revoked,
}

#[derive(Default)]
struct Etcd {
    revision: u64,
    record: Option<Record>,
    /// The step at which each lease ends.
    leases: BTreeMap<u64, u32>,
}

impl Etcd {
    fn serve(&mut self, step: u32, request: Request) -> Answer {
        let end = step + LEASE.div_duration_f32(STEP) as u32;
        self.leases.retain(|_, end| *end > step);
        match request {
            Request::Read => {}
            Request::Renew(lease) => {
                return Answer::Renewed(
                    lease,
                    self.leases.get_mut(&lease).map(|own| *own = end).is_some(),
                );
            }
            Request::Revoke(lease) => {
                self.leases.remove(&lease);
                return Answer::Revoked;
            }
            Request::Elect(revision, record) => {
                self.leases.insert(record.lease, end);
                return self.serve(step, Request::Amend(revision, record));
            }
            Request::Amend(revision, record) if revision == self.revision => {
                (self.revision, self.record) = (revision + 1, Some(record));
            }
            Request::Amend(..) => {}
        }
        let is_leased =
            self.record.as_ref().is_some_and(|record| self.leases.contains_key(&record.lease));
        Answer::Seen(Seen { revision: self.revision, record: self.record.clone(), is_leased })
    }
}

struct World {
    random: Rng,
    sabotage: Sabotage,
    from_ring: bool,
    step: u32,
    hosts: Vec<Host>,
    etcd: Etcd,
    /// The step at which each arrives, its host and its number.
    requests: Vec<(u32, usize, u64, Request)>,
    /// For each way from a host to a host or to etcd, which is last, the step up to which it is cut.
    cut: Vec<Vec<u32>>,
    has_lost_a_host: bool,
    serial: u64,
    /// Every block that any leader has taken for replicated, and who wrote in each term.
    promised: Vec<Block>,
    writers: BTreeMap<u64, usize>,
}

type Checked = Result<(), &'static str>;

impl World {
    fn new(seed: u64, sabotage: Sabotage) -> Self {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(2..=5);
        let mut host = |index| {
            let own = Membership {
                bus: None,
                role: Role::Founder,
                term: 0,
                durable_id: index,
                published_id: 0,
            };
            let tick = STEP * [1, 4, 4, 4, 6][random.usize(..5)] / 4;
            Host {
                blocks: Vec::new(),
                durable: 0,
                own,
                process: None,
                wakes_at: 0,
                now: Time::ZERO,
                tick,
            }
        };
        let hosts = (0..count as u64).map(&mut host).collect();
        let (etcd, requests, promised, writers) = Default::default();
        let (cut, from_ring) = (vec![vec![0; count + 1]; count + 1], random.bool());
        Self {
            random,
            sabotage,
            from_ring,
            step: 0,
            hosts,
            etcd,
            requests,
            cut,
            has_lost_a_host: false,
            serial: 100,
            promised,
            writers,
        }
    }

    /// Tells how many terms there were.
    fn run(mut self) -> Result<usize, &'static str> {
        while self.step < STORM_STEPS + CALM_STEPS {
            self.step += 1;
            if self.step < STORM_STEPS && self.random.u8(..40) == 0 {
                self.strike();
            } else if self.step == STORM_STEPS {
                self.hosts.iter_mut().for_each(|host| host.tick = STEP);
            }
            self.deliver();
            (0..self.hosts.len()).try_for_each(|host| self.turn(host))?;
        }
        let leaders: Vec<_> = self
            .hosts
            .iter()
            .filter(|host| host.process.as_ref().is_some_and(|p| p.leads.is_some()))
            .collect();
        let [leader] = leaders[..] else { return Err("there is not one leader after healing") };
        if self.hosts.iter().any(|host| host.blocks != leader.blocks) {
            return Err("the copies differ after healing");
        }
        if self.promised == leader.blocks {
            Ok(self.writers.len())
        } else {
            Err("not all is replicated after healing")
        }
    }

    fn strike(&mut self) {
        let leader = self.etcd.record.as_ref().map(|record| record.leader.parse().unwrap());
        let index =
            leader.filter(|_| self.random.bool()).unwrap_or(self.random.usize(..self.hosts.len()));
        let (until, count) = (self.step + self.random.u32(1..200), self.hosts.len());
        // A set of two or more survives the loss of one host's blocks.
        let may_lose = !self.has_lost_a_host
            && self.etcd.record.as_ref().is_some_and(|record| record.in_sync.len() > 1);
        let host = &mut self.hosts[index];
        match self.random.u8(..9) {
            0 => (host.process, host.wakes_at) = (None, until),
            1 if !self.from_ring => {
                host.blocks.truncate(host.durable);
                (host.process, host.wakes_at) = (None, until);
            }
            2 if may_lose => {
                host.durable = if self.random.bool() { host.durable } else { 0 };
                host.blocks.truncate(host.durable);
                (host.process, host.wakes_at, self.has_lost_a_host) = (None, until, true);
                host.own.durable_id += 100;
            }
            3 => host.wakes_at = until,
            4 => self.cut[index][count] = until,
            5 => self.cut[index].fill(until),
            6 => self.cut.iter_mut().for_each(|from| from[index] = until),
            7 => host.process.iter_mut().for_each(|process| process.election.resign(host.now)),
            _ => self.cut[self.random.usize(..=count)][self.random.usize(..=count)] = until,
        }
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.cut[from][to] <= self.step
    }

    fn deliver(&mut self) {
        let due: Vec<_> = self.requests.extract_if(.., |request| request.0 <= self.step).collect();
        for (_, host, number, request) in due {
            let (answer, is_heard) =
                (self.etcd.serve(self.step, request), self.reaches(self.hosts.len(), host));
            let call = self.hosts[host].process.as_mut().and_then(|process| process.call.as_mut());
            if let Some(call) = call.filter(|call| is_heard && call.0 == number) {
                call.2 = Some(answer);
            }
        }
    }

    fn identity(&self, index: usize) -> Identity {
        let Membership { bus, role, term, durable_id, .. } = self.hosts[index].own;
        Identity {
            member: Member { name: index.to_string(), incarnation: durable_id },
            bus,
            term,
            may_found: role == Role::Founder,
        }
    }

    fn turn(&mut self, index: usize) -> Checked {
        let host = &mut self.hosts[index];
        host.now += host.tick;
        if host.wakes_at > self.step {
            return Ok(());
        }
        if self.random.bool() {
            host.durable = host.blocks.len();
        }
        let mut process = host.process.take().unwrap_or_else(|| {
            let settings = Settings {
                address: index.to_string(),
                lease: LEASE,
                minimum: 2,
                from_ring: self.from_ring,
            };
            Process {
                election: Election::new(settings, self.identity(index), self.random.u64(..)),
                leads: None,
                session: None,
                call: None,
            }
        });
        self.ask_etcd(index, &mut process);
        // The thread that acts may be slow to notice a change, and the writer goes on meanwhile.
        let checked = if self.random.u8(..4) > 0 { self.act(index, &mut process) } else { Ok(()) };
        self.write(index, &mut process);
        self.follow(index, &mut process);
        let checked = checked.and(self.check_promises(index, &mut process));
        self.hosts[index].process = Some(process);
        checked
    }

    fn ask_etcd(&mut self, index: usize, Process { election, call, .. }: &mut Process) {
        let now = self.hosts[index].now;
        match call.take() {
            Some((_, _, Some(Answer::Seen(mut seen)))) => {
                if let Some(record) = seen
                    .record
                    .as_mut()
                    .filter(|_| self.sabotage == Sabotage::NoSet && !seen.is_leased)
                {
                    record.in_sync.push(self.identity(index).member);
                }
                election.see(now, seen);
            }
            Some((_, asked, Some(Answer::Renewed(lease, lives)))) => {
                election.renewed(lease, asked, lives);
            }
            Some((_, _, Some(Answer::Revoked))) => election.revoked(),
            Some(waiting) if now < waiting.1 + LEASE / 4 => return *call = Some(waiting),
            Some(_) | None => {}
        }
        let Some(request) = election.request(now, false) else { return };
        self.serial += 1;
        *call = Some((self.serial, now, None));
        let is_late = self.step < STORM_STEPS && self.random.u8(..30) == 0;
        let arrival =
            self.step + if is_late { self.random.u32(..150) } else { self.random.u32(..2) };
        if self.reaches(index, self.hosts.len()) {
            self.requests.push((arrival, index, self.serial, request));
        }
    }

    fn act(&mut self, index: usize, process: &mut Process) -> Checked {
        let stance = process.election.stance(self.hosts[index].now);
        let wanted =
            if let Stance::Following { address } = &stance { address.parse().ok() } else { None };
        let keeps_session = self.sabotage == Sabotage::NoFence && wanted.is_none();
        if process
            .session
            .as_ref()
            .is_some_and(|session| Some(session.leader) != wanted && !keeps_session)
        {
            self.hang_up(process);
        }
        process
            .leads
            .take_if(|own| !matches!(stance, Stance::Leading { term, .. } if term == *own));
        match stance {
            Stance::Fencing => {
                process.election.identify(self.identity(index));
                process.election.fenced();
            }
            Stance::Leading { bus, term } if process.leads.is_none() => {
                let host = &mut self.hosts[index];
                (host.own.bus, host.own.term, host.own.role, process.leads) =
                    (Some(bus), term, Role::Member, Some(term));
                if self.writers.insert(term, index).is_some() {
                    return Err("an epoch has two writers");
                }
                // A leader that slept through a later term is harmless, and may lack its blocks.
                if self.writers.keys().all(|&other| other <= term)
                    && !host.blocks.starts_with(&self.promised)
                {
                    return Err("a replicated block is lost");
                }
            }
            Stance::Following { .. } if process.session.is_none() => {
                process.session = wanted.and_then(|leader| self.connect(index, leader));
            }
            Stance::Misplaced(_) => return Err("a node is refused"),
            _ => {}
        }
        Ok(())
    }

    fn write(&mut self, index: usize, process: &mut Process) {
        let (Some(term), host) = (process.leads, &mut self.hosts[index]) else { return };
        if self.step < STORM_STEPS + CALM_STEPS - 50 && self.random.u8(..3) == 0 {
            self.serial += 1;
            host.blocks.push((term, self.serial));
        }
        let held = if self.from_ring { host.blocks.len() } else { host.durable };
        if let Some(quorum) = process.election.quorum(host.now, term) {
            quorum.observe(host.now, at(host.blocks.len()), at(held));
        }
    }

    /// The quorum of a leader that is awake, with its time.
    fn quorum(&mut self, leader: usize, term: u64) -> Option<(&mut Quorum, Time)> {
        let host = Some(&mut self.hosts[leader]).filter(|host| host.wakes_at <= self.step)?;
        Some((host.process.as_mut()?.election.quorum(host.now, term)?, host.now))
    }

    fn connect(&mut self, index: usize, leader: usize) -> Option<Session> {
        let (Membership { bus, term, .. }, member) =
            (self.hosts[leader].own, self.identity(index).member);
        let welcome = Welcome {
            bus: bus.filter(|_| self.reaches(index, leader) && self.reaches(leader, index))?,
            term,
            from_ring: self.from_ring,
        };
        check_leader(&self.hosts[index].own, self.hosts[index].blocks.is_empty(), &welcome).ok()?;
        let (quorum, now) = self.quorum(leader, term)?;
        let connection = quorum.connect(now, member).ok()?;
        let received =
            common_block(&history(&self.hosts[index].blocks), &history(&self.hosts[leader].blocks))
                as usize;
        let host = &mut self.hosts[index];
        host.blocks.truncate(received);
        (host.own.bus, host.own.term, host.own.role, host.durable) =
            (bus, term, Role::Member, host.durable.min(received));
        Some(Session { leader, term, connection, received, acknowledgements: VecDeque::new() })
    }

    /// The leader may not notice.
    fn hang_up(&mut self, process: &mut Process) {
        let Some(Session { leader, term, connection, .. }) =
            process.session.take().filter(|_| self.random.bool())
        else {
            return;
        };
        self.quorum(leader, term).into_iter().for_each(|(quorum, _)| quorum.disconnect(connection));
    }

    fn follow(&mut self, index: usize, process: &mut Process) {
        if self.random.u8(..50) == 0 {
            self.time_out_connections(index, process);
        }
        let Some(session) = &mut process.session else { return };
        let (leader, term) = (session.leader, session.term);
        if self.quorum(leader, term).is_none() {
            return if self.random.u8(..10) == 0 {
                self.hang_up(process);
            };
        }
        if self.reaches(leader, index) {
            let sent =
                self.hosts[leader].blocks[session.received..].iter().take(self.random.usize(..8));
            let sent: Vec<_> = sent.copied().collect();
            session.received += sent.len();
            self.hosts[index].blocks.extend(sent.into_iter().filter(|_| process.leads.is_none()));
        }
        let is_at_once = self.from_ring || process.leads.is_some();
        session.acknowledgements.push_back(if is_at_once {
            session.received
        } else {
            self.hosts[index].durable.min(session.received)
        });
        while self.reaches(index, leader)
            && self.random.u8(..4) > 0
            && let Some(held) = session.acknowledgements.pop_front()
        {
            if !self
                .quorum(leader, term)
                .is_some_and(|(quorum, now)| quorum.acknowledge(now, session.connection, at(held)))
            {
                return process.session = None;
            }
        }
    }

    /// A leader ends the connections whose other end has gone.
    fn time_out_connections(&mut self, index: usize, process: &mut Process) {
        let Some(quorum) =
            process.leads.and_then(|term| process.election.quorum(self.hosts[index].now, term))
        else {
            return;
        };
        let sessions =
            || self.hosts.iter().filter_map(|host| host.process.as_ref()?.session.as_ref());
        let is_alive = |connection| {
            sessions().any(|s| (Some(s.term), s.connection) == (process.leads, connection))
        };
        (1..100)
            .filter(|&connection| !is_alive(connection))
            .for_each(|connection| quorum.disconnect(connection));
    }

    fn check_promises(&mut self, index: usize, process: &mut Process) -> Checked {
        let host = &self.hosts[index];
        let Some(quorum) = process.leads.and_then(|term| process.election.quorum(host.now, term))
        else {
            return Ok(());
        };
        let replicated =
            &host.blocks[..quorum.replicated().get("").map_or(0, |&block| block as usize)];
        let known = replicated.len().min(self.promised.len());
        if replicated[..known].last() != self.promised[..known].last() {
            return Err("a replicated block is lost");
        }
        self.promised.extend(&replicated[known..]);
        Ok(())
    }
}

#[test]
fn no_replicated_block_is_lost_no_epoch_has_two_writers_and_all_copies_agree_after_healing() {
    let seeds =
        std::env::var("DELTABUS_SEEDS").map_or(300, |seeds| seeds.parse().expect("a number"));
    let run = |seed| {
        World::new(seed, Sabotage::None)
            .run()
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"))
    };
    let terms: usize = (0..seeds).map(run).sum();
    println!("{seeds} seeds, {terms} terms");
    assert!(terms as u64 > 5 * seeds, "too few failovers: {terms}");
}

#[test]
fn a_replicated_block_is_lost_once_the_fencing_is_taken_out() {
    for sabotage in [Sabotage::NoFence, Sabotage::NoSet] {
        assert!(
            (0..300)
                .any(|seed| World::new(seed, sabotage).run() == Err("a replicated block is lost"))
        );
    }
}
