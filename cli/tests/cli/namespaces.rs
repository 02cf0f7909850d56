//! Hosts in network namespaces of their own, on one bridge. Host `n` is 10.77.0.`n + 1`, and host 0
//! has the bridge. Nothing outside can be reached from them.

use std::process::{Command, Stdio};

use crate::fixture::{Process, skipped, wait_until};

/// Each namespace lasts as long as a process that only holds it.
pub(crate) struct Hosts(Vec<Process>);

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Hosts {
    pub(crate) fn new(count: usize) -> Option<Self> {
        let unshare = || {
            let mut command = Command::new("unshare");
            command.args((!is_root()).then_some("--map-root-user")).arg("--net");
            command
        };
        if !unshare()
            .args(["ip", "link", "add", "bridge0", "type", "bridge"])
            .output()
            .is_ok_and(|output| output.status.success())
        {
            skipped("network namespaces cannot be made here");
            return None;
        }
        let mut hosts = Self(Vec::new());
        hosts.hold(&mut unshare());
        hosts.ip(0, "link add bridge0 type bridge");
        for host in 0..count {
            let device = if host == 0 { "bridge0" } else { "uplink" };
            if host > 0 {
                let pid = hosts.hold(hosts.command(0, "unshare").arg("--net"));
                hosts.ip(0, &format!("link add name port{host} master bridge0 up type veth peer name uplink netns {pid}"));
            }
            hosts.ip(host, &format!("address add {}/24 dev {device}", Self::address(host)));
            ["lo", device]
                .iter()
                .for_each(|device| hosts.ip(host, &format!("link set {device} up")));
        }
        Some(hosts)
    }

    fn hold(&mut self, unshare: &mut Command) -> u32 {
        // It ends with this process, which has the other end of its input.
        let holder = Process(unshare.arg("cat").stdin(Stdio::piped()).spawn().unwrap());
        let pid = holder.0.id();
        wait_until(|| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "cat\n");
        self.0.push(holder);
        pid
    }

    pub(crate) fn address(host: usize) -> String {
        format!("10.77.0.{}", host + 1)
    }

    pub(crate) fn command(&self, host: usize, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--preserve-credentials"].into_iter().filter(|_| !is_root()));
        command.args(["--net", "--target", &self.0[host].0.id().to_string(), program]);
        command
    }

    pub(crate) fn ip(&self, host: usize, arguments: &str) {
        assert!(
            self.command(host, "ip").args(arguments.split(' ')).status().unwrap().success(),
            "ip {arguments}"
        );
    }
}
