//! A disk that a test can fill for the processes that it starts, with no right to mount one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Disk {
    folder: PathBuf,
}

impl Disk {
    /// The library lies in the folder, where a server that runs as another user can read it.
    pub fn new(folder: &Path) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/servers/full_disk.rs");
        let mut rustc = Command::new("rustc");
        rustc
            .args(["--edition=2024", "--crate-type=cdylib", "-Dwarnings", "--out-dir"])
            .args([folder, &source]);
        assert!(rustc.status().unwrap().success());
        Self { folder: folder.into() }
    }

    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [("LD_PRELOAD", self.folder.join("libfull_disk.so")), ("FULL_DISK", self.flag())]
    }

    fn flag(&self) -> PathBuf {
        self.folder.join("full")
    }

    pub fn fill(&self) {
        fs::write(self.flag(), "").unwrap();
        fs::set_permissions(self.flag(), fs::Permissions::from_mode(0o666)).unwrap();
    }

    pub fn has_refused(&self) -> bool {
        fs::metadata(self.flag()).unwrap().len() > 0
    }

    pub fn free(&self) {
        fs::remove_file(self.flag()).unwrap();
    }
}
