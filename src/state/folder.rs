//! A member's own folder, which also gives it a name that outlives the process.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub struct Folder {
    path: PathBuf,
    member: String,
    _lock: File,
}

impl Folder {
    /// Takes the first folder that no running member has, so that members can share a topology file.
    pub fn claim(state_dir: &Path, task: &str) -> io::Result<Self> {
        for number in 1.. {
            let path = state_dir.join(task).join(format!("member-{number}"));
            fs::create_dir_all(&path)?;
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { member: member_name(&path.join("name"))?, path, _lock: lock }),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        unreachable!("there is always another number")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn member(&self) -> &str {
        &self.member
    }
}

fn member_name(file: &Path) -> io::Result<String> {
    let known = fs::read_to_string(file)
        .ok()
        .and_then(|text| u32::from_str_radix(text.strip_prefix("member-")?, 16).ok());
    let name = format!("member-{:08x}", known.unwrap_or_else(|| fastrand::u32(..)));
    known.map_or_else(|| fs::write(file, &name), |_| Ok(())).map(|()| name)
}
