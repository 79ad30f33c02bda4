//! Works out from the source topics alone what must have happened, and holds the target, the dead-letter topics and
//! the list of exceptions against that. It uses none of the product's code.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde_json::Value;

use super::operator::{Deed, REPAIRED};
use super::site::{DEAD_LETTERS, Rewind, Site};
use super::workload::tables;
use crate::servers::support::kafka::{self, Received};
use crate::support::database::TextRow;

/// Topic, partition and offset.
type Place = String;

#[derive(Clone)]
struct Bad {
    value: Vec<u8>,
    /// A later change of its row absorbs it.
    is_followed: bool,
    /// Only the target finds its fault, so a later change in its batch may spare it that.
    may_pass_unseen: bool,
    /// The row that it leaves once it has been repaired and replayed.
    repaired: Option<TextRow>,
}

#[derive(Clone, Default)]
pub struct Evidence {
    records: usize,
    bad: BTreeMap<Place, Bad>,
    model: BTreeMap<String, Vec<TextRow>>,
    rows: BTreeMap<String, Vec<TextRow>>,
    /// With the index of their topic.
    letters: BTreeMap<Place, Vec<(usize, Received)>>,
    states: BTreeMap<Place, Vec<String>>,
    deeds: BTreeMap<Place, Vec<Deed>>,
    rewinds: Vec<Rewind>,
}

impl Evidence {
    pub fn gather(site: &mut Site, topics: &[(String, i32)]) -> Self {
        let mut evidence = Self { rewinds: site.rewinds.clone(), ..Self::default() };
        evidence.read_sources(topics);
        site.database.reconnect();
        evidence.rows =
            tables().iter().map(|table| (table.name.clone(), site.database.read(table))).collect();
        for (index, topic) in DEAD_LETTERS.iter().enumerate() {
            for letter in kafka::read(&format!("{}.{topic}", site.task.name)) {
                let place = ["topic", "partition", "offset"]
                    .map(|part| letter.header(&format!("__connect.errors.{part}")))
                    .join(":");
                evidence.letters.entry(place).or_default().push((index, letter));
            }
        }
        for line in site.task.call("exceptions list --json --state all").exits(0).stdout.lines() {
            let found: Value = serde_json::from_str(line).unwrap();
            let place = ["topic", "partition", "offset"].map(|part| text(&found[part])).join(":");
            let deeds = site.deeds.iter().filter(|deed| found["id"] == deed.id);
            evidence.deeds.entry(place.clone()).or_default().extend(deeds.cloned());
            evidence.states.entry(place).or_default().push(text(&found["state"]));
        }
        evidence
    }

    /// A key only moves to a later partition, so reading them in turn keeps its order.
    fn read_sources(&mut self, topics: &[(String, i32)]) {
        let (tables, mut keyed, mut unfollowed) = (tables(), HashMap::new(), HashMap::new());
        for (topic, partition) in
            topics.iter().flat_map(|(topic, count)| (0..*count).map(move |number| (topic, number)))
        {
            kafka::read_each(topic, partition, |record| {
                self.records += 1;
                let (place, value) =
                    (format!("{topic}:{partition}:{}", record.offset), record.value.unwrap());
                let change: Value = serde_json::from_slice(&value).unwrap_or_default();
                let mut bad = Bad { value, is_followed: false, may_pass_unseen: false, repaired: None };
                let Some(table) = tables.iter().find(|table| change["source"]["table"] == table.name) else {
                    return drop(self.bad.insert(place, bad));
                };
                let image = &change[if change["op"] == "d" { "before" } else { "after" }];
                let row = Vec::from_iter(table.columns.iter().map(|column| text(&image[&column.name])));
                let key = image["id"].as_i64().map(|id| (&table.name, id));
                if let Some(earlier) = key.and_then(|key| unfollowed.remove(&key)) {
                    self.bad.get_mut(&earlier).unwrap().is_followed = true;
                }
                bad.may_pass_unseen = image["n"].as_i64() < Some(1);
                if bad.may_pass_unseen || text(&image["v"]).len() > 8 {
                    bad.repaired = key.is_none().then(|| vec![row[0].clone(), REPAIRED.into()]);
                    unfollowed.extend(key.map(|key| (key, place.clone())));
                    self.bad.insert(place, bad);
                } else if let Some(key) = key {
                    keyed.insert(key, (change["op"] != "d").then_some(row));
                } else {
                    self.model.entry(table.name.clone()).or_default().push(row);
                }
            });
        }
        keyed
            .into_iter()
            .for_each(|((table, _), row)| self.model.entry(table.clone()).or_default().extend(row));
    }

    /// The first few.
    pub fn breaches(&self) -> Vec<String> {
        let (mut found, mut surplus) = (Vec::new(), HashMap::<_, i64>::new());
        for (side, sign) in [(&self.rows, 1), (&self.model, -1)] {
            for (table, rows) in side {
                rows.iter().for_each(|row| *surplus.entry((&**table, row)).or_default() += sign);
            }
        }
        for (place, bad) in &self.bad {
            let states = self.states.get(place).map_or(&[][..], |states| states);
            let is_replayed = states == ["replayed"];
            if let Some(row) = bad.repaired.as_ref().filter(|_| is_replayed) {
                *surplus.entry(("events", row)).or_default() -= 1;
            }
            let deeds = self.deeds.get(place).map_or(&[][..], |deeds| deeds);
            let is_right = match states {
                [] => bad.is_followed && bad.may_pass_unseen,
                [state] if deeds.iter().any(|deed| deed.state == state) => true,
                [state] if bad.is_followed => state == "superseded",
                // A reload rejects a discarded change again, but only in the table with a key.
                [state] => {
                    state == "open" && (bad.repaired.is_none() || deeds.iter().all(|deed| !deed.is_sure))
                }
                _ => false,
            };
            found.extend((!is_right).then(|| format!("the outcome of {place} is {states:?}")));
            found.extend(
                self.fault_of_letters(place, bad, !states.is_empty())
                    .map(|fault| format!("{place} has {fault}")),
            );
        }
        let sound =
            self.letters.keys().chain(self.states.keys()).filter(|place| !self.bad.contains_key(*place));
        found.extend(sound.map(|place| {
            let letters = self.letters.get(place).into_iter().flatten();
            let told = Vec::from_iter(letters.map(|(_, letter)| {
                (
                    letter.offset,
                    letter.header("sluicegate.class"),
                    String::from_utf8_lossy(letter.value.as_deref().unwrap_or_default()),
                )
            }));
            format!("{place} is sound and was rejected: {:?}, {told:?}", self.states.get(place))
        }));
        let wrong = surplus.into_iter().filter(|(_, count)| *count != 0);
        found.extend(wrong.map(|(row, count)| {
            format!("{row:?} is {}", if count > 0 { "too often there" } else { "lost" })
        }));
        found.truncate(20);
        found
    }

    fn fault_of_letters(&self, place: &Place, bad: &Bad, is_rejected: bool) -> Option<&'static str> {
        let Some(letters) = self.letters.get(place) else { return is_rejected.then_some("no letter") };
        let is_excused = |[(topic, first), (_, again)]: &[(usize, Received); 2]| {
            let spans = |Rewind { windows, table }: &Rewind| {
                windows[*topic].contains(&again.offset)
                    && table.map_or(windows[*topic].contains(&first.offset), |table| {
                        again.header("sluicegate.table") == table
                    })
            };
            first.header("sluicegate.id") == again.header("sluicegate.id") && self.rewinds.iter().any(spans)
        };
        if letters.iter().any(|(_, letter)| letter.value.as_ref() != Some(&bad.value)) {
            return Some("a letter with other bytes");
        }
        (!letters.array_windows().all(is_excused)).then_some("two letters")
    }

    pub fn show_that_it_can_fail(&self) {
        let last =
            |evidence: &Self| evidence.bad.iter().rfind(|(_, bad)| !bad.is_followed).unwrap().0.clone();
        type Plant<'a> = &'a dyn Fn(&mut Evidence);
        let replayed =
            self.states.iter().find(|(_, states)| **states == ["replayed"]).expect("a repair has landed").0;
        let outside_rewinds = |(_, letters): &(&Place, &Vec<(usize, Received)>)| {
            self.rewinds.iter().all(|rewind| !rewind.windows[letters[0].0].contains(&letters[0].1.offset))
        };
        let single = self.letters.iter().find(outside_rewinds).unwrap().0;
        let plants: [(&str, Plant); 7] = [
            ("the outcome", &|it| drop(it.deeds.remove(replayed))),
            ("too often there", &|it| it.rows.get_mut("events").unwrap().extend_from_within(..1)),
            ("lost", &|it| drop(it.rows.get_mut("events").unwrap().pop())),
            ("lost", &|it| it.rows.get_mut("items").unwrap()[0][2] = "1".into()),
            ("the outcome", &|it| drop(it.states.remove(&last(it)))),
            ("no letter", &|it| drop(it.letters.remove(&last(it)))),
            ("two letters", &|it| it.letters.get_mut(single).unwrap().extend_from_within(..1)),
        ];
        for (breach, plant) in plants {
            let mut planted = self.clone();
            plant(&mut planted);
            assert!(planted.breaches().iter().any(|found| found.contains(breach)), "`{breach}` is not found");
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = self.letters.values().map(Vec::len).sum::<usize>();
        let replayed = self.states.values().filter(|states| states == &&["replayed"]).count();
        let (records, repeats, rewinds) = (self.records, letters - self.letters.len(), self.rewinds.len());
        write!(
            f,
            "{records} records, {letters} letters ({repeats} repeated after {rewinds} restores and reloads), {replayed} replayed"
        )
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
