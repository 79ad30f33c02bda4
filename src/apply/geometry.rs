//! Debezium's points and geometries, which come as records, in the forms that databases take.

use base64::prelude::*;
use serde::Deserialize;

use crate::model::{Cell, Type};

/// In PostGIS's extended binary, this bit of the type says that the SRID follows it.
const HAS_SRID: u8 = 0x20;

#[derive(Deserialize)]
struct Shape {
    x: Option<f64>,
    y: Option<f64>,
    wkb: Option<String>,
    srid: Option<u32>,
}

pub fn convert(json: &str, kind: &Type) -> Option<Cell> {
    let Shape { x, y, wkb, srid } = serde_json::from_str(json).ok()?;
    if *kind == Type::Point {
        // A plain point has no place for an SRID.
        return x
            .zip(y)
            .filter(|_| srid.unwrap_or(0) == 0)
            .map(|(x, y)| Cell::text(format!("({x:?},{y:?})")));
    }
    let mut wkb = BASE64_STANDARD.decode(wkb?).ok().filter(|wkb| wkb.len() >= 9)?;
    if *kind == (Type::Geometry { text: true }) {
        let srid = srid.map(|srid| format!("SRID={srid};")).unwrap_or_default();
        return Some(Cell::text(srid + &Cell::Bytes(wkb.into()).to_text()[2..]));
    }
    let flags = if wkb[0] == 1 { 4 } else { 1 };
    if wkb[flags] & HAS_SRID != 0 {
        wkb[flags] &= !HAS_SRID;
        wkb.drain(5..9);
    }
    Some(Cell::Bytes([&srid.unwrap_or(0).to_le_bytes()[..], &wkb].concat().into()))
}
