use std::fs;
use std::path::{Path, PathBuf};

use crate::calibrate::{Array, Folder, Outcome};
use crate::config::{Calibration, Config, Origin, Step, Values};
use crate::formats::ImageReader;
use crate::pipeline::Stamp;

fn outcome(step: Step, name: &'static str, value: f32) -> Outcome {
    let mut outcome = Outcome::new(step, Stamp::default());
    outcome.arrays.push(Array::real(name, &[1], vec![value]));
    outcome
}

fn keep(path: &Path, outcome: Outcome) {
    let mut folder = Folder::open(path).unwrap();
    folder.stage(&outcome).and_then(|()| folder.commit()).unwrap();
}

fn value(path: impl AsRef<Path>) -> f64 {
    ImageReader::open(path.as_ref()).unwrap().read_all(|value| value).unwrap()[0]
}

/// The rig of this text, beside the folder `calibration`.
fn rig(place: &Path, text: &str) -> crate::error::Result<Config> {
    fs::write(place.join("rig.toml"), format!("version = 1\n{text}")).unwrap();
    Config::load(&Origin::File(place.join("rig.toml")), &[])
}

fn dark_in_force(place: &Path) -> f64 {
    let Some(Values::File(path)) = rig(place, "").unwrap().pixels.dark else { panic!("there is no dark") };
    value(path)
}

#[test]
fn undo_goes_back_through_the_revisions_that_are_kept() {
    let place = tempfile::tempdir().unwrap();
    (1..=12).for_each(|value| keep(place.path(), outcome(Step::Dark, "dark.fits", value as f32)));
    let mut folder = Folder::open(place.path()).unwrap();
    let earlier = std::iter::from_fn(|| folder.undo().ok().map(|()| value(place.path().join("dark.fits"))));
    assert_eq!(earlier.collect::<Vec<_>>(), [11.0, 10.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0]);
}

#[test]
fn an_update_that_is_cut_short_leaves_the_old_revision_in_force() {
    let place = tempfile::tempdir().unwrap();
    let path = place.path().join("calibration");
    keep(&path, outcome(Step::Dark, "dark.fits", 1.0));
    let record = fs::read(path.join(Calibration::FILE)).unwrap();
    Folder::open(&path).unwrap().stage(&outcome(Step::Dark, "dark.fits", 2.0)).unwrap();
    assert_eq!([value(path.join("dark.fits")), dark_in_force(place.path())], [1.0, 1.0]);

    // As if the process had died just before its last rename.
    keep(&path, outcome(Step::Dark, "dark.fits", 3.0));
    let draft = path.join(Calibration::HISTORY).join(Calibration::DRAFT);
    fs::create_dir(&draft).unwrap();
    fs::rename(path.join(Calibration::FILE), draft.join(Calibration::FILE)).unwrap();
    fs::write(path.join(Calibration::FILE), record).unwrap();
    assert_eq!([value(path.join("dark.fits")), dark_in_force(place.path())], [3.0, 1.0]);
    drop(Folder::open(&path).unwrap());
    assert_eq!([value(path.join("dark.fits")), dark_in_force(place.path())], [1.0, 1.0]);
    keep(&path, outcome(Step::Dark, "dark.fits", 4.0));
    assert_eq!(dark_in_force(place.path()), 4.0);
}

#[test]
fn a_folder_has_one_calibration_at_a_time() {
    let place = tempfile::tempdir().unwrap();
    let _first = Folder::open(place.path()).unwrap();
    assert!(Folder::open(place.path()).err().unwrap().message.contains("another calibration"));
}

#[test]
fn the_users_own_files_are_never_overwritten_or_removed() {
    let place = tempfile::tempdir().unwrap();
    let (dark, reference) = (place.path().join("dark.fits"), place.path().join("reference.fits"));
    fs::write(&dark, "mine").unwrap();
    let refusal =
        Folder::open(place.path()).unwrap().stage(&outcome(Step::Dark, "dark.fits", 1.0)).unwrap_err();
    assert!(refusal.message.contains("never overwritten") && fs::read_dir(&place).unwrap().count() == 1);

    keep(place.path(), outcome(Step::Reference, "reference.fits", 1.0));
    fs::remove_file(&reference).and_then(|()| fs::write(&reference, "mine")).unwrap();
    keep(place.path(), outcome(Step::Latency, "other.fits", 1.0));
    keep(place.path(), outcome(Step::Spots, "subapertures.fits", 1.0));
    assert_eq!([dark, reference].map(|path| fs::read_to_string(path).unwrap()), ["mine", "mine"]);
}

/// A folder whose revisions 1 and 2 have darks of those values.
fn two_darks() -> (tempfile::TempDir, PathBuf) {
    let place = tempfile::tempdir().unwrap();
    let path = place.path().join("calibration");
    for value in [1.0, 2.0] {
        keep(&path, outcome(Step::Dark, "dark.fits", value));
    }
    (place, path)
}

fn put_back_dark(path: &Path, revision: u32) {
    fs::copy(Calibration::revision_folder(path, revision).join("dark.fits"), path.join("dark.fits")).unwrap();
}

#[test]
fn a_file_put_back_from_another_revision_is_used_and_never_overwritten() {
    let (place, path) = two_darks();
    let on_disk_and_in_force = || [value(path.join("dark.fits")), dark_in_force(place.path())];
    put_back_dark(&path, 1);
    assert_eq!(on_disk_and_in_force(), [1.0, 1.0]);
    keep(&path, outcome(Step::Latency, "other.fits", 0.0));
    assert_eq!(on_disk_and_in_force(), [1.0, 1.0]);
    let refusal = Folder::open(&path).unwrap().stage(&outcome(Step::Dark, "dark.fits", 3.0)).unwrap_err();
    assert!(refusal.message.contains("never overwritten"));

    // The third revision was made while the user's dark was in place, and has a copy of that one.
    put_back_dark(&path, 2);
    assert_eq!(on_disk_and_in_force(), [2.0, 2.0]);
    keep(&path, outcome(Step::Latency, "other.fits", 0.0));
    assert_eq!(on_disk_and_in_force(), [2.0, 2.0]);
}

#[test]
fn a_file_put_back_from_an_undone_revision_is_used() {
    let (place, path) = two_darks();
    // A file that is already what the undo would bring does not stand in its way.
    put_back_dark(&path, 1);
    Folder::open(&path).unwrap().undo().unwrap();
    put_back_dark(&path, 2);
    assert_eq!(dark_in_force(place.path()), 2.0);
}

#[test]
fn a_file_that_was_away_during_another_step_is_used_when_it_is_back() {
    let (place, path) = two_darks();
    fs::remove_file(path.join("dark.fits")).unwrap();
    keep(&path, outcome(Step::Latency, "other.fits", 0.0));
    assert_eq!(rig(place.path(), "").unwrap().pixels.dark, None);
    put_back_dark(&path, 2);
    assert_eq!(dark_in_force(place.path()), 2.0);
    keep(&path, outcome(Step::Latency, "other.fits", 0.0));
    assert_eq!(dark_in_force(place.path()), 2.0);
}

#[test]
fn a_folder_copied_without_its_history_is_used_and_updated() {
    let place = tempfile::tempdir().unwrap();
    let path = place.path().join("calibration");
    keep(&path, outcome(Step::Dark, "dark.fits", 1.0));
    fs::remove_dir_all(path.join(Calibration::HISTORY)).unwrap();
    assert_eq!(dark_in_force(place.path()), 1.0);
    keep(&path, outcome(Step::Dark, "dark.fits", 2.0));
    assert_eq!(dark_in_force(place.path()), 2.0);
    Folder::open(&path).unwrap().undo().unwrap();
    assert_eq!(dark_in_force(place.path()), 1.0);
}

#[test]
fn a_key_that_the_rig_sets_wins_even_at_its_default() {
    let place = tempfile::tempdir().unwrap();
    let mut spots = outcome(Step::Spots, "subapertures.fits", 1.0);
    spots.settings.push((crate::config::key::pixels::threshold.name, 7.5.into()));
    keep(&place.path().join("calibration"), spots);
    let taken = |text| {
        rig(place.path(), text).map(|rig| (rig.pixels.threshold, rig.sensor.subapertures.is_some())).unwrap()
    };
    assert_eq!(taken(""), (7.5, true));
    assert_eq!(taken("pixels.threshold = 0"), (0.0, true));
    assert_eq!(taken("sensor.pupils = 'mine.fits'"), (7.5, false));
    assert!(
        rig(place.path(), "calibration.folder = 'other'")
            .unwrap_err()
            .message
            .contains("holds no calibration")
    );
}

#[test]
fn new_sites_make_the_later_steps_stale_until_each_is_run_again() {
    let place = tempfile::tempdir().unwrap();
    let path = place.path().join("calibration");
    let later = || {
        [outcome(Step::Reference, "reference.fits", 1.0), outcome(Step::Invert, "control_matrix.fits", 1.0)]
    };
    later().into_iter().for_each(|outcome| keep(&path, outcome));
    keep(&path, outcome(Step::Spots, "subapertures.fits", 1.0));
    assert!(!path.join("reference.fits").exists());
    for (outcome, wanted) in later()
        .into_iter()
        .zip(["run `strehl calibrate reference`, then `", "run `strehl calibrate invert`;"])
    {
        assert!(rig(place.path(), "").unwrap_err().help.unwrap().starts_with(wanted));
        keep(&path, outcome);
    }
    assert!(rig(place.path(), "").unwrap().control.matrix.is_some());
}
