//! From an image in the source's terms to a row in the target's, through the table's rules.

use std::sync::Arc;

use indexmap::IndexMap;

use super::TableRules;
use super::names::{self, Miss};
use super::route::{Destination, TABLE_IN_KEY};
use crate::format::Reading;
use crate::model::limits::COLUMNS;
use crate::model::{Cell, Class, Column, Fault, Field, Image, Shape, SharedRow, Step, Type, Zone, time};
use crate::rules::{Expression, Unevaluable};
use crate::target::{Alteration, Capabilities};

const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_FIELDS: usize = 10 * COLUMNS;

/// An error is the table's.
type Result<T> = std::result::Result<T, Box<Fault>>;

/// How the shapes that one route has met fit its table.
#[derive(Clone)]
pub struct Bindings {
    rules: Arc<TableRules>,
    same_types: bool,
    target: Capabilities,
    known: Vec<Binding>,
    /// The fields that have no column, under the names that they would have there.
    pub unknown: IndexMap<String, Field>,
}

#[derive(Clone)]
struct Binding {
    shape: Arc<Shape>,
    /// For each field the column of its name, if there is one.
    places: Vec<Option<Place>>,
    /// For each column the field that it stores.
    fields: Vec<Option<usize>>,
    /// For each column, whether it follows a document that has no field for it.
    takes_others: Vec<bool>,
    /// Why the shape does not fit as a whole. Its key may still be of use.
    fault: Option<Box<Fault>>,
    /// The fields are the columns, in their order, and need no reading.
    is_verbatim: bool,
}

#[derive(Clone, PartialEq)]
struct Place {
    column: usize,
    reading: Reading,
    /// Otherwise the column only tells rules how to read the field.
    is_stored: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Key,
}

/// What `where` makes of an image.
pub enum Filtered {
    In,
    Out,
    /// None of the values that it reads has changed.
    AsBefore,
    Faulty(Box<Fault>),
}

impl Bindings {
    pub fn new(rules: &Arc<TableRules>, same_types: bool, target: &Capabilities) -> Self {
        Self {
            rules: rules.clone(),
            same_types,
            target: target.clone(),
            known: Vec::new(),
            unknown: IndexMap::new(),
        }
    }

    /// For when the table has more columns.
    pub fn forget(&mut self) {
        (self.known, self.unknown) = Default::default();
    }

    /// It has met more fields without a column than one record may have.
    pub fn is_swamped(&self) -> bool {
        self.unknown.len() > COLUMNS
    }

    /// The source's type for a column, in an image that has been bound.
    pub fn kind_for<'a>(&self, image: &'a Image, column: usize) -> Option<&'a Type> {
        let binding = self.known.iter().rfind(|binding| Arc::ptr_eq(&binding.shape, &image.shape))?;
        image.shape.fields[binding.fields[column]?].kind.as_ref()
    }

    /// A column that cannot be computed is the row's fault, and goes into `fault`.
    pub fn row(
        &mut self,
        image: &Image,
        part: Part,
        destination: &Destination,
        fault: &mut Option<Box<Fault>>,
    ) -> Result<SharedRow> {
        let index = self.bind(&image.shape, destination);
        let (binding, table) = (&self.known[index], &destination.table);
        match (&binding.fault, part) {
            (Some(fault), Part::Whole) => return Err(fault.clone()),
            (None, Part::Whole) if binding.is_verbatim => return Ok(image.cells.clone()),
            _ => {}
        }
        let is_wanted = |column: &usize| part == Part::Whole || destination.key.columns.contains(column);
        let mut unread = None;
        let cell = |(column, field): (usize, &Option<usize>)| {
            let field = match field {
                Some(field) if is_wanted(&column) => *field,
                None if binding.takes_others[column]
                    && part == Part::Whole
                    && !destination.key.columns.contains(&column) =>
                {
                    return image.shape.others.clone();
                }
                _ => return Cell::Absent,
            };
            let place = binding.places[field].as_ref().expect("it is stored");
            place.reading.read(&image.cells[field]).unwrap_or_else(|| {
                unread.get_or_insert(place);
                Cell::Absent
            })
        };
        let mut shared: SharedRow = binding.fields.iter().enumerate().map(cell).collect();
        if let Some(place) = unread {
            return Err(place.unknown_encoding(destination));
        }
        for (name, expression) in &self.rules.settings.columns.compute {
            let Some(column) = table.column(name).filter(is_wanted) else { continue };
            Arc::make_mut(&mut shared)[column] = match binding.evaluate(expression, image, destination) {
                Ok(Ok(cell)) => cell,
                Ok(Err(error)) => {
                    fault.get_or_insert(
                        rule_fault(Step::Transform, &format!("compute.{name}"), error).in_column(name).into(),
                    );
                    Cell::Invalid("computable")
                }
                // A key's image does not have every field.
                Err(_) if part == Part::Key => Cell::Absent,
                Err(fault) => return Err(fault),
            };
        }
        Ok(shared)
    }

    pub fn filter(&mut self, image: &Image, destination: &Destination) -> Result<Filtered> {
        let index = self.bind(&image.shape, destination);
        let Some(filter) = &self.rules.settings.filter else { return Ok(Filtered::In) };
        let faulty = |error| Filtered::Faulty(rule_fault(Step::Filter, "where", error).into());
        Ok(match self.known[index].evaluate(filter, image, destination)? {
            Ok(Cell::Bool(true)) => Filtered::In,
            Ok(Cell::Bool(false) | Cell::Null) => Filtered::Out,
            Ok(Cell::Unchanged) => Filtered::AsBefore,
            Ok(_) => faulty(NO_CONDITION),
            Err(error) => faulty(error),
        })
    }

    /// The target's name for a field. `None` for one that is dropped.
    pub fn renamed<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        let columns = &self.rules.settings.columns;
        (!columns.drop.iter().any(|name| name == field))
            .then(|| columns.rename.get(field).map_or(field, String::as_str))
    }

    pub fn bind(&mut self, shape: &Arc<Shape>, destination: &Destination) -> usize {
        if let Some(index) = self.known.iter().rposition(|binding| Arc::ptr_eq(&binding.shape, shape)) {
            return index;
        }
        let remembered_fields: usize = self.known.iter().map(|binding| binding.places.len()).sum();
        if self.known.len() == MAX_REMEMBERED || remembered_fields > MAX_REMEMBERED_FIELDS {
            self.known.clear();
        }
        let is_followed =
            |column: &Column| !column.generated && !self.rules.settings.columns.drop.contains(&column.name);
        let mut binding = Binding {
            shape: shape.clone(),
            places: Vec::new(),
            takes_others: destination.table.columns.iter().map(is_followed).collect(),
            fields: vec![None; destination.table.columns.len()],
            fault: None,
            is_verbatim: false,
        };
        let (columns, is_swamped) =
            (names::Columns::of(&destination.table, self.target.max_name_bytes), self.is_swamped());
        for field in &shape.fields {
            let place = self.place(field, &columns, &binding, destination).unwrap_or_else(|fault| {
                if fault.code == "no_column"
                    && let Some(name) = &fault.column
                    && !is_swamped
                {
                    self.unknown
                        .entry(name.clone())
                        .or_insert(Field { name: name.clone(), kind: field.kind.clone() });
                }
                binding.fault.get_or_insert(fault);
                None
            });
            if let Some(place) = place.as_ref().filter(|place| place.is_stored) {
                binding.fields[place.column] = Some(binding.places.len());
            }
            binding.places.push(place);
        }
        // Misspelt, a name in `drop` would let through what it was meant to keep out.
        let columns = &self.rules.settings.columns;
        let is_misspelt = |name: &&String| {
            shape.fields.iter().any(|f| f.name != **name && f.name.to_lowercase() == name.to_lowercase())
        };
        if let Some(name) = columns.drop.iter().chain(columns.rename.keys()).find(is_misspelt) {
            binding.fault = Some(
                Fault::of_table(
                    "rule",
                    format!("`columns` names `{name}`, and the records spell it in another case"),
                )
                .into(),
            );
        }
        let verbatim = (0..destination.table.columns.len())
            .map(|column| Some(Place { column, reading: Reading::AsItIs, is_stored: true }));
        binding.is_verbatim = binding.places.iter().cloned().eq(verbatim);
        self.known.push(binding);
        self.known.len() - 1
    }

    fn place(
        &self,
        field: &Field,
        columns: &names::Columns,
        so_far: &Binding,
        destination: &Destination,
    ) -> Result<Option<Place>> {
        let Destination { table, label, key, .. } = destination;
        let (name, is_kept) = self.renamed(&field.name).map_or((&*field.name, false), |name| (name, true));
        let refuse = |code, message: String| Err(Fault::of_table(code, message).in_column(name).into());
        let index = match (columns.find(name), &key.columns[..]) {
            (Ok(index), _) => index,
            (_, [only]) if name.is_empty() => *only,
            _ if name == TABLE_IN_KEY || !is_kept => return Ok(None),
            (Err(Miss::Unknown), _) => {
                let added = vec![Field { name: name.into(), kind: field.kind.clone() }];
                let how =
                    match (self.target.ddl)(&Alteration { table, added, key: Vec::new(), widened: None }) {
                        _ if field.kind.is_none() => {
                            "to the table (without a schema, the records do not tell its type)".into()
                        }
                        none if none.is_empty() => "to the table".into(),
                        ddl => format!("with `{ddl}`, set `target.schema: extend`"),
                    };
                return refuse(
                    "no_column",
                    format!("`{label}` has no column `{name}`; add it {how}, or list it in `columns.drop`"),
                );
            }
            (Err(Miss::Ambiguous), _) => {
                return refuse(
                    "ambiguous_column",
                    format!("`{label}` has several columns like `{name}`; give one exactly that name"),
                );
            }
        };
        let column = &table.columns[index];
        let is_stored = is_kept
            && (!column.generated || key.columns.contains(&index))
            && !self.rules.settings.columns.compute.contains_key(&column.name);
        match (&field.kind, &column.kind, so_far.fields[index]) {
            (.., Some(earlier)) if is_stored => {
                let (other, own, column) = (&so_far.shape.fields[earlier].name, &field.name, &column.name);
                refuse(
                    "collision",
                    format!("the fields `{other}` and `{own}` would both go to `{column}` in `{label}`"),
                )
            }
            (Some(Type::Timestamp { zone: sent, .. }), Type::Timestamp { zone, .. }, _)
                if is_stored && zone != sent && *zone != Zone::Either =>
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
            (Some(Type::Int { bits: 64 }), kind @ Type::Unsigned { .. }, _) => Ok(Some(Place {
                column: index,
                reading: Reading::of(kind, so_far.shape.notation, self.same_types),
                is_stored,
            })),
            (Some(_), ..) => Ok(Some(Place { column: index, reading: Reading::AsItIs, is_stored })),
            (None, kind, _) => Ok(Some(Place {
                column: index,
                reading: Reading::of(kind, so_far.shape.notation, self.same_types),
                is_stored,
            })),
        }
    }
}

impl Binding {
    fn evaluate(
        &self,
        expression: &Expression,
        image: &Image,
        destination: &Destination,
    ) -> Result<std::result::Result<Cell, Unevaluable>> {
        let input = |name: &String| {
            let unknown = || {
                Fault::of_table(
                    "rule",
                    format!(
                        "a rule of `{}` reads `{name}`, which the records do not have",
                        destination.label
                    ),
                )
            };
            let Some(field) = self.shape.fields.iter().position(|field| field.name == *name) else {
                return Some(self.shape.others.clone())
                    .filter(|others| *others != Cell::Absent)
                    .ok_or_else(|| unknown().into());
            };
            let (cell, is_bare) = (&image.cells[field], self.shape.fields[field].kind.is_none());
            let Some(place) = &self.places[field] else { return Ok(cell.clone()) };
            // Without a schema, 5 may be a decimal and a string may be a time. A rule must see one type in every row.
            Ok(match (place.read(cell, destination)?, &destination.table.columns[place.column].kind) {
                (Cell::Int(number), Type::Decimal { .. } | Type::Float32 | Type::Float64) if is_bare => {
                    Cell::Decimal(number.to_string().into())
                }
                (Cell::Text(text), Type::Date | Type::Timestamp { .. }) if is_bare => {
                    time::parse_moment(&text).unwrap_or(Cell::Text(text))
                }
                (cell, _) => cell,
            })
        };
        Ok(expression.evaluate(&expression.inputs.iter().map(input).collect::<Result<Vec<_>>>()?))
    }
}

impl Place {
    fn read(&self, cell: &Cell, destination: &Destination) -> Result<Cell> {
        self.reading.read(cell).ok_or_else(|| self.unknown_encoding(destination))
    }

    fn unknown_encoding(&self, destination: &Destination) -> Box<Fault> {
        let Column { name, declared, .. } = &destination.table.columns[self.column];
        let message = format!(
            "without a schema, the records do not say how `{name}` ({declared}) of `{}` is encoded; {}",
            destination.label,
            self.reading.advice()
        );
        Fault::of_table("unknown_encoding", message).in_column(name).into()
    }
}

pub const NO_CONDITION: Unevaluable = Unevaluable { reason: "it gives neither true nor false", detail: None };

pub fn rule_fault(step: Step, rule: &str, Unevaluable { reason, detail }: Unevaluable) -> Fault {
    Fault {
        detail,
        ..Fault::new(Class::Data, step, rule, format!("the rule `{rule}` cannot be applied: {reason}"))
    }
}
