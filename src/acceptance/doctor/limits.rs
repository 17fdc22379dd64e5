//! Checks the limits that the kernel and a container put on this process.

use std::path::Path;

use super::words::named;
use super::{Evidence, Observed};
use crate::realtime::{CPU, System, Throttling};

/// The bit of `CAP_IPC_LOCK`, which lifts the memlock limit.
const IPC_LOCK: u64 = 1 << 14;

/// The first version of Linux that has the fair server.
const FAIR_SERVER_SINCE: (u32, u32) = (6, 12);

pub fn throttling(Evidence { system, .. }: &Evidence) -> Observed {
    let command = "sysctl kernel.sched_rt_runtime_us=-1";
    let remedy = format!("as root: {command}");
    match system.throttling() {
        None => Observed::unknown("kernel.sched_rt_runtime_us cannot be read", remedy),
        Some(Throttling::Off) => Observed::ok("off, so the loop can ask for SCHED_FIFO"),
        Some(Throttling::WholePeriod) => {
            Observed::ok("the runtime is the whole period, so nothing is throttled")
        }
        Some(Throttling::On { runtime_us, period_us }) => Observed::warning(
            format!(
                "set to {} ms in every {} ms, so the loop takes no real-time priority",
                runtime_us / 1e3,
                period_us / 1e3
            ),
            remedy,
        )
        .mended_by([command.into()]),
    }
}

fn kernel_version(system: &System) -> Option<(u32, u32)> {
    let release = system.read("proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// The fair server lets ordinary tasks that have waited for long preempt a real-time thread.
pub fn fair_server(Evidence { system, spinning, .. }: &Evidence) -> Observed {
    let file = |core: &usize| format!("sys/kernel/debug/sched/fair_server/cpu{core}/runtime");
    let remedy = "keep the standby thread, and isolate the rig's cores; only then write 0 to \
                  /sys/kernel/debug/sched/fair_server/cpuN/runtime, since the tasks that wait for a core would starve";
    let Some(version @ (major, minor)) = kernel_version(system) else {
        return Observed::unknown("the kernel's version cannot be read", remedy);
    };
    if version < FAIR_SERVER_SINCE {
        return Observed::ok(format!("Linux {major}.{minor} has none"));
    }
    // Only root can read the files, and the server is on unless someone has turned it off.
    let served: Vec<usize> =
        spinning.iter().copied().filter(|core| system.number(&file(core)) != Some(0.0)).collect();
    let isolated = system.cores(&format!("{CPU}/isolated")).unwrap_or_default();
    let commands =
        served.iter().filter(|core| isolated.contains(core)).map(|core| format!("echo 0 > /{}", file(core)));
    let is_hidden = served.iter().any(|core| system.number(&file(core)).is_none());
    match served[..] {
        [] => Observed::ok(format!("turned off on {}", named(spinning))),
        _ => Observed::warning(
            format!(
                "Linux {major}.{minor} lets ordinary tasks preempt a real-time thread on {}, even with throttling at -1{}",
                named(&served),
                if is_hidden { " (its setting cannot be read, and is on by default)" } else { "" }
            ),
            remedy,
        )
        .mended_by(commands),
    }
}

/// Returns whether this process has `CAP_IPC_LOCK`. A capability that is held inside a user namespace lifts
/// no limit, and does not count.
fn may_lock_anything(system: &System) -> Option<bool> {
    let status = system.read("proc/self/status")?;
    let held =
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("CapEff:"))?.trim(), 16).ok()?;
    let is_outermost = system.read("proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    Some(held & IPC_LOCK != 0 && is_outermost)
}

pub fn memlock(Evidence { system, memlock_bytes, .. }: &Evidence) -> Observed {
    match memlock_bytes {
        None => Observed::ok("no limit on locked memory"),
        Some(_) if may_lock_anything(system) == Some(true) => {
            Observed::ok("CAP_IPC_LOCK lifts the limit on locked memory")
        }
        Some(bytes) => Observed::warning(
            format!("only {} KB may be locked", bytes >> 10),
            "add `USER - memlock unlimited` to /etc/security/limits.conf; for a service, LimitMEMLOCK=infinity; \
             for Docker, --ulimit memlock=-1",
        ),
    }
}

/// Returns the CPU quota, in cores, of each control group that contains this process and has one.
fn quotas(system: &System) -> Option<Vec<f64>> {
    let groups = system.read("proc/self/cgroup")?;
    let mut quotas = Vec::new();
    for (controllers, path) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        for group in Path::new(path).ancestors().map(Path::display) {
            let quota = if controllers.is_empty() {
                let max = system.read(&format!("sys/fs/cgroup{group}/cpu.max"));
                max.and_then(|max| {
                    max.split_once(' ')
                        .and_then(|(quota, period)| quota.parse().ok().zip(period.parse().ok()))
                })
            } else if controllers.split(',').any(|controller| controller == "cpu") {
                let number = |name| system.number(&format!("sys/fs/cgroup/cpu{group}/cpu.cfs_{name}_us"));
                number("quota").zip(number("period"))
            } else {
                None
            };
            quotas
                .extend(quota.map(|(quota, period): (f64, f64)| quota / period).filter(|&cores| cores > 0.0));
        }
    }
    Some(quotas)
}

pub fn quota(Evidence { system, .. }: &Evidence) -> Observed {
    let remedy = "give the container cores and no quota: Docker's --cpuset-cpus in place of --cpus, or systemd's \
                  AllowedCPUs in place of CPUQuota";
    match quotas(system).map(|quotas| quotas.into_iter().reduce(f64::min)) {
        None => Observed::unknown("/proc/self/cgroup cannot be read", remedy),
        Some(None) => Observed::ok("no quota on CPU time"),
        Some(Some(cores)) => Observed::warning(
            format!("a quota of {cores:.2} cores stops every thread whenever it is used up"),
            remedy,
        ),
    }
}
