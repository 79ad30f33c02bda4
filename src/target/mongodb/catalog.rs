//! A collection as a table: its columns are the fields that its validator and its unique indexes name.

use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use mongodb::Database;
use mongodb::error::Result;

use super::documents::is_awkward;
use crate::model::{Case, Check, Column, Table, TableName, Type, Unique, Zone};
use crate::target::sqlite::declared_type;

/// The column that stands for every field that has none. A whole document removes those. No field's name holds a NUL.
pub const OTHER_FIELDS: &str = "other fields\0";
/// A unique index of this name is what a SQL table's primary key is.
pub const PRIMARY_KEY: &str = "primary_key";

/// What `listCollections` says, with the indexes. `None` if there is no such collection.
pub async fn definition(database: &Database, name: &str) -> Result<Option<(Document, Vec<Document>)>> {
    let ask =
        async |command| database.run_cursor_command(command).await?.try_collect::<Vec<Document>>().await;
    let (collections, indexes) = tokio::join!(
        ask(doc! { "listCollections": 1, "filter": { "name": name } }),
        ask(doc! { "listIndexes": name })
    );
    match collections?.pop() {
        Some(view) if view.get_str("type").ok() == Some("view") => Ok(Some((view, Vec::new()))),
        Some(collection) => Ok(Some((collection, indexes?))),
        None => Ok(None),
    }
}

pub fn version(definition: &(Document, Vec<Document>)) -> String {
    format!("{definition:?}")
}

pub fn table(name: &TableName, definition: &(Document, Vec<Document>)) -> Table {
    let ((collection, indexes), none) = (definition, Document::new());
    let options = collection.get_document("options").unwrap_or(&none);
    let schema = options
        .get_document("validator")
        .and_then(|validator| validator.get_document("$jsonSchema"))
        .unwrap_or(&none);
    let properties = schema.get_document("properties").unwrap_or(&none).iter();
    let columns = properties.map(|(name, property)| column(name, property.as_document().unwrap_or(&none)));
    let mut table = Table::new(
        name.clone(),
        [Column::field(OTHER_FIELDS)].into_iter().chain(columns).collect(),
        Vec::new(),
    );
    (table.version, table.is_predictable) = (version(definition), true);
    table.is_open =
        schema.get_bool("additionalProperties").unwrap_or(true) || schema.contains_key("patternProperties");
    if options.get_str("validationLevel").unwrap_or("strict") == "strict"
        && options.get_str("validationAction").ok() != Some("warn")
    {
        let properties = schema.get_document("properties").unwrap_or(&none);
        table.checks = properties
            .iter()
            .zip(1..)
            .filter_map(|((name, rule), column)| check(name, rule, column))
            .collect();
    }
    let is_ordinary =
        collection.get_str("type").ok() == Some("collection") && !options.get_bool("capped").unwrap_or(false);
    table.objection = (!is_ordinary)
        .then(|| "a view, a capped collection or a time series cannot be written in a transaction".into());

    for index in indexes.iter().filter(|index| {
        index.get_bool("unique").unwrap_or(false) || index.get_str("name").ok() == Some("_id_")
    }) {
        let paths: Vec<_> = index.get_document("key").unwrap_or(&none).keys().cloned().collect();
        let mut place = |path: &String| {
            let field = path.split('.').next().unwrap_or(path);
            table.column(field).unwrap_or_else(|| {
                table.columns.push(Column::field(field));
                table.columns.len() - 1
            })
        };
        let columns: Vec<_> = paths.iter().map(&mut place).collect();
        let condition = ["partialFilterExpression", "sparse"]
            .iter()
            .find_map(|name| index.get(name))
            .map(Bson::to_string);
        let is_simple = !index.contains_key("collation") && paths.iter().all(|path| !path.contains('.'));
        match index.get_str("name").ok() == Some(PRIMARY_KEY) && is_simple && condition.is_none() {
            true => table.primary_key = columns,
            // Only a simple index has expressions: the names of its fields.
            false => table.uniques.push(Unique {
                name: String::new(),
                columns,
                plain: is_simple && condition.is_none(),
                expressions: if is_simple { paths } else { Vec::new() },
                condition,
                deferrable: false,
            }),
        }
    }
    table
}

/// A property's schema, where it asks for more than the column's type tells.
fn check(name: &str, rule: &Bson, column: usize) -> Option<Check> {
    let is_typing =
        |word: &String| ["bsonType", "type", "maxLength", "title", "description"].contains(&&**word);
    let condition = rule.clone().into_relaxed_extjson().to_string();
    (name != "_id" && !is_awkward(name) && !rule.as_document()?.keys().all(is_typing)).then(|| Check {
        name: name.into(),
        columns: vec![column],
        condition,
    })
}

fn column(name: &str, property: &Document) -> Column {
    let types: Vec<_> = match property.get("bsonType").or(property.get("type")) {
        Some(Bson::Array(types)) => types.iter().filter_map(Bson::as_str).collect(),
        one => one.and_then(Bson::as_str).into_iter().collect(),
    };
    let only = match types.iter().filter(|name| **name != "null").collect::<Vec<_>>()[..] {
        [only] => only,
        _ => "any",
    };
    let length = property.get("maxLength").and_then(|length| length.to_string().parse().ok());
    let in_sql = property
        .get_str("description")
        .ok()
        .and_then(|description| description.strip_prefix("sql:"))
        .map(str::trim);
    let kind = match only {
        _ if let Some(declared) = in_sql => declared_type(&declared.to_ascii_lowercase()),
        "bool" | "boolean" => Type::Bool,
        "int" => Type::Int { bits: 32 },
        "long" => Type::BIGINT,
        "double" => Type::Float64,
        "decimal" => Type::Decimal { limits: None },
        "string" => Type::Text { length, padded: false, case: Case::Matters },
        "date" => Type::Timestamp { digits: 3, zone: Zone::Either },
        "object" => Type::Json { parsed: true },
        _ => Type::Other,
    };
    Column {
        nullable: types.is_empty() || types.contains(&"null"),
        unlimited: only.into(),
        ..Column::new(name, kind, in_sql.unwrap_or(only))
    }
}

/// Each index is its name, its fields, and whether it is unique. They come with the collection, so that nobody sees it without.
pub fn create(name: &TableName, indexes: Vec<(String, Vec<&str>, bool)>) -> Document {
    let index = |(name, fields, is_unique): (_, Vec<&str>, bool)| {
        doc! { "name": name, "unique": is_unique, "key": fields.into_iter().map(|field| (field.into(), Bson::Int32(1))).collect::<Document>() }
    };
    match indexes.into_iter().map(index).collect::<Vec<_>>() {
        none if none.is_empty() => doc! { "create": &name.name },
        indexes => doc! { "createIndexes": &name.name, "indexes": indexes },
    }
}

pub fn create_ledger(table: &Table, indexes: &[&[usize]]) -> Document {
    let fields =
        |columns: &[usize]| columns.iter().map(|column| &*table.columns[*column].name).collect::<Vec<_>>();
    let others = indexes.iter().map(|columns| (fields(columns).join("_"), fields(columns), false));
    create(&table.name, others.chain([(PRIMARY_KEY.into(), fields(&table.primary_key), true)]).collect())
}

/// By the reply to `connectionStatus`. `None` if nobody has signed in.
pub fn allows(status: &Document, (database, collection): (&str, &str), actions: &[&str]) -> Option<bool> {
    let status = status
        .get_document("authInfo")
        .ok()
        .filter(|status| status.get_array("authenticatedUsers").is_ok_and(|users| !users.is_empty()))?;
    let covers = |privilege: &&Document| {
        let is = |part, name| {
            privilege
                .get_document("resource")
                .and_then(|resource| resource.get_str(part))
                .is_ok_and(|own| own.is_empty() || own == name)
        };
        is("db", database) && is("collection", collection)
    };
    let privileges = status
        .get_array("authenticatedUserPrivileges")
        .ok()?
        .iter()
        .filter_map(Bson::as_document)
        .filter(covers);
    let granted: Vec<_> = privileges
        .flat_map(|privilege| privilege.get_array("actions"))
        .flatten()
        .filter_map(Bson::as_str)
        .collect();
    Some(actions.iter().all(|action| granted.contains(action)))
}
