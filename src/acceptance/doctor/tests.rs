use std::time::Duration;

use tempfile::TempDir;

use super::gpu::{GpuProbe, output_of};
use super::*;
use crate::engine::gpu::{Access, Card, GpuClaim};
use crate::error::Error;
use crate::realtime::CPU;
use crate::testing::{made_up_card, system_files};

/// The files of a machine with eight threads on four cores, and the loop on core 3. Each has its content on a
/// tuned machine, then on an untuned one.
const FILES: [(&str, [&str; 2]); 24] = [
    ("CPU/online", ["0-7"; 2]),
    ("proc/sys/kernel/osrelease", ["6.18.2-generic"; 2]),
    ("sys/kernel/debug/sched/fair_server/cpu3/runtime", ["0", "50000000"]),
    ("CPU/isolated", ["3,7", ""]),
    ("CPU/nohz_full", ["3,7", "(null)"]),
    ("CPU/cpu3/topology/thread_siblings_list", ["3,7"; 2]),
    ("CPU/cpu3/cpufreq/scaling_governor", ["performance", "powersave"]),
    ("CPU/cpu3/cpuidle/state0/name", ["C1"; 2]),
    ("CPU/cpu3/cpuidle/state0/latency", ["2"; 2]),
    ("CPU/cpu3/cpuidle/state1/name", ["C6"; 2]),
    ("CPU/cpu3/cpuidle/state1/latency", ["170"; 2]),
    ("CPU/cpu3/cpuidle/state1/disable", ["1", "0"]),
    ("proc/irq/31/effective_affinity_list", ["0", "3"]),
    ("proc/sys/kernel/sched_rt_runtime_us", ["-1", "950000"]),
    ("proc/sys/kernel/sched_rt_period_us", ["1000000"; 2]),
    ("proc/self/cgroup", ["0::/pod/job"; 2]),
    ("sys/fs/cgroup/pod/job/cpu.max", ["max 100000", "400000 100000"]),
    ("sys/fs/cgroup/pod/cpu.max", ["max 100000", "150000 100000"]),
    ("sys/devices/system/node/node1/cpulist", ["2-3,6-7", "0-1,4-5"]),
    ("GPU/numa_node", ["1"; 2]),
    ("GPU/current_link_speed", ["32.0 GT/s PCIe", "8.0 GT/s PCIe"]),
    ("GPU/max_link_speed", ["32.0 GT/s PCIe"; 2]),
    ("GPU/current_link_width", ["16", "4"]),
    ("GPU/max_link_width", ["16"; 2]),
];

fn tree<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> TempDir {
    let place = |path: &str| path.replace("CPU", CPU).replace("GPU", "sys/bus/pci/devices/0000:41:00.0");
    system_files(files.into_iter().map(|(path, text)| (place(path), text.into())))
}

fn machine(is_tuned: bool) -> TempDir {
    tree(FILES.map(|(path, texts)| (path, texts[usize::from(!is_tuned)])))
}

fn evidence(root: &TempDir, is_tuned: bool) -> Evidence {
    let table = |count| {
        format!(
            "CPU0 CPU3\n 30: 9 {count} PCI-MSI 1-edge eth0\n 31: 9 4 PCI-MSI 2-edge nvme0q1\nLOC: 9 {count} Local timer"
        )
    };
    let stalls =
        |core, longest_us| CoreStalls { core, measured_s: 1.0, count: 1, longest_us, total_us: longest_us };
    let card = Card { watchdog: !is_tuned, ..made_up_card() };
    Evidence {
        system: System::at(root.path()),
        loop_core: 3,
        spinning: vec![3],
        standby: if is_tuned { Standby::On(Some(2)) } else { Standby::Off(Some("no core is free for it")) },
        unplaced: usize::from(!is_tuned),
        deadline_us: 500.0,
        memlock_bytes: (!is_tuned).then_some(8 << 20),
        interrupts: Some((table(100), table(if is_tuned { 100 } else { 700 }))),
        elapsed_s: 1.5,
        stalls: vec![stalls(0, 9000.0), stalls(3, if is_tuned { 50.0 } else { 51.0 })],
        gpu: Some(GpuProbe {
            card: Ok(card),
            nvrtc: if is_tuned {
                Ok("version 12.4".into())
            } else {
                Err(Error::new("there is no NVRTC").help("install it"))
            },
            unclaimed: Ok(()),
            users: Ok(if is_tuned { "" } else { "4242, python3\n" }.into()),
        }),
    }
}

fn lines(evidence: &Evidence, status: Condition) -> Vec<String> {
    let findings = evidence.findings().into_iter().filter(|finding| finding.status == status);
    findings.map(|finding| format!("{}: {}", finding.name, finding.found)).collect()
}

fn finding(evidence: &Evidence, name: &str) -> Finding {
    evidence.findings().into_iter().find(|finding| finding.name == name).unwrap()
}

#[test]
fn tuned_machine_is_well_in_every_finding() {
    let expected = [
        "cores: the loop would have core 3",
        "isolation: other tasks are kept off cores 3,7",
        "tickless: the timer tick stops on core 3",
        "smt: core 3 shares a physical core with core 7, isolated and unused",
        "governor: performance on core 3",
        "idle_states: enabled on core 3, with exit latencies: C1 (2 µs)",
        "interrupts: no device interrupts core 3",
        "rt_throttling: off, so the loop can ask for SCHED_FIFO",
        "memlock: no limit on locked memory",
        "cpu_quota: no quota on CPU time",
        "stalls: the longest in 1.0 s was 50.0 µs, on core 3; the deadline is 500 µs",
        "standby: a thread on core 2 would take over from a stalled loop",
        "fair_server: turned off on core 3",
        "gpu_driver: CUDA's device 0 is H100 at PCI 0000:41:00.0, whose driver runs CUDA 12.4",
        "nvrtc: version 12.4",
        "gpu_watchdog: no display watchdog",
        "gpu_users: nvidia-smi shows no other process computing on it",
        "numa: the GPU and core 3 are both on node 1",
        "pcie_link: 32 GT/s x16, of 32 GT/s x16",
    ];
    assert_eq!(lines(&evidence(&machine(true), true), Condition::Ok), expected);
}

#[test]
fn untuned_machine_is_warned_of_each_fault() {
    let expected = [
        "cores: there is no core for 1 of the spinning threads",
        "isolation: no core is isolated",
        "tickless: the timer tick interrupts core 3",
        "smt: core 3 shares a physical core with core 7, where other work may run",
        "governor: powersave on core 3",
        "idle_states: enabled on core 3, with exit latencies: C1 (2 µs), C6 (170 µs)",
        "interrupts: core 3 takes IRQ 30 (eth0, 400/s), 31 (nvme0q1, quiet now)",
        "rt_throttling: set to 950 ms in every 1000 ms, so the loop takes no real-time priority",
        "memlock: only 8192 KB may be locked",
        "cpu_quota: a quota of 1.50 cores stops every thread whenever it is used up",
        "stalls: the longest in 1.0 s was 51.0 µs, on core 3; the deadline is 500 µs",
        "standby: the loop would have none: no core is free for it",
        "fair_server: Linux 6.18 lets ordinary tasks preempt a real-time thread on core 3, even with throttling at -1",
        "nvrtc: there is no NVRTC",
        "gpu_watchdog: H100 at PCI 0000:41:00.0 drives a display, whose watchdog would end the resident kernel",
        "gpu_users: it is shared with python3 (pid 4242)",
        "numa: the GPU is on node 1, and core 3 is not",
        "pcie_link: 8 GT/s x4, of 32 GT/s x16",
    ];
    assert_eq!(lines(&evidence(&machine(false), false), Condition::Warning), expected);
}

#[test]
fn a_loop_on_the_card_is_named_even_if_nvidia_smi_does_not_see_it() {
    let (root, card) = (machine(true), made_up_card());
    let _loop = GpuClaim::take(&card, Access::Sole, Duration::ZERO).unwrap();
    let mut evidence = evidence(&root, true);
    evidence.gpu.as_mut().unwrap().unclaimed = GpuClaim::require_unclaimed(&card);
    assert_eq!(
        lines(&evidence, Condition::Warning),
        ["gpu_users: a running loop or benchmark holds H100 at PCI 0000:41:00.0"]
    );
}

#[test]
fn remedies_name_this_machines_cores() {
    let root = machine(false);
    let remedies =
        ["isolation", "governor", "numa"].map(|name| finding(&evidence(&root, false), name).remedy.unwrap());
    let expected = [
        "boot with isolcpus=managed_irq,domain,3,7, and set loop.core = 3",
        "as root: cpupower -c 3 frequency-set -g performance",
        "set loop.core to one of 0-1,4-5, and run under numactl --membind=1",
    ];
    assert_eq!(remedies, expected);
}

#[test]
fn what_cannot_be_read_is_unknown() {
    let root = tree([]);
    let findings = Evidence { interrupts: None, ..evidence(&root, true) }.findings();
    let unknown: Vec<_> = findings
        .iter()
        .filter(|finding| finding.status == Condition::Unknown)
        .map(|finding| finding.name)
        .collect();
    assert_eq!(
        unknown.join(" "),
        "isolation tickless smt governor idle_states interrupts rt_throttling cpu_quota fair_server numa pcie_link"
    );
}

#[test]
fn garbled_files_still_give_every_finding() {
    let root = tree(FILES.map(|(path, _)| (path, "-:, \u{0}9e999 x")));
    let interrupts = Some(("CPU3\n:\n1:\n2: x".into(), "CPU3\n7: 1".into()));
    assert_eq!(Evidence { interrupts, ..evidence(&root, true) }.findings().len(), 19);
}

#[test]
fn isolated_cores_that_the_rig_does_not_name_are_pointed_out() {
    let root = tree([("CPU/isolated", "4-6")]);
    assert_eq!(
        finding(&evidence(&root, true), "isolation").found,
        "other tasks may run on core 3; they are kept off cores 4-6"
    );
}

#[test]
fn a_runtime_that_is_the_whole_period_is_no_throttle() {
    let root = tree([
        ("proc/sys/kernel/sched_rt_runtime_us", "1000000"),
        ("proc/sys/kernel/sched_rt_period_us", "1000000"),
    ]);
    assert_eq!(finding(&evidence(&root, true), "rt_throttling").status, Condition::Ok);
}

#[test]
fn the_fair_server_is_warned_of_from_linux_6_12_and_turned_off_only_on_isolated_cores() {
    let found = |release, isolated| {
        let root = tree([("proc/sys/kernel/osrelease", release), ("CPU/isolated", isolated)]);
        let Finding { status, commands, .. } = finding(&evidence(&root, true), "fair_server");
        (status, commands.concat())
    };
    assert_eq!(
        [found("5.15.0-91", "3"), found("6.11.9", "3")],
        [(); 2].map(|()| (Condition::Ok, String::new()))
    );
    assert_eq!(found("6.12+deb13", ""), (Condition::Warning, String::new()));
    assert_eq!(
        found("7.0.1", "3"),
        (Condition::Warning, "echo 0 > /sys/kernel/debug/sched/fair_server/cpu3/runtime".into())
    );
}

#[test]
fn the_script_holds_our_own_commands_and_other_text_only_in_comments() {
    let root = machine(false);
    let mut evidence = evidence(&root, false);
    evidence.gpu.as_mut().unwrap().nvrtc = Err(Error::new("one\nreboot\rreboot").help("two\nreboot"));
    let script = script::script(&evidence.findings());
    let expected = [
        "cpupower -c 3 frequency-set -g performance",
        "cpupower -c 3 idle-set -D 11",
        "echo 0-2,4-6 > /proc/irq/30/smp_affinity_list || echo 'IRQ 30 cannot be moved'",
        "echo 0-2,4-6 > /proc/irq/31/smp_affinity_list || echo 'IRQ 31 cannot be moved'",
        "sysctl kernel.sched_rt_runtime_us=-1",
    ];
    assert_eq!(
        script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>(),
        expected
    );
    assert!(script.contains("# Remedy: boot with isolcpus=managed_irq,domain,3,7"), "{script}");
}

#[test]
fn the_standbys_core_is_judged_too() {
    let root = machine(true);
    let mut evidence = evidence(&root, true);
    evidence.standby = Standby::On(Some(0));
    evidence.spinning = vec![3, 0];
    let interrupts = finding(&evidence, "interrupts");
    assert!(interrupts.found.starts_with("core 0 takes IRQ 31"), "{interrupts:?}");
    assert!(interrupts.commands[0].starts_with("echo 1-2,4-6 > /proc/irq/31/"), "{interrupts:?}");
}

#[test]
fn version_one_quota_is_read() {
    let root = tree([
        ("proc/self/cgroup", "5:cpuset:/a\n4:cpu,cpuacct:/docker/a"),
        ("sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us", "-1"),
        ("sys/fs/cgroup/cpu/docker/cpu.cfs_period_us", "100000"),
        ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"),
        ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"),
    ]);
    assert!(finding(&evidence(&root, true), "cpu_quota").found.starts_with("a quota of 0.50 cores"));
}

#[test]
fn capability_lifts_the_memlock_limit_except_in_a_user_namespace() {
    let statuses = ["0 0 4294967295", "0 1000 1"].map(|map| {
        let root = tree([("proc/self/status", "CapEff:\t0000000000004000"), ("proc/self/uid_map", map)]);
        finding(&evidence(&root, false), "memlock").status
    });
    assert_eq!(statuses, [Condition::Ok, Condition::Warning]);
}

#[test]
fn gaps_in_the_clock_are_counted_as_stalls() {
    let mut readings = [0, 30, 5_030, 25_030, 25_060, 125_060, 125_090].into_iter();
    let expected =
        CoreStalls { core: 2, measured_s: 125_090e-9, count: 2, longest_us: 100.0, total_us: 120.0 };
    assert_eq!(stalls::watch(2, 125_070, || readings.next().unwrap()), expected);
}

#[test]
fn tool_that_hangs_or_fails_is_given_up() {
    let long = Duration::from_secs(60);
    assert_eq!(output_of("echo", &["1, a"], long).unwrap(), "1, a\n");
    assert_eq!(output_of("false", &[], long).unwrap_err().message, "false failed (exit status: 1)");
    let hung = output_of("sleep", &["60"], Duration::from_millis(10));
    assert_eq!(hung.unwrap_err().message, "sleep gave no answer in 0.01 s");
}
