//! Putting a checkpoint in the place of another, so that at every moment the one or the other can be restored.
//!
//! No rename replaces several files at once. But the names of the shards follow from the count that the index states.
//! So the new shards are first linked under the names of a larger count, and an index with that count replaces the
//! old one. Then no index names the old shards, and they can be replaced.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tfgraph_graph_ir::{Error, Result};

use crate::draft::{Draft, folder_of, inherit_access, sync_folder, uninterrupted};
use crate::files::{draft, index_path, shard_path};
use crate::index::Index;

/// One change to a folder, which is whole or has not happened.
enum Step {
    Link(PathBuf, PathBuf),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    /// Keeps the later steps from reaching the disk before the earlier ones.
    Sync,
}

/// Moves `shards`, whose bytes are on the disk, to `prefix`, and writes their index.
pub(crate) fn install(index: Index, shards: &[PathBuf], prefix: &Path) -> Result<()> {
    uninterrupted(|| {
        let plan = Plan::new(index, shards, prefix)?;
        plan.steps.iter().try_for_each(|step| plan.take(step))
    })
}

struct Plan<'a> {
    prefix: &'a Path,
    steps: Vec<Step>,
    /// The indexes that the steps rename.
    drafts: Vec<Draft>,
}

impl<'a> Plan<'a> {
    /// Does all that needs room on the disk, and changes nothing at `prefix`.
    fn new(mut index: Index, shards: &[PathBuf], prefix: &'a Path) -> Result<Self> {
        let mut plan = Self { prefix, steps: Vec::new(), drafts: Vec::new() };
        let count = index.shard_count;
        let numbered = || (0..).zip(shards.iter().cloned());
        for (shard, path) in numbered() {
            inherit_access(&path, &shard_path(prefix, shard, count)).map_err(|error| Error::io(&path, error))?;
        }

        // A save that was killed may have left the checkpoint under the first of these counts.
        let mut interim_counts = count + 1..count + 1;
        if index_path(prefix).exists() && shards.iter().all(|shard| can_link(shard, prefix)) {
            while shard_path(prefix, 0, interim_counts.end).symlink_metadata().is_ok() {
                interim_counts.end += 1;
            }
            index.shard_count = interim_counts.end;
            interim_counts.end += 1;
            let links = numbered().map(|(shard, path)| Step::Link(path, shard_path(prefix, shard, index.shard_count)));
            plan.steps.extend(links);
            plan.replace_index(&index)?;
        }

        index.shard_count = count;
        plan.steps.extend(numbered().map(|(shard, path)| Step::Rename(path, shard_path(prefix, shard, count))));
        plan.replace_index(&index)?;
        // Backward, so that the next save finds what a kill leaves. A set that has its last shard is not ours.
        for interim in interim_counts.rev().filter(|&interim| !shard_path(prefix, interim - 1, interim).exists()) {
            plan.steps.extend((0..count).rev().map(|shard| Step::Remove(shard_path(prefix, shard, interim))));
        }
        Ok(plan)
    }

    fn replace_index(&mut self, index: &Index) -> Result<()> {
        let path = index_path(self.prefix);
        let (draft, mut file) = draft(&path)?;
        file.write_all(&index.encode()).and_then(|()| file.sync_all()).map_err(|error| Error::io(&path, error))?;
        self.steps.extend([Step::Sync, Step::Rename(draft.path().into(), path), Step::Sync]);
        self.drafts.push(draft);
        Ok(())
    }

    fn take(&self, step: &Step) -> Result<()> {
        match step {
            Step::Link(from, to) => fs::hard_link(from, to).map_err(|error| Error::io(to, error))?,
            Step::Rename(from, to) => fs::rename(from, to).map_err(|error| Error::io(to, error))?,
            // The checkpoint is complete whether or not this succeeds.
            Step::Remove(path) => drop(fs::remove_file(path)),
            Step::Sync => sync_folder(folder_of(self.prefix)),
        }
        Ok(())
    }
}

/// Some file systems, such as FAT and most that mount an object store, have no hard links.
fn can_link(shard: &Path, prefix: &Path) -> bool {
    Draft::folder(&index_path(prefix)).is_ok_and(|trial| fs::hard_link(shard, trial.path().join("link")).is_ok())
}

#[cfg(test)]
mod tests {
    use tfgraph_graph_ir::Tensor;

    use super::*;
    use crate::{Checkpoint, Writer};

    fn save(prefix: &Path, value: i32) {
        let mut writer = Writer::create(prefix).unwrap();
        writer.add("value", &Tensor::from([value; 3])).unwrap();
        writer.finish().unwrap();
    }

    fn restore(prefix: &Path) -> i32 {
        Checkpoint::open(prefix).unwrap().read("value").unwrap().as_slice().unwrap()[0]
    }

    /// Saves over `prefix` as a process does that is killed after so many steps. Says whether that was all of them.
    fn save_until(steps: usize, prefix: &Path, value: i32) -> bool {
        let source = prefix.with_file_name("parts").join("new");
        save(&source, value);
        let index = Checkpoint::open(&source).unwrap().index;
        let plan = Plan::new(index, &[shard_path(&source, 0, 1)], prefix).unwrap();
        plan.steps.iter().take(steps).for_each(|step| plan.take(step).unwrap());
        fs::remove_dir_all(folder_of(&source)).unwrap();
        steps >= plan.steps.len()
    }

    #[test]
    fn a_save_that_stops_at_any_step_leaves_the_old_checkpoint_or_the_new() {
        const MOST_STEPS: usize = 10;
        for (first, second) in (0..=MOST_STEPS).flat_map(|first| (0..=MOST_STEPS).map(move |second| (first, second))) {
            let folder = tempfile::tempdir().unwrap();
            let prefix = folder.path().join("model");
            save(&prefix, 1);
            assert!(save_until(first, &prefix, 2) || first < MOST_STEPS);
            let survivor = restore(&prefix);
            assert!(survivor == 2 || survivor == 1 && first < MOST_STEPS);
            save_until(second, &prefix, 3);
            assert!([survivor, 3].contains(&restore(&prefix)));

            save(&prefix, 4);
            assert_eq!(restore(&prefix), 4);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "after {first} and {second} steps");
        }
    }
}
