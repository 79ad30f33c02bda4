//! The ledger's binary form: parts one after another, each after its length, which is -1 for none.

use bytes::{Buf, BufMut, Bytes};

pub fn put_part(out: &mut impl BufMut, part: Option<&[u8]>) {
    out.put_i32(part.map_or(-1, |bytes| bytes.len() as i32));
    out.put_slice(part.unwrap_or_default());
}

/// The outer `None` means that `packed` is cut short.
pub fn take_part(packed: &mut Bytes) -> Option<Option<Bytes>> {
    match usize::try_from(packed.try_get_i32().ok()?) {
        Ok(length) => (length <= packed.len()).then(|| Some(packed.split_to(length))),
        Err(_) => Some(None),
    }
}

pub fn put_text(out: &mut impl BufMut, text: Option<&str>) {
    put_part(out, text.map(str::as_bytes));
}

pub fn take_text(packed: &mut Bytes) -> Option<Option<String>> {
    take_part(packed)?.map(|bytes| String::from_utf8(bytes.to_vec())).transpose().ok()
}
