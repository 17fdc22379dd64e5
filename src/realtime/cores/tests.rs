use super::*;
use crate::testing::system_files;

/// A machine whose cores `n` and `n + 4` are siblings, and whose disk interrupts core 7. An idle device has
/// interrupted core 6, and a busy one that has since been moved has interrupted core 5.
fn offer(allowed: &[usize], claimed: &[usize]) -> (Offer, tempfile::TempDir) {
    let table =
        "CPU5 CPU6 CPU7\n 30: 0 0 900 disk\n 31: 0 3 0 config\n 32: 900 0 0 eth0\nLOC: 900 900 900 timer";
    let routes = [(30, 7), (31, 6), (32, 0)]
        .map(|(irq, core)| (format!("proc/irq/{irq}/effective_affinity_list"), core.to_string()));
    let siblings = (0..8).map(|core| {
        (
            format!("sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"),
            format!("{},{}", core % 4, core % 4 + 4),
        )
    });
    let root = system_files(siblings.chain(routes).chain([("proc/interrupts".into(), table.into())]));
    let offer =
        Offer { system: System::at(root.path()), allowed: allowed.into(), claimed: claimed.into(), count: 8 };
    (offer, root)
}

fn config(settings: &str) -> Config {
    Config::default().with(&settings.split_whitespace().map(String::from).collect::<Vec<_>>()).unwrap()
}

fn choose(allowed: &[usize], claimed: &[usize], settings: &str) -> (Option<usize>, Option<usize>, Standby) {
    let (offer, _root) = offer(allowed, claimed);
    let cores = Cores::choose_from(&offer, &config(settings), &[]).unwrap();
    (cores.r#loop, cores.camera, cores.standby)
}

const ALL: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

#[test]
fn the_default_cores_are_whole_ones_that_no_busy_device_interrupts() {
    assert_eq!(choose(&ALL, &[], ""), (Some(6), Some(5), Standby::On(Some(4))));
    assert_eq!(choose(&[7], &[], "").0, Some(7));
}

#[test]
fn the_cores_of_another_process_are_used_last_and_never_for_a_standby() {
    let (first, camera, standby) = choose(&ALL, &[4, 5, 6], "");
    assert!(
        first == Some(3) && camera == Some(2) && standby == Standby::On(Some(1)),
        "{first:?} {camera:?} {standby:?}"
    );
    assert_eq!(
        choose(&[0, 1, 2, 3], &[2, 3], ""),
        (Some(1), Some(0), Standby::Off(Some("no core is free for it")))
    );
}

#[test]
fn a_standby_is_the_default_only_if_a_core_is_left_over_and_the_drivers_allow_it() {
    let standby = |cores: usize, settings| choose(&ALL[..cores], &[], settings).2;
    assert_eq!(standby(4, ""), Standby::On(Some(1)));
    assert_eq!(standby(4, "camera.driver=plugin mirror.driver=udp"), Standby::On(Some(1)));
    assert_eq!(standby(3, ""), Standby::Off(Some("no core is free for it")));
    for driver in [
        "mirror.driver=alpao",
        "mirror.driver=bmc",
        "mirror.driver=plugin",
        "mirror.driver=rust",
        "camera.driver=rust",
    ] {
        assert!(
            matches!(standby(4, driver), Standby::Off(Some(why)) if why.contains("one thread")),
            "{driver}"
        );
    }
}

#[test]
fn the_rig_has_the_last_word_on_a_standby() {
    let standby = |cores: usize, settings| choose(&ALL[..cores], &[], settings).2;
    assert_eq!(standby(8, "loop.standby=false loop.standby_core=2"), Standby::Off(None));
    assert_eq!(standby(4, "loop.standby=true mirror.driver=alpao"), Standby::On(Some(1)));
    assert_eq!(standby(2, "loop.standby=true"), Standby::On(None));
    assert_eq!(standby(2, "loop.standby_core=7 mirror.driver=bmc"), Standby::On(Some(7)));
}

#[test]
fn a_default_standby_shares_no_physical_core_with_another_spinning_thread() {
    let none = Standby::Off(Some("no core is free for it"));
    assert_eq!(choose(&[0, 1, 4, 5], &[], "").2, none);
    assert_eq!(choose(&ALL, &[], "loop.workers=2").2, none);
}

#[test]
fn threads_that_do_not_spin_crowd_their_own_loop_before_another() {
    let left_over = |allowed, claimed, own: &[usize]| offer(allowed, claimed).0.left_over(own, own);
    assert_eq!(left_over(&ALL, &[5, 6], &[]), [0, 3, 4, 7]);
    assert_eq!(left_over(&ALL[..4], &[2, 3], &[]), [0, 1]);
    assert_eq!(left_over(&ALL[..4], &[2, 3], &[1, 0]), [0]);
    assert_eq!(left_over(&ALL[..2], &[1], &[]), [0]);
}

#[test]
fn a_named_core_that_another_loops_standby_has_is_refused() {
    // No machine has this core, so no other test claims it.
    let core = 1_000_000 + std::process::id() as usize;
    let mut config = Config::default();
    config.r#loop.core = Some(core);
    let _spinning = MachineLock::take(&lock_name(core)).unwrap();
    assert_eq!(check_named_cores(&config), Ok(()));
    let _standby = MachineLock::take(&standby_lock_name(core)).unwrap();
    assert!(check_named_cores(&config).unwrap_err().help.unwrap().contains("loop.standby_core"));
}
