//! From an image in the source's terms to a row in the target's.

use std::sync::Arc;

use super::names::{self, Miss};
use super::route::{Destination, TABLE_IN_KEY};
use crate::format::debezium::Reading;
use crate::model::{Column, Fault, Field, Image, Shape, SharedRow, Type, Zone};

const MAX_REMEMBERED: usize = 256;

/// How the shapes that one route has met fit its table.
pub struct Bindings {
    same_types: bool,
    max_name_bytes: usize,
    known: Vec<Binding>,
}

struct Binding {
    shape: Arc<Shape>,
    /// For each field its column, unless it has none to go to.
    places: Vec<Option<(usize, Reading)>>,
    /// Why the shape does not fit as a whole. Its key may still be of use.
    fault: Option<Fault>,
    /// The fields are the columns, in their order, and need no reading.
    is_verbatim: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Key,
}

impl Bindings {
    pub fn new(same_types: bool, max_name_bytes: usize) -> Self {
        Self { same_types, max_name_bytes, known: Vec::new() }
    }

    pub fn row(
        &mut self,
        image: &Image,
        part: Part,
        destination: &Destination,
    ) -> Result<SharedRow, Box<Fault>> {
        let binding = self.binding(&image.shape, destination);
        if let (Some(fault), Part::Whole) = (&binding.fault, part) {
            return Err(fault.clone().into());
        }
        let columns = &destination.table.columns;
        if binding.is_verbatim && part == Part::Whole {
            return Ok(image.cells.clone());
        }
        let mut shared = destination.absent_row();
        let row = Arc::make_mut(&mut shared);
        for (cell, place) in image.cells.iter().zip(&binding.places) {
            if let Some((column, reading)) = place
                && (part == Part::Whole || destination.key.columns.contains(column))
            {
                row[*column] =
                    reading.read(cell).ok_or_else(|| unknown_encoding(&columns[*column], destination))?;
            }
        }
        Ok(shared)
    }

    fn binding(&mut self, shape: &Arc<Shape>, destination: &Destination) -> &Binding {
        if let Some(index) = self.known.iter().rposition(|binding| Arc::ptr_eq(&binding.shape, shape)) {
            return &self.known[index];
        }
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let mut binding =
            Binding { shape: shape.clone(), places: Vec::new(), fault: None, is_verbatim: false };
        for field in &shape.fields {
            let place = self.place(field, &binding, destination).unwrap_or_else(|fault| {
                binding.fault.get_or_insert(*fault);
                None
            });
            binding.places.push(place);
        }
        let verbatim = (0..destination.table.columns.len()).map(|column| Some((column, Reading::AsItIs)));
        binding.is_verbatim = binding.places.iter().cloned().eq(verbatim);
        self.known.push(binding);
        &self.known[self.known.len() - 1]
    }

    fn place(
        &self,
        field: &Field,
        so_far: &Binding,
        destination: &Destination,
    ) -> Result<Option<(usize, Reading)>, Box<Fault>> {
        let (Destination { table, label, key, .. }, name) = (destination, &field.name);
        let refuse = |code, message: String| Err(Fault::of_table(code, message).in_column(name).into());
        let names = table.columns.iter().map(|column| column.name.as_str());
        let index = match (names::find(names, name, self.max_name_bytes), &key.columns[..]) {
            (Ok(index), _) => index,
            (_, [only]) if name.is_empty() => *only,
            _ if name == TABLE_IN_KEY => return Ok(None),
            (Err(Miss::Unknown), _) => {
                return refuse("no_column", format!("`{label}` has no column `{name}`; add it to the table"));
            }
            (Err(Miss::Ambiguous), _) => {
                return refuse(
                    "no_column",
                    format!("`{label}` has several columns like `{name}`; give one exactly that name"),
                );
            }
        };
        let column = &table.columns[index];
        if let Some(earlier) =
            so_far.places.iter().position(|place| place.as_ref().is_some_and(|place| place.0 == index))
        {
            let (other, column) = (&so_far.shape.fields[earlier].name, &column.name);
            return refuse(
                "collision",
                format!("the fields `{other}` and `{name}` would both go to `{column}` in `{label}`"),
            );
        }
        match (&field.kind, &column.kind) {
            _ if column.generated && !key.columns.contains(&index) => Ok(None),
            (Some(Type::Timestamp { zone: sent, .. }), Type::Timestamp { zone, .. })
                if zone != sent && *zone != Zone::Either =>
            {
                let has = if *sent == Zone::With { "with" } else { "without" };
                let advice = format!(
                    "storing it would mean guessing a zone; make the column a timestamp {has} time zone"
                );
                refuse(
                    "time_zone",
                    format!(
                        "`{name}` comes {has} a time zone and is {} in `{label}`, so {advice}",
                        column.declared
                    ),
                )
            }
            (Some(_), _) => Ok(Some((index, Reading::AsItIs))),
            (None, kind) => Ok(Some((index, Reading::of(kind, self.same_types)))),
        }
    }
}

fn unknown_encoding(Column { name, declared, .. }: &Column, destination: &Destination) -> Box<Fault> {
    let message = format!(
        "without a schema, the records do not say how `{name}` ({declared}) of `{}` is encoded; set \
         `source.same_types_as_target: true` if the source's columns have the target's types and Debezium's \
         encodings are its defaults, or set `value.converter.schemas.enable=true` on the connector",
        destination.label
    );
    Fault::of_table("unknown_encoding", message).in_column(name).into()
}
