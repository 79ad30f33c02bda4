//! The net effect of a stretch of the batch, and the set-wise writes that bring it about.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::identity::Identity;
use super::route::Destination;
use crate::model::{Cell, SharedRow};
use crate::target::{Find, Rows, Write};

/// What becomes of one row.
pub struct Net {
    pub destination: usize,
    /// The last item that has written it, and the one that has deleted it.
    pub item: usize,
    pub deleter: usize,
    /// Holds the values by which the row is found. `None` for one that is appended.
    pub finder: Option<SharedRow>,
    pub existed: bool,
    /// The row's identity, while `existed` is only a guess.
    pub guess: Option<Identity>,
    pub deleted: bool,
    /// What the row is to hold in the end.
    pub row: Option<SharedRow>,
    pub is_whole: bool,
    /// The update changes what the row is found by.
    pub moves: bool,
    pub is_written: bool,
    /// No later change can be folded into it.
    pub is_sealed: bool,
    /// How many versions of the row the plan writes before this one, where none may be skipped.
    pub round: usize,
}

#[derive(Default)]
pub struct Plan {
    pub nets: Vec<Net>,
    /// The destination to truncate. Such a plan has no nets.
    pub emptied: Option<usize>,
    /// The items that a refusal of this plan could be the fault of.
    pub involved: Vec<usize>,
    /// Every version of every row of tables with a secondary unique key, also those folded away.
    pub versions: Vec<(usize, SharedRow)>,
    /// The destinations in which an update or a delete may free a unique value.
    pub frees: HashSet<usize>,
    /// The deletes that must not cascade, beside those of `Job::guarded`.
    pub guarded: HashSet<usize>,
    /// The destinations that get fewer or more rows than there are records for them.
    pub uneven: HashSet<usize>,
}

/// One statement's worth of a plan.
pub struct Statement<'a> {
    pub destination: usize,
    pub write: Write<'a>,
    pub rows: u64,
    /// Its key is not unique, or it is a truncate.
    pub may_affect_more: bool,
}

/// Rows that go into one statement have the same table, and the same columns to find by and to set.
type Groups<'a> = BTreeMap<(usize, Vec<usize>, Vec<usize>), Group<'a>>;

#[derive(Default)]
struct Group<'a> {
    finders: Vec<&'a [Cell]>,
    rows: Vec<&'a [Cell]>,
}

impl Group<'_> {
    fn sorted(self, by: &[usize]) -> Self {
        let Some(first) = by.first() else { return self };
        let (finders, rows) = key_order(self.finders.iter().map(|row| &row[*first]))
            .map(|place| (self.finders[place], self.rows[place]))
            .unzip();
        Self { finders, rows }
    }
}

/// In the order of their keys, rows are found in far fewer pages of an index.
fn key_order<'a>(keys: impl Iterator<Item = &'a Cell>) -> impl Iterator<Item = usize> {
    let mut order = Vec::from_iter(keys.enumerate().map(|(place, key)| (key.as_int(), key.as_str(), place)));
    order.sort_unstable();
    order.into_iter().map(|(.., place)| place)
}

impl Net {
    pub fn appended(destination: usize) -> Self {
        let (finder, guess, row) = (None, None, None);
        Self {
            destination,
            item: 0,
            deleter: 0,
            finder,
            existed: false,
            guess,
            deleted: false,
            row,
            is_whole: false,
            moves: false,
            is_written: false,
            is_sealed: true,
            round: 0,
        }
    }

    pub fn exists(&self) -> bool {
        self.row.is_some() || (self.existed && !self.deleted)
    }

    /// If all that it does is to update a row in place, as the plan's first write of that.
    pub fn updated_row(&self) -> Option<&SharedRow> {
        self.row.as_ref().filter(|_| self.existed && !self.deleted && !self.moves && self.round == 0)
    }

    pub fn has_columns_of(&self, row: &[Cell]) -> bool {
        self.row.as_ref().is_some_and(|own| given(own).eq(given(row)))
    }

    /// Whether a wrong guess would make the write fail or miss its count, so that there is no need to look.
    pub fn write_tests_guess(&self, destination: &Destination) -> bool {
        let is_counted = destination.key.is_unique || destination.key.columns.is_empty();
        is_counted
            && match (&self.row, self.existed) {
                (row, false) => row.is_some(),
                (_, true) if self.deleted => true,
                (row, true) => row.as_ref().is_some_and(|row| self.sets_anything(row, destination)),
            }
    }

    fn given(&self, row: &[Cell]) -> impl Iterator<Item = usize> + Clone {
        (0..row.len()).filter(|column| self.is_whole || row[*column].is_given())
    }

    pub fn set_columns(
        &self,
        row: &[Cell],
        Destination { key, table, .. }: &Destination,
    ) -> impl Iterator<Item = usize> + Clone {
        let is_set = move |column: &usize| {
            !table.columns[*column].generated && (self.moves || !key.columns.contains(column))
        };
        self.given(row).filter(is_set)
    }

    fn sets_anything(&self, row: &[Cell], destination: &Destination) -> bool {
        self.moves
            || self.set_columns(row, destination).any(|column| !destination.table.columns[column].immutable)
    }

    fn find_columns(&self, destination: &Destination) -> impl Iterator<Item = usize> + Clone {
        let whole_row = self.finder.as_deref().filter(|_| destination.key.columns.is_empty());
        destination.key.columns.iter().copied().chain(given(whole_row.unwrap_or_default()))
    }
}

impl Plan {
    pub fn add(&mut self, net: Net) -> usize {
        self.nets.push(net);
        self.nets.len() - 1
    }

    pub fn involve(&mut self, item: usize) {
        if self.involved.last() != Some(&item) {
            self.involved.push(item);
        }
    }

    pub fn statements<'p>(&'p self, destinations: &'p [Destination]) -> Vec<Statement<'p>> {
        if let Some(emptied) = self.emptied {
            return vec![Statement {
                destination: emptied,
                write: Write::DeleteAll,
                rows: 0,
                may_affect_more: true,
            }];
        }
        let mut nets = Vec::from_iter(&self.nets);
        nets.sort_by_key(|net| net.round);
        nets.chunk_by(|a, b| a.round == b.round).flat_map(|round| Self::round(round, destinations)).collect()
    }

    /// Deletes come first, children before parents; then updates and inserts, parents before children.
    fn round<'p>(nets: &[&'p Net], destinations: &'p [Destination]) -> Vec<Statement<'p>> {
        let [mut deletes, mut updates, mut inserts] = [(); 3].map(|()| Grouper::default());
        for net in nets {
            let (destination, finder) =
                (&destinations[net.destination], net.finder.as_deref().unwrap_or_default());
            if net.existed && net.deleted {
                deletes.add(net.destination, net.find_columns(destination), finder, given(&[]), &[]);
            }
            match net.row.as_deref() {
                Some(row) if net.deleted || !net.existed => {
                    let columns =
                        net.given(row).filter(|column| !destination.table.columns[*column].generated);
                    inserts.add(net.destination, given(&[]), &[], columns, row);
                }
                Some(row) if net.sets_anything(row, destination) => {
                    updates.add(
                        net.destination,
                        net.find_columns(destination),
                        finder,
                        net.set_columns(row, destination),
                        row,
                    );
                }
                _ => {}
            }
        }
        let mut statements = Vec::new();
        for (turn, groups) in [deletes, updates, inserts].into_iter().enumerate() {
            for ((index, by, columns), group) in groups.finish() {
                let Group { finders, rows } =
                    if destinations[index].table.is_predictable { group.sorted(&by) } else { group };
                let (destination, count) = (&destinations[index], rows.len() as u64);
                let (find, set) = (find(destination, by, finders), Rows { columns, rows });
                // A child has all its parent's ancestors, and the parent too.
                let depth = destination.ancestors.len() as isize;
                let is_counted = destination.key.is_unique || find.one_twin;
                let (order, write, is_counted) = match turn {
                    0 => (-1 - depth, Write::Delete(find), is_counted),
                    1 => (depth, Write::Update { find, set }, is_counted),
                    _ => (depth, Write::Insert(set), true),
                };
                statements.push((
                    order,
                    Statement { destination: index, write, rows: count, may_affect_more: !is_counted },
                ));
            }
        }
        statements.sort_by_key(|(order, _)| *order);
        statements.into_iter().map(|(_, statement)| statement).collect()
    }
}

/// Groups nets into one query for each table and set of columns. Returns each query with its nets.
pub fn lookups<'p>(nets: Vec<&'p Net>, destinations: &'p [Destination]) -> Vec<(Find<'p>, Vec<&'p Net>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for net in nets {
        let destination = &destinations[net.destination];
        let by: Vec<_> =
            if destination.key.columns.is_empty() { net.find_columns(destination).collect() } else { vec![] };
        groups.entry((net.destination, by)).or_default().push(net);
    }
    let lookup = |nets: Vec<&'p Net>| {
        let destination = &destinations[nets[0].destination];
        let (by, finder) = (Vec::from_iter(nets[0].find_columns(destination)), |net: &'p Net| {
            net.finder.as_deref().unwrap_or_default()
        });
        let nets = Vec::from_iter(
            key_order(nets.iter().map(|net| by.first().map_or(&Cell::Null, |first| &finder(net)[*first])))
                .map(|place| nets[place]),
        );
        (find(destination, by, nets.iter().copied().map(finder).collect()), nets)
    };
    groups.into_values().map(lookup).collect()
}

fn find<'a>(destination: &Destination, columns: Vec<usize>, rows: Vec<&'a [Cell]>) -> Find<'a> {
    Find { by: Rows { columns, rows }, one_twin: destination.key.columns.is_empty() }
}

fn given(row: &[Cell]) -> impl Iterator<Item = usize> + Clone {
    row.iter().enumerate().filter(|(_, cell)| cell.is_given()).map(|(column, _)| column)
}

/// Sorts rows into groups. Most belong to the same group as the one before, which costs no allocation.
#[derive(Default)]
struct Grouper<'a> {
    groups: Groups<'a>,
    key: (usize, Vec<usize>, Vec<usize>),
    current: Group<'a>,
}

impl<'a> Grouper<'a> {
    fn add(
        &mut self,
        destination: usize,
        by: impl Iterator<Item = usize> + Clone,
        finder: &'a [Cell],
        set: impl Iterator<Item = usize> + Clone,
        row: &'a [Cell],
    ) {
        let (last, last_by, last_set) = &self.key;
        if *last != destination
            || !by.clone().eq(last_by.iter().copied())
            || !set.clone().eq(last_set.iter().copied())
        {
            self.switch_to((destination, by.collect(), set.collect()));
        }
        self.current.finders.push(finder);
        self.current.rows.push(row);
    }

    fn switch_to(&mut self, key: (usize, Vec<usize>, Vec<usize>)) {
        let group = std::mem::replace(&mut self.current, self.groups.remove(&key).unwrap_or_default());
        let last = std::mem::replace(&mut self.key, key);
        if !group.rows.is_empty() {
            self.groups.insert(last, group);
        }
    }

    fn finish(mut self) -> Groups<'a> {
        self.switch_to(Default::default());
        self.groups
    }
}
