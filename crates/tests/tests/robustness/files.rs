//! A graph reads only under its model's folder, and writes nothing unless allowed.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tfgraph_session::{Bytes, Code, Model, SavedModel, SessionOptions, Tensor};

/// Every op that touches a file.
const GRAPH: &str = r#"
    input path: str[]
    read = ReadFile(path)
    restore = RestoreV2(path, ["x"], [""]) dtypes=[f32]
    table = HashTableV2() key_dtype=str value_dtype=i64
    fill = InitializeTableFromTextFileV2(table, path) key_index=-2 value_index=-1
    write = WriteFile(path, "text")
    save = SaveV2(path, ["x"], [""], 1.5)
    input paths: str[1]
    merge = MergeV2Checkpoints(paths, path)
"#;

/// The folders `model`, with the graph, and `other`. Each has a text file `words` and a checkpoint `saved`.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        for folder in ["model", "other"] {
            fs::create_dir(this.at(folder)).unwrap();
            fs::write(this.at(folder).join("words"), "red\n").unwrap();
        }
        fs::write(this.at("model/graph"), GRAPH).unwrap();
        for prefix in ["model/saved", "other/saved"] {
            assert_eq!(this.run("save", prefix, &[""]), None);
        }
        this
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// How running one op on one path fails, if it does.
    fn run(&self, op: &str, path: &str, writable: &[&str]) -> Option<Code> {
        let mut options = SessionOptions::default();
        options.files.writable.extend(writable.iter().map(|folder| self.at(folder)));
        let model = SavedModel::start(Model::open(self.at("model/graph")).unwrap(), options).unwrap();
        let text = |path: &str| Bytes::from(self.at(path).into_os_string().into_encoded_bytes());
        let feeds = [("path", Tensor::scalar(text(path))), ("paths", Tensor::vector(vec![text("other/saved")]))];
        model.session().run_targets(&feeds, &[], &[op]).err().map(|error| error.code())
    }

    fn listing(&self) -> Vec<PathBuf> {
        let entries = ["", "model", "other"].into_iter().flat_map(|folder| fs::read_dir(self.at(folder)).unwrap());
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }
}

const DENIED: Option<Code> = Some(Code::PermissionDenied);

#[test]
fn no_path_leads_out_of_the_folder() {
    let folders = Folders::new();
    symlink("../other", folders.at("model/door")).unwrap();
    for suffix in ["words", "saved.index", "saved.data-00000-of-00001"] {
        symlink(format!("../other/{suffix}"), folders.at(&format!("model/linked_{suffix}"))).unwrap();
        symlink(suffix, folders.at(&format!("model/alias_{suffix}"))).unwrap();
    }
    for (op, file) in [("read", "words"), ("fill", "words"), ("restore", "saved")] {
        for inside in ["model/", "model/alias_", "other/../model/"] {
            assert_eq!(folders.run(op, &format!("{inside}{file}"), &[]), None, "{op} {inside}");
        }
        for outside in ["other/", "model/../other/", "model/door/", "model/linked_", "model/none/../../other/", "model"]
        {
            assert_eq!(folders.run(op, &format!("{outside}{file}"), &[]), DENIED, "{op} {outside}");
        }
    }
}

#[test]
fn a_shard_cannot_be_a_link_out_of_the_folder() {
    let (folders, shard) = (Folders::new(), "saved.data-00000-of-00001");
    fs::remove_file(folders.at("model").join(shard)).unwrap();
    symlink(folders.at("other").join(shard), folders.at("model").join(shard)).unwrap();
    assert_eq!(folders.run("restore", "model/saved", &[]), DENIED);
}

#[test]
fn nothing_is_written_outside_the_writable_folders() {
    let folders = Folders::new();
    symlink("../other", folders.at("model/door")).unwrap();
    let before = folders.listing();
    for op in ["write", "save", "merge"] {
        assert_eq!(folders.run(op, "model/new", &[]), DENIED);
        for outside in ["other/new", "model/door/new", "model/../new", "model/none/../../new", "model"] {
            assert_eq!(folders.run(op, outside, &["model"]), DENIED, "{op} {outside}");
        }
    }
    assert_eq!(folders.run("merge", "model/new", &["model"]), DENIED, "merging moves its sources");
    assert_eq!(folders.listing(), before);

    symlink("../other/words", folders.at("model/link")).unwrap();
    assert_eq!(folders.run("write", "model/link", &["model"]), None);
    assert_eq!(fs::read_to_string(folders.at("other/words")).unwrap(), "red\n");
}

#[test]
fn a_model_of_links_into_a_cache_loads() {
    let (cache, original) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("models/scale"));
    let (blobs, model) = (cache.path().join("blobs"), cache.path().join("snapshot"));
    [&blobs, &model.join("variables")].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let files = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    for (number, file) in files.into_iter().enumerate() {
        let blob = blobs.join(number.to_string());
        fs::copy(original.join(file), &blob).unwrap();
        symlink(blob, model.join(file)).unwrap();
    }
    assert!(SavedModel::load(model).unwrap().signatures().contains_key("serving_default"));
}
