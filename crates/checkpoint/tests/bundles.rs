//! `data/sharded.*` was written by TensorFlow 2.22, with `SaveV2` and `MergeV2Checkpoints`, from the tensors below,
//! and `data/first_format.ckpt` from the same with `SaveSlices`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tfgraph_checkpoint::{Checkpoint, Writer, merge, write_whole};
use tfgraph_graph_ir::{Bytes, Code, Result, Tensor};

const FILES: [&str; 3] = ["sharded.index", "sharded.data-00000-of-00002", "sharded.data-00001-of-00002"];

fn data() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data")
}

fn tensors() -> [(&'static str, Tensor); 4] {
    [
        ("mask", Tensor::from_vec(&[2, 1], vec![true, false]).unwrap()),
        ("step", Tensor::scalar(7i64)),
        ("w", Tensor::from_vec(&[100, 4], (0..400).map(|value| value as f32).collect()).unwrap()),
        ("words", Tensor::from(["", "café", &"x".repeat(200)])),
    ]
}

fn in_memory() -> BTreeMap<PathBuf, Bytes> {
    FILES.iter().map(|file| (file.into(), std::fs::read(data().join(file)).unwrap().into())).collect()
}

fn read_all(files: BTreeMap<PathBuf, Bytes>) -> Result<Vec<Tensor>> {
    let checkpoint = Checkpoint::from_memory("sharded", files)?;
    checkpoint.names().map(|name| checkpoint.read(name)).collect()
}

#[test]
fn reads_shards_slices_and_strings() -> Result<()> {
    let checkpoint = Checkpoint::open(data().join("sharded"))?;
    assert!(checkpoint.names().eq(tensors().map(|(name, _)| name)));
    for (name, tensor) in tensors() {
        assert_eq!(checkpoint.read(name)?, tensor);
    }
    let across_slices = checkpoint.read_slice("w", &"100 4 69,2:1,2".parse()?)?;
    assert_eq!(across_slices, Tensor::from_vec(&[2, 2], vec![277f32, 278.0, 281.0, 282.0])?);
    assert_eq!(checkpoint.read("wordz").unwrap_err().code(), Code::NotFound);
    Ok(())
}

#[test]
fn writes_the_same_data_and_entries_as_tensorflow() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (parts, [mask, step, w, words]) = (["a", "b"].map(|name| folder.path().join("parts").join(name)), tensors());
    let mut first = Writer::create(&parts[0])?;
    first.add(step.0, &step.1)?;
    first.add(words.0, &words.1)?;
    first.add_slice(w.0, &"100 4 0,70:-".parse()?, &w.1.rows(0..70)?)?;
    first.finish()?;
    let mut second = Writer::create(&parts[1])?;
    second.add(mask.0, &mask.1)?;
    second.add_slice(w.0, &"100 4 70,30:-".parse()?, &w.1.rows(70..100)?)?;
    second.finish()?;
    merge(&parts, &folder.path().join("sharded"))?;

    let [ours, theirs] =
        [folder.path(), &data()].map(|folder| FILES.map(|file| std::fs::read(folder.join(file)).unwrap()));
    assert_eq!(ours[1..], theirs[1..]);
    // What follows the block of entries only locates it, with a key that TensorFlow shortens.
    let entries_len = theirs[0].len() - 48 - 20;
    assert_eq!(ours[0][..entries_len], theirs[0][..entries_len]);
    assert_eq!(std::fs::read_dir(folder.path().join("parts")).unwrap().count(), 0);
    Ok(())
}

#[test]
fn damage_is_reported_with_the_file() {
    assert_eq!(read_all(in_memory()).unwrap(), tensors().map(|(_, tensor)| tensor));
    for (path, clean) in in_memory().into_iter().filter(|(path, _)| path != Path::new(FILES[0])) {
        let flipped =
            (0..clean.len()).map(|at| Some([&clean[..at], &[clean[at] ^ 1], &clean[at + 1..]].concat().into()));
        for damaged in flipped.chain([None, Some(clean.slice(..clean.len() - 1))]) {
            let mut files = in_memory();
            files.remove(&path);
            files.extend(damaged.map(|bytes| (path.clone(), bytes)));
            assert!(read_all(files).unwrap_err().message().contains(path.to_str().unwrap()));
        }
    }
}

#[test]
fn unfinished_writer_leaves_nothing() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path().join("model"))?;
    writer.add("a", &Tensor::scalar(1))?;
    assert!(writer.add("a", &Tensor::scalar(2)).unwrap_err().message().contains("twice"));
    drop(writer);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    Ok(())
}

#[test]
fn overlapping_slices_do_not_pass_for_a_whole_tensor() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path().join("model"))?;
    for slice in ["4 0,2", "4 1,2"] {
        writer.add_slice("w", &slice.parse()?, &Tensor::from([1, 2]))?;
    }
    writer.finish()?;
    assert!(Checkpoint::open(folder.path().join("model"))?.read("w").unwrap_err().message().contains("overlap"));
    Ok(())
}

#[test]
fn reads_the_format_of_the_save_op() -> Result<()> {
    let checkpoint = Checkpoint::open(data().join("first_format.ckpt"))?;
    assert!(checkpoint.names().eq(tensors().map(|(name, _)| name)));
    for (name, tensor) in tensors() {
        assert_eq!(checkpoint.read(name)?, tensor);
    }
    for not_a_prefix in FILES {
        assert_eq!(Checkpoint::open(data().join(not_a_prefix)).err().unwrap().code(), Code::DataLoss);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn replaced_files_keep_their_modes() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let [model, part, text] = ["model", "part", "text"].map(|name| folder.path().join(name));
    let files = ["model.index", "model.data-00000-of-00001", "text"].map(|name| folder.path().join(name));
    let save = |prefix: &Path| Writer::create(prefix)?.finish();
    let modes = || files.each_ref().map(|file| file.metadata().unwrap().permissions().mode() & 0o777);
    save(&model)?;
    write_whole(&text, b"old")?;
    for (file, mode) in files.iter().zip([0o600, 0o440, 0o660]) {
        std::fs::set_permissions(file, PermissionsExt::from_mode(mode)).unwrap();
    }

    save(&model)?;
    write_whole(&text, b"new")?;
    assert_eq!(modes(), [0o600, 0o440, 0o660]);
    save(&part)?;
    merge(&[part], &model)?;
    assert_eq!(modes(), [0o600, 0o440, 0o660]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), files.len());
    Ok(())
}
