//! Updates a calibration folder.
//!
//! Each revision is a whole set of files in a folder of its own, under `history`, and is never changed.
//! The files at the top of the folder are copies of the current revision. Renaming `calibration.json` into
//! place is the one act that makes a revision current, so a crash at any moment leaves the old one or the new
//! one. Until then the new `calibration.json` stays in the draft folder, where it serves to tell the files
//! that have already been copied into place from the user's own.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Outcome;
use crate::config::{Calibration, Entry, Key, Step, checksum, key, key_of_file};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{make_folder, rename_new, write_new};

/// The number of revisions that are kept besides the current one.
const KEPT_REVISIONS: usize = 8;
/// The folder within `history` that holds the last bad result.
const REJECTED: &str = "revision-rejected";
const CHECKED: &str = "last-check";
/// The steps whose results hold for one set of sites only.
const AFTER_SITES: [Step; 5] = [Step::Scene, Step::Reference, Step::Interaction, Step::Invert, Step::Tune];

/// A calibration folder, locked against other calibrations. No change takes effect before
/// [`commit`](Self::commit).
pub struct Folder {
    path: PathBuf,
    lock: File,
    is_new: bool,
    is_updated: bool,
    committed: Calibration,
    /// The calibration with everything that has been staged.
    pub calibration: Calibration,
    /// The path at which each file of `calibration` can be read.
    pub paths: BTreeMap<String, PathBuf>,
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).map(drop).about(to.display())
}

/// Makes a hard link, or a copy on a file system that has no links.
fn link(from: &Path, to: &Path) -> Result<()> {
    fs::hard_link(from, to).or_else(|_| copy(from, to))
}

fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).about(path.display())
}

/// Writes the outcome's files into `folder`, in place of any of the same name, and returns their names.
fn write_files(outcome: &Outcome, folder: &Path) -> Result<Vec<String>> {
    fs::create_dir_all(folder).about(folder.display())?;
    let mut names = Vec::new();
    let mut cleared_path = |name: &str| {
        names.push(name.to_owned());
        _ = fs::remove_file(folder.join(name));
        folder.join(name)
    };
    for array in &outcome.arrays {
        array.write(&cleared_path(array.name), &outcome.stamp)?;
    }
    let (page, picture) = (outcome.page().into_bytes(), outcome.picture_name());
    let attachments = outcome.attachments.iter().map(|(name, content)| (*name, content));
    for (name, content) in attachments.chain([(picture.as_str(), &page)]) {
        write_new(&cleared_path(name), content)?;
    }
    Ok(names)
}

/// Removes the draft. If an update was cut short, the top-level files are first restored to the `committed`
/// revision.
fn discard_draft(folder: &Path, committed: &Calibration) -> Result<()> {
    let draft = folder.join(Calibration::HISTORY).join(Calibration::DRAFT);
    let revision_path = Calibration::revision_folder(folder, committed.revision);
    for (name, _) in Calibration::arriving(folder).iter().flat_map(Calibration::files) {
        let (plain, temporary) = (folder.join(name), draft.join("restored"));
        if !Calibration::has_arrived(folder, name) || committed.matches(name, &plain) {
            continue;
        }
        if committed.files().any(|(own, _)| own == name) {
            copy(&revision_path.join(name), &temporary)?;
            sync(&temporary)?;
            fs::rename(&temporary, &plain).about(plain.display())?;
        } else {
            fs::remove_file(&plain).about(plain.display())?;
        }
    }
    _ = fs::remove_dir_all(draft);
    Ok(())
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let is_new = make_folder(path)?;
        let lock = File::open(path).about(path.display())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::of(
                    ErrorKind::Busy,
                    format!("another calibration is under way in {}", path.display()),
                )
                .help("wait for it to end"));
            }
            Err(cause) => {
                tracing::warn!("{} cannot be locked against other calibrations: {cause}", path.display())
            }
            Ok(()) => {}
        }
        ensure!(
            !Calibration::is_foreign(path),
            "{} was not written by strehl, and is never overwritten", path.join(Calibration::FILE).display();
            "choose another folder"
        );
        let committed = Calibration::read(path)?.unwrap_or_default();
        // A process that was killed may have left a draft.
        discard_draft(path, &committed)?;
        let (paths, mut calibration) = (committed.locate(path), committed.clone());
        for entry in calibration.steps.values_mut() {
            let all = entry.files.clone().into_iter().chain(entry.removed.clone());
            let (present, removed) = all.partition(|(name, _)| paths.contains_key(name));
            entry.files = present;
            entry.removed = removed;
        }
        Ok(Self { path: path.into(), lock, is_new, is_updated: false, committed, calibration, paths })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The revision in force, without what has been staged.
    pub fn committed(&self) -> &Calibration {
        &self.committed
    }

    pub fn is_updated(&self) -> bool {
        self.is_updated
    }

    fn within_history(&self, name: &str) -> PathBuf {
        self.path.join(Calibration::HISTORY).join(name)
    }

    /// Fails if one of these names is taken by a file of the user's. Call it before a long measurement.
    pub fn claim<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        for name in names {
            let path = self.path.join(name);
            ensure!(
                path.symlink_metadata().is_err() || self.committed.wrote(&self.path, name),
                "{} was not written by the calibration in force, and is never overwritten", path.display();
                "move it away, or choose another folder with --out"
            );
        }
        Ok(())
    }

    /// Adds a good outcome to the next revision.
    pub fn stage(&mut self, outcome: &Outcome) -> Result<()> {
        let (draft, step) = (self.within_history(Calibration::DRAFT), outcome.step);
        let made = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let settings = outcome.settings.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
        let mut entry = Entry { made, figures: outcome.figures.clone(), settings, ..Entry::default() };
        for name in write_files(outcome, &draft)? {
            self.claim([name.as_str()])?;
            entry.files.insert(name.clone(), checksum(&draft.join(&name)).about(&name)?);
            self.paths.insert(name.clone(), draft.join(name));
        }

        let Calibration { steps, stale, .. } = &mut self.calibration;
        let has_new_sites = outcome.has_new_sites();
        match step {
            _ if has_new_sites => {
                steps.retain(|step, _| !matches!(step, Step::Spots | Step::Pupils));
                stale.extend(AFTER_SITES.into_iter().filter(|later| steps.remove(later).is_some()));
                stale.sort();
            }
            Step::Invert => _ = steps.remove(&Step::Tune),
            _ => {}
        }
        // What is measured replaces what was saved, and a new save adds to the old one.
        if let Some(saved) = steps.get_mut(&Step::Save) {
            saved.drop_keys(|key| Key::named(key).is_some_and(|key| outcome.outdates(key)));
            if step == Step::Latency || step == Step::Tune {
                saved.drop_keys(|key| key == key::calibration::delay_frames.name);
            }
            if step == Step::Tune {
                saved.drop_keys(|key| key == key::calibration::optical_gain.name);
            }
            // Filters for each mode hold only for the modes that they were made for, and only as a whole.
            let has_new_law = outcome.keys().any(|own| own == key::modal::taps.name);
            let by_mode: Vec<_> = saved.files.keys().filter_map(|name| key_of_file(name)).collect();
            saved.drop_keys(|name| {
                let is_outdated = has_new_law && step == Step::Tune && name != key::modal::limit.name
                    || (has_new_sites || step == Step::Invert) && by_mode.contains(&name);
                is_outdated && Key::named(name).is_some_and(Key::is_modal)
            });
            if step == Step::Save {
                entry.settings.append(&mut saved.settings);
                saved.files.retain(|name, _| key_of_file(name).is_some());
                entry.files.append(&mut saved.files);
            }
        }
        // A loop can run without tuning, so an outdated tuning is dropped and not marked as stale.
        stale.retain(|&other| other != step && other != Step::Tune);
        for files in steps.values_mut().flat_map(|other| [&mut other.files, &mut other.removed]) {
            files.retain(|name, _| !entry.files.contains_key(name));
        }
        // A step that revises an earlier step's file has taken it over, and must not lose it by running again.
        let inherited = steps.get(&step).filter(|_| step == Step::Tune).map(|old| old.files.clone());
        // Only a tuning that still has a modal law keeps its filters.
        let has_law = entry.settings.contains_key(key::modal::count.name);
        let is_kept =
            |name: &str| has_law || !key_of_file(name).and_then(Key::named).is_some_and(Key::is_modal);
        entry.files.extend(inherited.into_iter().flatten().filter(|(name, _)| is_kept(name)));
        steps.insert(step, entry);
        self.paths.retain(|name, _| self.calibration.files().any(|(kept, _)| kept == name));
        Ok(())
    }

    /// Leaves a saved live value out of the next revision.
    pub fn drop_saved(&mut self, key: &Key) {
        if let Some(saved) = self.calibration.steps.get_mut(&Step::Save) {
            saved.drop_keys(|name| name == key.name);
        }
        self.paths.retain(|name, _| self.calibration.files().any(|(kept, _)| kept == name));
    }

    /// Forgets the delay that was saved or that tuning found, since a pair has measured a newer one in its own folder.
    pub fn drop_delay(&mut self) {
        self.drop_saved(key::calibration::delay_frames);
        if let Some(tune) = self.calibration.steps.get_mut(&Step::Tune) {
            tune.figures.shift_remove("delay_frames");
        }
    }

    /// Saves a bad outcome or a check where no rig reads it, in place of the last of its kind. Returns the folder.
    pub fn set_aside(&self, outcome: &Outcome) -> Result<PathBuf> {
        let folder = self.within_history(if outcome.step == Step::Check { CHECKED } else { REJECTED });
        _ = fs::remove_dir_all(&folder);
        write_files(outcome, &folder).map(|_| folder)
    }

    /// Makes all that has been staged the current revision.
    pub fn commit(&mut self) -> Result<()> {
        let draft = self.within_history(Calibration::DRAFT);
        self.keep_committed()?;
        fs::create_dir_all(&draft).about(draft.display())?;
        for (name, path) in &self.paths {
            if *path == self.path.join(name) {
                // The top-level file may be the user's and may change again, so it is copied and not linked.
                copy(path, &draft.join(name))?;
            } else if !path.starts_with(&draft) {
                link(path, &draft.join(name))?;
            }
            sync(&draft.join(name))?;
        }
        let is_free = |revision: &u32| !Calibration::revision_folder(&self.path, *revision).exists();
        let newest = Calibration::history(&self.path).last().map_or(0, |newest| newest.revision);
        let revision = (newest.max(self.committed.revision)..u32::MAX).skip(1).find(is_free);
        self.calibration.revision = revision.ok_or(Error::new("the revisions' numbers are used up"))?;
        self.calibration.previous = Some(self.committed.revision).filter(|&revision| revision > 0);
        let record = draft.join(Calibration::FILE);
        write_new(&record, (serde_json::to_string_pretty(&self.calibration)? + "\n").as_bytes())?;
        sync(&record)?;
        let revision_path = Calibration::revision_folder(&self.path, self.calibration.revision);
        fs::rename(&draft, &revision_path).about(revision_path.display())?;
        self.switch_to(self.calibration.clone())?;
        self.prune();
        Ok(())
    }

    /// Copies the committed revision into the history if it is missing there, so that a folder that was
    /// copied without its history has a revision to go back to.
    fn keep_committed(&self) -> Result<()> {
        let revision_path = Calibration::revision_folder(&self.path, self.committed.revision);
        if self.committed.revision == 0 || revision_path.exists() {
            return Ok(());
        }
        fs::create_dir_all(&revision_path).about(revision_path.display())?;
        let names = self.committed.locate(&self.path).into_keys().chain([Calibration::FILE.into()]);
        names.into_iter().try_for_each(|name| copy(&self.path.join(&name), &revision_path.join(&name)))
    }

    /// Makes the previous revision current again. The one that it displaces stays in the history.
    pub fn undo(&mut self) -> Result<()> {
        let previous =
            self.committed.previous.map(|revision| Calibration::revision_folder(&self.path, revision));
        let Some(previous) = previous.map(|folder| Calibration::read(&folder)).transpose()?.flatten() else {
            return Err(Error::new(format!("{} keeps no earlier revision", self.path.display())));
        };
        let changed = previous.files().filter(|file| !self.committed.files().any(|own| own == *file));
        self.claim(changed.map(|file| file.0).filter(|name| !previous.matches(name, &self.path.join(name))))?;
        self.switch_to(previous)
    }

    /// Makes a revision of the history current, by copying its files to the top of the folder.
    fn switch_to(&mut self, next: Calibration) -> Result<()> {
        let (revision_path, temporary) = (
            Calibration::revision_folder(&self.path, next.revision),
            self.within_history(Calibration::DRAFT),
        );
        let is_ours = |name: &&str| self.claim([*name]).is_ok();
        let is_in_place = |name: &&str| next.matches(name, &self.path.join(name));
        let names = next.files().map(|file| file.0);
        let arriving: Vec<_> = names.filter(|name| !is_in_place(name) && is_ours(name)).collect();
        fs::create_dir_all(&temporary).about(temporary.display())?;
        // Everything that can fail for lack of disk space comes before the first top-level file changes.
        // Those files are copies and not links, so that writing into one cannot change the history.
        for name in arriving.iter().chain([&Calibration::FILE]) {
            copy(&revision_path.join(name), &temporary.join(name))?;
            sync(&temporary.join(name))?;
        }
        let place = |name: &str| {
            let (from, to) = (temporary.join(name), self.path.join(name));
            if to.exists() { fs::rename(from, &to).about(to.display()) } else { rename_new(&from, &to) }
        };
        // Copying takes time, in which the user may have put a file there.
        arriving.into_iter().filter(is_ours).try_for_each(place)?;
        match self.committed.revision {
            0 => rename_new(&temporary.join(Calibration::FILE), &self.path.join(Calibration::FILE))?,
            _ => place(Calibration::FILE)?,
        }
        for (name, _) in self.committed.files() {
            if !next.files().any(|(kept, _)| kept == name) && is_ours(&name) {
                _ = fs::remove_file(self.path.join(name));
            }
        }
        _ = sync(&self.path);
        _ = fs::remove_dir_all(temporary);
        self.paths = next.locate(&self.path);
        self.calibration = next.clone();
        self.committed = next;
        self.is_updated = true;
        Ok(())
    }

    /// Removes the oldest revisions, but nothing else that was put beside their files.
    fn prune(&self) {
        let history = Calibration::history(&self.path);
        for old in history
            .iter()
            .rev()
            .skip(KEPT_REVISIONS + 1)
            .filter(|old| Some(old.revision) != self.committed.previous)
        {
            let revision_path = Calibration::revision_folder(&self.path, old.revision);
            let names = old.files().map(|file| file.0).chain([Calibration::FILE]);
            for name in names {
                _ = fs::remove_file(revision_path.join(name));
            }
            _ = fs::remove_dir(revision_path);
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = discard_draft(&self.path, &self.committed);
        // These two folders are removed only if they are empty.
        _ = fs::remove_dir(self.path.join(Calibration::HISTORY));
        if self.is_new {
            _ = fs::remove_dir(&self.path);
        }
        // A child that another thread is starting shares the lock until it runs its program, so closing is not enough.
        _ = self.lock.unlock();
    }
}
