//! For `LD_PRELOAD`. While the file that `FULL_DISK` names exists, writes to files fail as on a full disk that
//! copies on write, and that file is made longer to show it.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::LazyLock;

const ENOSPC: c_int = 28;
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
    fn truncate(path: *const c_char, length: i64) -> c_int;
    fn __errno_location() -> *mut c_int;
}

/// Standard output and error are spared.
fn is_refused(descriptor: c_int) -> bool {
    static FLAG: LazyLock<CString> =
        LazyLock::new(|| CString::new(std::env::var("FULL_DISK").unwrap_or_default()).unwrap());
    let is_file = || {
        ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }).metadata().is_ok_and(|of| of.is_file())
    };
    let errno = unsafe { &mut *__errno_location() };
    let before = *errno;
    let is_refused = descriptor > 2 && is_file() && unsafe { truncate(FLAG.as_ptr(), 1) } == 0;
    *errno = if is_refused { ENOSPC } else { before };
    is_refused
}

/// Each takes a descriptor, where the data is, its length, and what is given in brackets.
macro_rules! guard {
    ($($name:ident($($offset:ident)?))+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(descriptor: c_int, data: *const c_void, length: usize $(, $offset: i64)?) -> isize {
            type Call = unsafe extern "C" fn(c_int, *const c_void, usize $(, $offset: i64)?) -> isize;
            static REAL: LazyLock<Call> = LazyLock::new(|| unsafe {
                std::mem::transmute(dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()))
            });
            if is_refused(descriptor) { -1 } else { unsafe { REAL(descriptor, data, length $(, $offset)?) } }
        }
    )+};
}

guard!(write() writev() pwrite(at) pwrite64(at) pwritev(at) pwritev64(at));
