//! The streams that are measured. Each is the same every time.

use fastrand::Rng;

use crate::model::{Change, Kind, Table, Value, Value::Number, Workload};

pub const CUSTOMERS: i64 = 100_000;
pub const STATUS: usize = 2;
pub const QUANTITY: usize = 4;
pub const NOTE: usize = 6;

pub fn orders(name: &str) -> Table {
    use Kind::*;
    Table::new(
        name,
        &[
            ("id", Long),
            ("customer_id", Int),
            ("status", Varchar(12)),
            ("total", Cents),
            ("quantity", Int),
            ("is_gift", Bool),
            ("note", Text),
            ("due", Date),
            ("placed_at", Timestamp),
        ],
    )
}

pub fn noise(length: usize, rng: &mut Rng) -> Value {
    Value::Text(std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect())
}

pub fn order(id: i64, rng: &mut Rng) -> Vec<Value> {
    let (status, day) = (rng.choice(["new", "paid", "shipped"]).unwrap(), rng.i64(19_000..21_000));
    vec![
        Number(id),
        Number(rng.i64(0..CUSTOMERS)),
        Value::Text(status.into()),
        Number(rng.i64(100..5_000_000)),
        Number(rng.i64(1..20)),
        Number(rng.i64(0..2)),
        noise(40, rng),
        Number(day),
        Number(1000 * (day * 86_400_000 + rng.i64(0..86_400_000))),
    ]
}

pub fn new_orders(count: usize) -> impl Iterator<Item = Change> {
    let mut rng = Rng::with_seed(1);
    (0..count as i64).map(move |id| Change::new(0, 'c', order(id, &mut rng)))
}

pub fn inserts(count: usize) -> Workload {
    Workload { tables: vec![orders("orders")], changes: new_orders(count).collect(), ..Workload::default() }
}

/// On a table that starts with half as many rows, with keys drawn evenly. The rest of the changes are updates.
pub fn mixed(count: usize, percent_inserts: u8, percent_deletes: u8) -> Workload {
    let Workload { tables, changes: initial, .. } = inserts(count / 2);
    let (mut rng, mut living) =
        (Rng::with_seed(2), Vec::from_iter(initial.iter().map(|change| change.row.clone())));
    let change = |number| {
        let (dice, place) = (rng.u8(..100), rng.usize(..living.len()));
        if dice < percent_inserts {
            living.push(order((count + number) as i64, &mut rng));
            Change::new(0, 'c', living[living.len() - 1].clone())
        } else if dice < percent_inserts + percent_deletes {
            Change::new(0, 'd', living.swap_remove(place))
        } else {
            living[place] = order(living[place][0].number(), &mut rng);
            Change::new(0, 'u', living[place].clone())
        }
    };
    Workload { tables, initial, changes: (0..count).map(change).collect(), ..Workload::default() }
}

/// The four changes of each of pgbench's transactions, at scale 10 for a million.
pub fn pgbench(count: usize) -> Workload {
    use Kind::*;
    let history = [("mtime", Timestamp), ("tid", Int), ("bid", Int), ("aid", Int), ("delta", Int)];
    let tables = vec![
        Table::new(
            "pgbench_accounts",
            &[("aid", Int), ("bid", Int), ("abalance", Int), ("filler", Varchar(84))],
        ),
        Table::new("pgbench_tellers", &[("tid", Int), ("bid", Int), ("tbalance", Int)]),
        Table::new("pgbench_branches", &[("bid", Int), ("bbalance", Int)]),
        Table { has_key: false, ..Table::new("pgbench_history", &history) },
    ];
    let row = |table, id: usize, balance| match (table, Number(id as i64), Number(balance)) {
        (0, key, balance) => vec![key, Number(id as i64 / 100_000), balance, Value::Text(" ".repeat(84))],
        (1, key, balance) => vec![key, Number(id as i64 / 10), balance],
        (_, key, balance) => vec![key, balance],
    };
    let (mut rng, mut balances, mut changes) =
        (Rng::with_seed(3), [count, 100, 10].map(|rows| vec![0; rows]), Vec::new());
    let initial = (0..3)
        .flat_map(|table| {
            (0..balances[table].len()).map(move |id| Change::new(table, 'c', row(table, id, 0)))
        })
        .collect();
    for number in 0..count as i64 / 4 {
        let (ids, delta) = ([0, 1, 2].map(|table| rng.usize(..balances[table].len())), rng.i64(-5000..=5000));
        for (table, id) in ids.into_iter().enumerate() {
            balances[table][id] += delta;
            changes.push(Change::new(table, 'u', row(table, id, balances[table][id])));
        }
        let entry =
            [1_798_896_388_000_000 + 1000 * number, ids[1] as i64, ids[2] as i64, ids[0] as i64, delta];
        changes.push(Change::new(3, 'c', entry.map(Number).into()));
    }
    Workload { tables, initial, changes, ..Workload::default() }
}

impl Workload {
    /// `spoil` is also given a sound change from the first half of what came before.
    pub fn spoilt(&self, percent: u8, spoil: impl Fn(&mut Change, &Change)) -> Self {
        let (mut spoilt, mut rng) = (self.clone(), Rng::with_seed(4));
        for index in 100..self.changes.len() {
            let earlier = rng.usize(..index / 2);
            if rng.u8(..100) < percent && !spoilt.changes[earlier].is_bad {
                spoil(&mut spoilt.changes[index], &self.changes[earlier]);
                spoilt.changes[index].is_bad = true;
            }
        }
        spoilt
    }

    pub fn with(self, ddl: &str, settings: &str) -> Self {
        Self { ddl: ddl.into(), settings: settings.into(), ..self }
    }
}

pub fn too_long(change: &mut Change, _: &Change) {
    change.row[STATUS] = Value::Text("waiting for the customer".into());
}
