//! One row in a hundred is bad, against the same work on the same tables with none.

use crate::bench::{Bench, Case};
use crate::measure::Rounds;
use crate::model::{Change, Value::Number, Workload};
use crate::wire::Form;
use crate::workloads::{NOTE, QUANTITY, inserts, mixed, too_long};

const CHECK: &str = "ALTER TABLE orders ADD CHECK (quantity > 0)";
const TRIGGER: &str = "
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF new.quantity = 0 THEN RAISE 'no'; END IF; RETURN new; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION refuse()";

/// Its name, its sound form, and what spoils a change.
type Kind = (&'static str, fn(usize) -> Workload, fn(&mut Change, &Change));

pub fn run(bench: &Bench) {
    super::heading(&["1% bad", "Sluicegate", "With none", "Of that"]);
    let kinds: [Kind; 6] = [
        ("Truncation", inserts, too_long),
        ("CHECK", |rows| inserts(rows).with(CHECK, ""), |change, _| change.row[QUANTITY] = Number(0)),
        (
            "Missing row",
            |rows| mixed(rows, 0, 0),
            |change, _| change.row[0] = Number(-change.row[8].number()),
        ),
        ("Duplicate key", inserts, |change, earlier| change.row[0] = earlier.row[0].clone()),
        (
            "Unique key",
            |rows| Workload {
                is_ordered: true,
                ..inserts(rows).with("ALTER TABLE orders ADD UNIQUE (note)", "errors: { wait: 0s }")
            },
            |change, earlier| change.row[NOTE] = earlier.row[NOTE].clone(),
        ),
        ("Trigger", |rows| inserts(rows).with(TRIGGER, ""), |change, _| change.row[QUANTITY] = Number(0)),
    ];
    for (name, sound, spoil) in kinds.into_iter().filter(|(name, ..)| bench.wants(&format!("bad: {name}"))) {
        let sound = sound(bench.rows);
        let spoilt = sound.spoilt(1, spoil);
        let (cases, mut timings) = (
            [&spoilt, &sound].map(|workload| Case::new(&bench.postgres, workload, Form::Json)),
            <[Rounds; 2]>::default(),
        );
        for _ in 0..bench.rounds {
            cases.iter().zip(&mut timings).for_each(|(case, rounds)| rounds.0.push(case.sluicegate()));
        }
        println!("| {name} | {} | {} | {} |", timings[0], timings[1], timings[0].percent_of(&timings[1]));
    }
}
