//! What the command leaves on the disk.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use crate::{DIGITS, SCALE, Scratch, command, tfgraph};

fn names(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn what_is_replaced_keeps_its_mode() {
    let scratch = Scratch::new();
    let convert = || {
        tfgraph(&["convert", DIGITS, "-o", &scratch.path("graph.pb")]).unwrap();
        tfgraph(&["convert", SCALE, "-o", &scratch.path("model")]).unwrap();
    };
    let modes = [
        ("graph.pb", 0o600),
        ("model", 0o750),
        ("model/saved_model.pb", 0o640),
        ("model/variables", 0o700),
        ("model/variables/variables.index", 0o400),
    ];
    convert();
    for (name, mode) in modes {
        fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
    }
    convert();
    for (name, mode) in modes {
        assert_eq!(fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777, mode, "{name}");
    }
    assert_eq!(names(&scratch).len(), 2);
}

#[test]
fn a_signal_leaves_no_draft() {
    for signal in [2, 15] {
        let (source, destination) = (Scratch::new(), Scratch::new());
        tfgraph(&["convert", SCALE, "-o", &source.path("model")]).unwrap();
        // Copying a pipe that nobody writes to holds the command halfway.
        assert!(Command::new("mkfifo").arg(source.path("model/keras_metadata.pb")).status().unwrap().success());
        let mut child = command(&["convert", &source.path("model"), "-o", &destination.path("out")]).spawn().unwrap();
        while names(&destination).is_empty() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }

        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(names(&destination), [""; 0]);
    }
}
