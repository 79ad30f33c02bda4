//! An expression in CEL over a row. Only the cells that it names pass through CEL, which has no
//! decimals: one enters as a double if that keeps its digits, and is an error otherwise.

use schemars::JsonSchema;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, Program, Value};
use chrono::{DateTime, TimeDelta};
use regex::Regex;
use serde::Deserialize;

use crate::model::{Cell, decimal, document, time};

/// The parser recurses, and its stack is not endless.
const MAX_LENGTH: usize = 2000;
const MAX_NESTING: usize = 16;
/// Each level multiplies the time.
const MAX_LOOPS: usize = 3;
/// Digits beyond these, in a double made from decimals, are the noise of binary arithmetic.
const SURE_DIGITS: i64 = 15;

static FUNCTIONS: LazyLock<Arc<Env>> = LazyLock::new(|| Env::stdlib().into());

/// Comments and strings, raw ones first.
static NO_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let quotes = [r#"""""#, "'''", "\"", "'"];
    let raw = quotes.map(|quote| format!("[rR]{quote}.*?{quote}")).join("|");
    let usual = quotes.map(|quote| format!(r"{quote}(?:\\.|[^\\])*?{quote}")).join("|");
    Regex::new(&format!(r"(?s)//[^\n]*|{raw}|{usual}")).expect("a pattern")
});

thread_local! {
    static ROOT: Context<'static, 'static> = {
        let mut context = Context::with_env(FUNCTIONS.clone());
        let round = |value: f64, places: i64| decimal::round(value, places.clamp(0, SURE_DIGITS) as usize);
        _ = context.add_function("round", round);
        context
    };
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Expression {
    program: Arc<Program>,
    /// The columns that it reads.
    pub inputs: Vec<String>,
}

pub struct Unevaluable {
    pub reason: &'static str,
    /// CEL's own words, which may quote the row.
    pub detail: Option<String>,
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let step = |depth: &mut usize, c: char| {
            *depth =
                if "([{".contains(c) { *depth + 1 } else { depth.saturating_sub(")]}".contains(c).into()) };
            Some(*depth)
        };
        let code = NO_CODE.replace_all(&text, "");
        if text.chars().count() > MAX_LENGTH || code.chars().scan(0, step).any(|depth| depth > MAX_NESTING) {
            return Err(format!(
                "an expression may have {MAX_LENGTH} characters and {MAX_NESTING} levels of brackets"
            ));
        }
        if deepest_loop(&code) > MAX_LOOPS {
            return Err(format!("macros such as `all` and `map` may be nested {MAX_LOOPS} deep"));
        }
        let program = FUNCTIONS.compile(&text).map_err(|errors| {
            if errors.errors.iter().any(|error| error.msg.contains("ecursion")) {
                return "this chain of operators is too long; put parts of it in brackets".into();
            }
            let at = errors.errors.first().map_or(1, |error| error.pos.1);
            format!("this is not a valid expression, at character {at}; CEL writes ==, !=, &&, || and !")
        })?;
        let references = program.references();
        let is_known = |name: &&str| {
            !name.starts_with(char::is_alphabetic) || *name == "round" || FUNCTIONS.function(name).is_some()
        };
        if let Some(name) = references.functions().into_iter().find(|name| !is_known(name)) {
            return Err(format!("there is no function `{name}`"));
        }
        let inputs = references.variables().into_iter().map(String::from).collect();
        Ok(Self { inputs, program: program.into() })
    }
}

fn deepest_loop(code: &str) -> usize {
    let is_macro = |before: &str| {
        ["all", "exists", "exists_one", "existsOne", "map", "filter"]
            .iter()
            .any(|name| before.trim_end().ends_with(name))
    };
    let (mut open, mut deepest) = (Vec::new(), 0);
    for (at, bracket) in code.match_indices(['(', ')']) {
        if bracket == "(" {
            open.push(is_macro(&code[..at]))
        } else {
            _ = open.pop()
        }
        deepest = deepest.max(open.iter().filter(|is_loop| **is_loop).count());
    }
    deepest
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an expression over {:?}", self.inputs)
    }
}

impl Expression {
    /// `cells` go with `inputs`. If none of them has changed, neither has the result. As in SQL,
    /// what cannot be done to a NULL gives NULL.
    pub fn evaluate(&self, cells: &[Cell]) -> Result<Cell, Unevaluable> {
        let fail = |reason| Unevaluable { reason, detail: None };
        if !cells.is_empty() && !cells.iter().any(Cell::is_given) {
            return Ok(Cell::Unchanged);
        }
        let result = ROOT.with(|root| {
            let mut scope = root.new_inner_scope();
            for (name, cell) in self.inputs.iter().zip(cells).filter(|(_, cell)| cell.is_given()) {
                scope.add_variable_from_value(name, to_value(cell).map_err(fail)?);
            }
            Ok(self.program.execute(&scope))
        })?;
        match result {
            Ok(Value::Float(value)) if cells.iter().any(|cell| matches!(cell, Cell::Decimal(_))) => {
                let digits = value.to_string();
                let is_sure =
                    decimal::magnitudes(&digits).is_none_or(|(first, last)| first - last < SURE_DIGITS);
                let unsure = "its result has more digits than a double is sure of; use round(value, places)";
                if is_sure && value.is_finite() {
                    Ok(Cell::Decimal(digits.into()))
                } else {
                    Err(fail(unsure))
                }
            }
            Ok(value) => to_cell(value).ok_or(fail("its result is not a value that a column can hold")),
            Err(_) if !cells.iter().all(Cell::is_given) => {
                Err(fail("it needs a value that the source did not send"))
            }
            Err(error)
                if !cells.iter().all(Cell::is_value) && error.to_string().to_lowercase().contains("null") =>
            {
                Ok(Cell::Null)
            }
            Err(error) => {
                Err(Unevaluable { reason: "it fails on this row", detail: Some(error.to_string()) })
            }
        }
    }
}

fn to_value(cell: &Cell) -> Result<Value, &'static str> {
    let instant = |nanos: i128| {
        let seconds = i64::try_from(nanos.div_euclid(time::SECOND)).ok();
        let time = seconds
            .and_then(|seconds| DateTime::from_timestamp(seconds, nanos.rem_euclid(time::SECOND) as u32));
        time.map(|time| Value::Timestamp(time.fixed_offset()))
            .ok_or("it reads a time that is out of its range")
    };
    Ok(match cell {
        Cell::Absent | Cell::Unchanged | Cell::Null | Cell::Removed => Value::Null,
        Cell::Bson(value) if let Some(members) = value.as_document() => {
            let member = |(name, value): (&String, &bson::Bson)| {
                Ok::<_, &str>((name.clone(), to_value(&Cell::Bson(value.clone().into()))?))
            };
            members.iter().map(member).collect::<Result<std::collections::HashMap<_, _>, _>>()?.into()
        }
        Cell::Bson(value) => to_value(&document::plain(value))?,
        Cell::Patch(_) => return Err("it reads a field of which only a part was sent"),
        Cell::Invalid(_) => return Err("it reads a value that is not valid"),
        Cell::Bool(value) => Value::Bool(*value),
        Cell::Int(value) => Value::Int(*value),
        Cell::Float(value) => Value::Float(*value),
        Cell::Decimal(digits) => {
            let value = digits.parse().ok().filter(|value| decimal::survives_as(digits, *value));
            Value::Float(value.ok_or("it reads a decimal with more digits than a double holds")?)
        }
        Cell::Text(text) | Cell::Json(text) | Cell::Bits(text) => Value::String(text.to_string().into()),
        Cell::Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
        Cell::Date(days) => instant(i128::from(*days) * time::DAY)?,
        Cell::Timestamp(nanos) | Cell::Instant(nanos) => instant(*nanos)?,
        Cell::Time(nanos) => Value::Duration(TimeDelta::nanoseconds(*nanos)),
        Cell::Interval(nanos) => Value::Duration(TimeDelta::nanoseconds(
            (*nanos).try_into().or(Err("it reads too long an interval"))?,
        )),
        Cell::Array(items) => Value::List(items.iter().map(to_value).collect::<Result<Vec<_>, _>>()?.into()),
    })
}

fn to_cell(value: Value) -> Option<Cell> {
    Some(match value {
        Value::Null => Cell::Null,
        Value::Bool(value) => Cell::Bool(value),
        Value::Int(value) => Cell::Int(value),
        Value::UInt(value) => Cell::Decimal(value.to_string().into()),
        Value::Float(value) => Cell::Float(value),
        Value::String(text) => Cell::text(text.as_str()),
        Value::Bytes(bytes) => Cell::Bytes(bytes.to_vec().into()),
        Value::Duration(length) => Cell::Interval(length.num_nanoseconds()?.into()),
        Value::Timestamp(at) => {
            Cell::Instant(i128::from(at.timestamp()) * time::SECOND + i128::from(at.timestamp_subsec_nanos()))
        }
        Value::List(items) => Cell::Array(items.iter().cloned().map(to_cell).collect::<Option<_>>()?),
        _ => return None,
    })
}
