//! Checks that the cores on which threads spin are left alone and run at full speed.

use super::words::{list, named};
use super::{Condition, Evidence, Observed};
use crate::realtime::{CPU, Standby, device_interrupts};
use crate::sorting::Sort;

/// An idle state counts as deep if a core takes longer than this to leave it.
const SHALLOW_US: f64 = 10.0;

pub fn enough(Evidence { spinning, standby, unplaced, loop_core, stalls, .. }: &Evidence) -> Observed {
    let remedy = "allow more cores (taskset, or the container's cpuset), or lower loop.workers";
    let refused: Vec<_> =
        spinning.iter().copied().filter(|&core| stalls.iter().all(|on| on.core != core)).collect();
    if !refused.is_empty() {
        let found = format!("this process may not use {}", named(&refused));
        Observed::warning(
            found,
            "widen its cpuset, or change loop.core, loop.standby_core and loop.worker_cores",
        )
    } else if *unplaced > 0 {
        Observed::warning(format!("there is no core for {unplaced} of the spinning threads"), remedy)
    } else if stalls.len() == spinning.len() {
        Observed::warning("no core is left for the camera, the recorder and the control API", remedy)
    } else {
        let workers: Vec<_> = spinning
            .iter()
            .copied()
            .filter(|&core| core != *loop_core && Some(core) != standby.core())
            .collect();
        let workers =
            if workers.is_empty() { String::new() } else { format!(", and its workers {}", named(&workers)) };
        Observed::ok(format!("the loop would have core {loop_core}{workers}"))
    }
}

pub fn standby(Evidence { standby, .. }: &Evidence) -> Observed {
    let more_cores = "allow more cores, or name an isolated one in loop.standby_core";
    match standby {
        Standby::On(Some(core)) => {
            Observed::ok(format!("a thread on core {core} would take over from a stalled loop"))
        }
        Standby::On(None) => Observed::warning("it would share its core, and so take over late", more_cores),
        Standby::Off(None) => Observed::ok("turned off by loop.standby"),
        Standby::Off(Some(why)) => Observed::warning(
            format!("the loop would have none: {why}"),
            "without one, each long stall of the loop's core costs frames; see loop.standby and loop.standby_core",
        ),
    }
}

/// Returns the spinning cores that are not among `cores`.
fn outside(evidence: &Evidence, cores: &[usize]) -> Vec<usize> {
    evidence.spinning.iter().copied().filter(|core| !cores.contains(core)).collect()
}

pub fn isolation(evidence @ Evidence { system, spinning, loop_core, standby, .. }: &Evidence) -> Observed {
    let whole: Vec<_> =
        spinning.iter().flat_map(|&core| system.siblings(core).unwrap_or(vec![core])).collect();
    let and_standby = standby.core().map_or(String::new(), |core| format!(" and loop.standby_core = {core}"));
    let boot = format!(
        "boot with isolcpus=managed_irq,domain,{}, and set loop.core = {loop_core}{and_standby}",
        list(&whole)
    );
    let Some(isolated) = system.cores(&format!("{CPU}/isolated")) else {
        return Observed::unknown("the list of isolated cores cannot be read", boot);
    };
    match outside(evidence, &isolated) {
        shared if shared.is_empty() => Observed::ok(format!("other tasks are kept off {}", named(&isolated))),
        _ if isolated.is_empty() => Observed::warning("no core is isolated", boot),
        shared => Observed::warning(
            format!("other tasks may run on {}; they are kept off {}", named(&shared), named(&isolated)),
            "name isolated cores in loop.core, loop.standby_core and loop.worker_cores, and isolate more if they are too few",
        ),
    }
}

pub fn tickless(evidence @ Evidence { system, spinning, .. }: &Evidence) -> Observed {
    let boot =
        format!("boot a kernel that has CONFIG_NO_HZ_FULL with nohz_full={0} rcu_nocbs={0}", list(spinning));
    // A kernel that cannot stop its tick has the file `isolated`, but no `nohz_full`.
    let none = || system.read(&format!("{CPU}/isolated")).map(|_| Vec::new());
    match system.cores(&format!("{CPU}/nohz_full")).or_else(none).map(|tickless| outside(evidence, &tickless))
    {
        None => Observed::unknown("the list of tickless cores cannot be read", boot),
        Some(ticking) if ticking.is_empty() => {
            Observed::ok(format!("the timer tick stops on {}", named(spinning)))
        }
        Some(ticking) => Observed::warning(format!("the timer tick interrupts {}", named(&ticking)), boot),
    }
}

/// Judges the loop's core and the standby's, since either may lead for long, and joins what is amiss on both.
fn on_leading_cores(evidence: &Evidence, judge: fn(&Evidence, &usize) -> Observed) -> Observed {
    let first = judge(evidence, &evidence.loop_core);
    match evidence.standby.core().map(|core| judge(evidence, &core)) {
        Some(second) if second.0 == Condition::Warning && first.0 != Condition::Warning => second,
        Some(Observed(Condition::Warning, found, remedy, commands)) => {
            let remedy = if remedy == first.2 {
                remedy
            } else {
                first.2.zip(remedy).map(|(a, b)| format!("{a}; {b}"))
            };
            Observed(first.0, format!("{}; {found}", first.1), remedy, [first.3, commands].concat())
        }
        _ => first,
    }
}

pub fn smt(evidence: &Evidence) -> Observed {
    on_leading_cores(evidence, smt_of)
}

fn smt_of(Evidence { system, spinning, .. }: &Evidence, core: &usize) -> Observed {
    let Some(mut siblings) = system.siblings(*core) else {
        return Observed::unknown("the cores' topology cannot be read", "switch SMT off in the firmware");
    };
    siblings.retain(|other| other != core);
    if siblings.is_empty() {
        return match system.is_virtual() {
            true => Observed::unknown(
                format!("core {core} shows no sibling, but the hypervisor may hide one"),
                "give the virtual machine whole physical cores, and pin its virtual ones to them",
            ),
            false => Observed::ok(format!("core {core} has its physical core to itself")),
        };
    }
    let isolated = system.cores(&format!("{CPU}/isolated")).unwrap_or_default();
    let is_quiet = siblings.iter().all(|core| isolated.contains(core) && !spinning.contains(core));
    let state = if is_quiet { "isolated and unused" } else { "where other work may run" };
    Observed::ok_if(
        is_quiet,
        format!("core {core} shares a physical core with {}, {state}", named(&siblings)),
        format!("isolate {} too and leave it unused, or boot with nosmt", named(&siblings)),
    )
}

pub fn governor(Evidence { system, spinning, .. }: &Evidence) -> Observed {
    let of = |&core: &usize| Some((core, system.read(&format!("{CPU}/cpu{core}/cpufreq/scaling_governor"))?));
    let Some(governors) = spinning.iter().map(of).collect::<Option<Vec<_>>>() else {
        return Observed::unknown(
            "this kernel does not control the clock frequency",
            "choose the performance profile in the firmware, or on the hypervisor's host",
        );
    };
    let (slow, mut names): (Vec<_>, Vec<_>) =
        governors.into_iter().filter(|(_, name)| name != "performance").unzip();
    names.dedup();
    if slow.is_empty() {
        return Observed::ok(format!("performance on {}", named(spinning)));
    }
    let command = format!("cpupower -c {} frequency-set -g performance", list(&slow));
    Observed::warning(format!("{} on {}", names.join(", "), named(&slow)), format!("as root: {command}"))
        .mended_by([command])
}

pub fn idle_states(Evidence { system, spinning, loop_core, .. }: &Evidence) -> Observed {
    let state = |index| {
        let folder = format!("{CPU}/cpu{loop_core}/cpuidle/state{index}");
        let is_enabled = system.number(&format!("{folder}/disable")) != Some(1.0);
        Some((
            system.read(&format!("{folder}/name"))?,
            system.number(&format!("{folder}/latency"))?,
            is_enabled,
        ))
    };
    let mut states: Vec<_> = (0..).map_while(state).collect();
    if states.is_empty() {
        return Observed::unknown(
            "this kernel does not list idle states",
            "switch off the states below C1 in the firmware, or on the hypervisor's host",
        );
    }
    states.retain(|state| state.2);
    let names: Vec<_> = states.iter().map(|(name, exit_us, _)| format!("{name} ({exit_us} µs)")).collect();
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    let command = format!("cpupower -c {} idle-set -D {}", list(spinning), SHALLOW_US + 1.0);
    Observed::ok_if(
        states.iter().all(|state| state.1 <= SHALLOW_US),
        format!("enabled on core {loop_core}, with exit latencies: {names}"),
        format!("as root: {command}"),
    )
    .mended_by([command])
}

pub fn interrupts(evidence: &Evidence) -> Observed {
    on_leading_cores(evidence, interrupts_of)
}

fn interrupts_of(
    Evidence { system, spinning, interrupts, elapsed_s, .. }: &Evidence,
    core: &usize,
) -> Observed {
    let remedy = format!(
        "write other cores to /proc/irq/N/smp_affinity_list, \
         and set IRQBALANCE_BANNED_CPULIST={} for irqbalance",
        list(spinning)
    );
    let counts = |table| device_interrupts(table, *core);
    let Some((before, after)) =
        interrupts.as_ref().and_then(|(before, after)| counts(before).zip(counts(after)))
    else {
        return Observed::unknown(format!("/proc/interrupts does not show core {core}"), remedy);
    };
    // An interrupt that was quiet during the measurement still counts, if it is routed to this core and has
    // arrived there before.
    let arriving = after.iter().filter(|line| line.1 > 0).filter_map(|&(number, count, name)| {
        let new = count.saturating_sub(before.iter().find(|line| line.0 == number).map_or(0, |line| line.1));
        (new > 0 || system.routes(number, *core)).then_some((new, number, name))
    });
    let mut arriving: Vec<_> = arriving.collect();
    if arriving.is_empty() {
        return Observed::ok(format!("no device interrupts core {core}"));
    }
    arriving.order_by_key(|line| std::cmp::Reverse(line.0));
    let described = |(new, number, name): &(u64, u32, &str)| match new {
        0 => format!("{number} ({name}, quiet now)"),
        _ => format!("{number} ({name}, {:.0}/s)", *new as f64 / elapsed_s),
    };
    let busiest: Vec<_> = arriving.iter().take(4).map(described).collect();
    let more = if arriving.len() > 4 { format!(" and {} more", arriving.len() - 4) } else { String::new() };
    let mut others = system.cores(&format!("{CPU}/online")).unwrap_or_default();
    let mut spared = system.cores(&format!("{CPU}/isolated")).unwrap_or_default();
    spared.extend(spinning.iter().flat_map(|&core| system.siblings(core).unwrap_or(vec![core])));
    others.retain(|core| !spared.contains(core));
    // The kernel refuses to move an interrupt that it manages itself, such as that of a disk's queue.
    let moves = arriving.iter().filter(|_| !others.is_empty()).map(|(_, number, _)| {
        format!(
            "echo {} > /proc/irq/{number}/smp_affinity_list || echo 'IRQ {number} cannot be moved'",
            list(&others)
        )
    });
    Observed::warning(format!("core {core} takes IRQ {}{more}", busiest.join(", ")), remedy).mended_by(moves)
}
