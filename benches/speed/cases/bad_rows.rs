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
/// The peer needs minutes for a million of these, so it gets this part of them.
const PEERS_PART: usize = 20;

/// Its name, its sound form, what spoils a change, and whether the peer sees that as a fault.
type Kind = (&'static str, fn(usize) -> Workload, fn(&mut Change, &Change), bool);

pub fn run(bench: &Bench) {
    super::heading(&["1% bad", "Sluicegate", "With none", "Of that", "Peer", "Times the peer"]);
    let kinds: [Kind; 6] = [
        ("Truncation", inserts, too_long, true),
        ("CHECK", |rows| inserts(rows).with(CHECK, ""), |change, _| change.row[QUANTITY] = Number(0), true),
        (
            "Missing row",
            |rows| mixed(rows, 0, 0),
            |change, _| change.row[0] = Number(-change.row[8].number()),
            false,
        ),
        ("Duplicate key", inserts, |change, earlier| change.row[0] = earlier.row[0].clone(), false),
        (
            "Unique key",
            |rows| inserts(rows).with("ALTER TABLE orders ADD UNIQUE (note)", "errors: { wait: 0s }"),
            |change, earlier| change.row[NOTE] = earlier.row[NOTE].clone(),
            false,
        ),
        (
            "Trigger",
            |rows| inserts(rows).with(TRIGGER, ""),
            |change, _| change.row[QUANTITY] = Number(0),
            false,
        ),
    ];
    for (name, sound, spoil, has_peer) in
        kinds.into_iter().filter(|(name, ..)| bench.wants(&format!("bad: {name}")))
    {
        let (sound, part) = (sound(bench.rows), sound(bench.rows / PEERS_PART).spoilt(1, spoil));
        let (spoilt, case) =
            (sound.spoilt(1, spoil), |workload| Case::new(&bench.postgres, workload, Form::Json));
        let (sound, spoilt, part) =
            (case(&sound), case(&spoilt), (has_peer && bench.has_peer).then(|| case(&part)));
        let [mut clean, mut ours, mut peer] = <[Rounds; 3]>::default();
        for _ in 0..bench.rounds {
            clean.0.push(sound.sluicegate());
            ours.0.push(spoilt.sluicegate());
            peer.0.extend(part.as_ref().map(|part| bench.peer(part)));
        }
        let times = part.map(|_| format!("{:.0}", ours.rate() / peer.rate())).unwrap_or_default();
        println!("| {name} | {ours} | {clean} | {} | {peer} | {times} |", ours.percent_of(&clean));
    }
}
