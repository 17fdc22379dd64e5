//! The files of other controllers load as they are, as docs/moving-in.md shows.

use std::fs;

use strehl::{Controller, Rig, Settings};

use crate::shell::Shell;

fn with_shared_files() -> Shell {
    let shell = Shell::unhurried();
    for file in fs::read_dir("../shared/data/rig").unwrap().flatten() {
        std::os::unix::fs::symlink(file.path().canonicalize().unwrap(), shell.path(file.file_name()))
            .unwrap();
    }
    shell
}

fn controller(shell: &Shell, rig: &str) -> strehl::Result<Controller> {
    fs::write(shell.path("rig.toml"), rig).unwrap();
    Controller::new(&Rig::load(shell.path("rig.toml"))?.with(&Settings::new().set("loop.engine", "cpu"))?)
}

fn write_windows(shell: &Shell, count: usize) {
    shell.write_fits(
        "windows.fits",
        &[count, 4],
        (0..count).flat_map(|at| [4 * (at % 11), 4 * (at / 11), 4, 4]).map(|px| px as f64),
    );
}

#[test]
fn pyrtcs_reference_is_picked_by_its_mask() {
    let shell = Shell::unhurried();
    // The x map lies above the y map, and each has 3 x 3 cells, of which the corners are not valid.
    shell.write_fits("ref.fits", &[6, 3], (0..18).map(f64::from));
    shell.write_fits("valid.fits", &[6, 3], (0..18).map(|at| f64::from(![0, 2, 6, 8].contains(&(at % 9)))));
    shell.write_fits("cm.fits", &[2, 10], [0.0; 20]);
    write_windows(&shell, 5);
    let rig = "camera = { width = 44, height = 44 }\ncontrol.matrix = 'cm.fits'\n[sensor]\nsubapertures = 'windows.fits'\nreference = 'ref.fits'\n";
    assert!(controller(&shell, rig).err().unwrap().help.unwrap().contains("sensor.slope_mask"));
    let loaded = controller(&shell, &format!("{rig}slope_mask = 'valid.fits'")).unwrap();
    assert_eq!(
        loaded.array("reference"),
        Ok(Some(&[1.0, 3.0, 4.0, 5.0, 7.0, 10.0, 12.0, 13.0, 14.0, 16.0][..]))
    );
}

#[test]
fn a_modal_matrix_and_its_modes_give_a_matrix_that_undoes_each_mode() {
    let shell = Shell::unhurried();
    let (shape, zonal) = shell.read_fits("data/sh16/interaction_matrix.fits");
    let ([slopes, actuators], modes) = ([shape[0], shape[1]], 12);
    let command = |actuator: usize, mode: usize| {
        (0.07 * (mode + 1) as f64 * actuator as f64).sin() + 0.3 * (0.4 * actuator as f64).cos()
    };
    let response = |slope: usize, mode| {
        (0..actuators)
            .map(|actuator| zonal[slope * actuators + actuator] * command(actuator, mode))
            .sum::<f64>()
    };
    let modal: Vec<_> = (0..slopes * modes).map(|at| response(at / modes, at % modes)).collect();
    shell.write_fits("im.fits", &[slopes, modes], modal.clone());
    shell.write_fits(
        "m2c.fits",
        &[actuators, modes],
        (0..actuators * modes).map(|at| command(at / modes, at % modes)),
    );
    shell.write_fits(
        "cube.fits",
        &[modes, 12, 19],
        (0..actuators * modes).map(|at| command(at % actuators, at / actuators)),
    );
    for file in ["m2c", "cube"] {
        shell.json(&format!(
            "calibrate invert im.fits --modes-to-commands {file}.fits --modes 12 --out {file}-cm.fits"
        ));
        let (_, control) = shell.read_fits(&format!("{file}-cm.fits"));
        for (actuator, mode) in
            (0..actuators).flat_map(|actuator| (0..modes).map(move |mode| (actuator, mode)))
        {
            let found: f64 = (0..slopes)
                .map(|slope| control[actuator * slopes + slope] * modal[slope * modes + mode])
                .sum();
            assert!(
                (found - command(actuator, mode)).abs() < 1e-3,
                "{file}: actuator {actuator} of mode {mode}"
            );
        }
    }
    shell.refuses(
        "calibrate invert im.fits --modes-to-commands data/sh16/dark.fits --out no.fits",
        &["of 12 modes"],
    );
}

#[test]
#[ignore = "needs ../shared"]
fn cacaos_pyramid_reference_gives_no_signal_for_its_own_image() {
    let shell = with_shared_files();
    let [(_, reference), (_, dark)] = ["wfsref.fits", "wfsdark.fits"].map(|name| shell.read_fits(name));
    let mask: Vec<_> = reference.iter().map(|&share| f64::from(share > 8e-5)).collect();
    let used = mask.iter().sum::<f64>() as usize;
    shell.write_fits("wfsmask.fits", &[120, 120], mask);
    shell.write_fits("cm.fits", &[2, used], vec![0.0; 2 * used]);
    let rig = "pixels.dark = 'wfsdark.fits'\ncontrol.matrix = 'cm.fits'\n[sensor]\nkind = 'pixels'\nmask = 'wfsmask.fits'\nreference = 'wfsref.fits'";
    let mut controller = controller(&shell, rig).unwrap();
    controller
        .step(
            &reference.iter().zip(dark).map(|(share, dark)| (3e7 * share + dark) as f32).collect::<Vec<_>>(),
        )
        .unwrap();
    assert!(used > 3000 && controller.slopes().iter().all(|signal| signal.abs() < 1e-4 / used as f32));
}

#[test]
#[ignore = "needs ../shared"]
fn cacaos_map_of_slopes_meets_the_matrix_of_the_same_layout() {
    let shell = with_shared_files();
    shell.json("calibrate invert respM.fits --slope-mask WFSmask.fits --actuator-map DMmaskCTRL.fits --modes 114 --out cm.fits");
    // An actuator's own response stands in for a reference, so the matrix must lead back to that actuator.
    let (cell, (_, responses), (_, cells)) =
        (40, shell.read_fits("respM.fits"), shell.read_fits("DMmaskCTRL.fits"));
    shell.write_fits("wfsref-sh.fits", &[11, 22], responses[cell * 242..][..242].to_vec());
    write_windows(&shell, 92);
    let rig = "camera = { width = 44, height = 44 }\ncontrol.matrix = 'cm.fits'\nmirror.map = 'DMmaskCTRL.fits'\n\
               [sensor]\nsubapertures = 'windows.fits'\nreference = 'wfsref-sh.fits'\nslope_mask = 'WFSmask.fits'";
    let mut controller = controller(&shell, rig).unwrap();
    let command = controller.step(&[1u8; 44 * 44]).unwrap();
    let largest = (0..command.len()).max_by(|&a, &b| command[a].total_cmp(&command[b])).unwrap();
    assert!(largest == cells[..cell].iter().sum::<f64>() as usize && command[largest] > 0.3, "{command:?}");
}
