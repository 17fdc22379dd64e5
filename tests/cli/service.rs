//! `packaging/strehl.service`

const UNIT: &str = include_str!("../../packaging/strehl.service");

fn values(key: &str) -> Vec<&'static str> {
    UNIT.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('=')).collect()
}

#[test]
fn the_unit_loads_the_drivers_modules_as_root_and_starts_without_them_too() {
    // systemd runs a command marked `+` with full privileges, and carries on if one marked `-` fails.
    let before = values("ExecStartPre");
    assert!(before.iter().all(|command| command.starts_with("-+")), "{before:?}");
    assert!(before.iter().any(|command| command.contains("nvidia-modprobe") && command.ends_with(" -u")));
}

#[test]
fn the_unit_has_an_optional_environment_and_more_descriptors_than_the_default() {
    assert!(values("EnvironmentFile")[0].starts_with("-/"));
    assert!(values("LimitNOFILE")[0].parse::<u32>().unwrap() > 1024);
}
