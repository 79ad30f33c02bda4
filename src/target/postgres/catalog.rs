//! Tables as `pg_catalog` describes them.

use tokio_postgres::types::Type as Parameter;
use tokio_postgres::{Client, Error, Row};

use crate::model::{Case, Check, Column, Relation, Table, TableName, Type, Unique, Zone, time};

const TABLES: &str = "
    SELECT nullif(n.nspname, current_schema())::text, c.relname::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'";

/// Any DDL gives a catalog row a new `xmin`, or adds or removes one. A foreign key to a table shows in its triggers.
const VERSIONS: &str = "
    SELECT c.oid, c.oid || md5(concat_ws('/',
        (SELECT string_agg(xmin::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
        (SELECT sum(xmin::text::bigint) FROM pg_index WHERE indrelid = c.oid),
        (SELECT sum(xmin::text::bigint) FROM pg_constraint WHERE conrelid = c.oid),
        (SELECT sum(xmin::text::bigint) FROM pg_trigger WHERE tgrelid = c.oid),
        c.relhasrules, c.relhassubclass, (SELECT sum(xmin::text::bigint) FROM pg_enum)))
    FROM unnest($1, $2) WITH ORDINALITY AS wanted(schema, name, n)
    LEFT JOIN pg_namespace s ON s.nspname = coalesce(wanted.schema::name, current_schema())
    LEFT JOIN pg_class c ON c.relnamespace = s.oid AND c.relname = wanted.name::name AND c.relkind IN ('r', 'p')
    ORDER BY wanted.n";

/// Domains and arrays are unwrapped down to the type that has the limits.
const COLUMNS: &str = "
    WITH RECURSIVE unwrapped(attnum, type, modifier, is_array, not_null, depth) AS (
        SELECT attnum, atttypid, atttypmod, false, attnotnull, 0 FROM pg_attribute
        WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
      UNION ALL
        SELECT u.attnum, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
               greatest(u.modifier, t.typtypmod), u.is_array OR t.typtype <> 'd',
               u.not_null OR (t.typnotnull AND NOT u.is_array), u.depth + 1
        FROM unwrapped u JOIN pg_type t ON t.oid = u.type
        WHERE t.typtype = 'd' OR (t.typcategory = 'A' AND t.typelem <> 0))
    SELECT DISTINCT ON (u.attnum) u.attnum, a.attname::text AS name, t.typname::text AS base, u.modifier,
           u.is_array, u.not_null, format_type(a.atttypid, a.atttypmod) AS declared,
           format_type(u.type, -1) || CASE WHEN u.is_array THEN '[]' ELSE '' END AS unlimited,
           a.attgenerated <> '' AS generated, a.attidentity = 'a' AS immutable,
           (SELECT array_agg(enumlabel::text) FROM pg_enum WHERE enumtypid = t.oid) AS labels
    FROM unwrapped u JOIN pg_type t ON t.oid = u.type
    JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = u.attnum
    ORDER BY u.attnum, u.depth DESC";

const UNIQUES: &str = "
    SELECT (SELECT relname::text FROM pg_class WHERE oid = indexrelid) AS name,
           indisprimary AS is_primary, NOT indimmediate AS deferrable, pg_get_expr(indpred, indrelid) AS condition,
           indisunique AND indexprs IS NULL AND indpred IS NULL AND indisvalid AND NOT EXISTS (
               SELECT FROM unnest(indkey::int2[], indcollation::oid[]) AS part(number, its_collation)
               JOIN pg_attribute ON attrelid = $1 AND attnum = number WHERE attcollation <> its_collation) AS plain, (indkey::int2[])[0:indnkeyatts - 1] AS parts,
           ARRAY(SELECT refobjsubid::int2 FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid) AS read,
           ARRAY(SELECT pg_get_indexdef(indexrelid, n, true) FROM generate_series(1, indnkeyatts) n WHERE NOT indisexclusion) AS expressions
    FROM pg_index WHERE indrelid = $1 AND (indisunique OR indisexclusion) AND indisready ORDER BY indexrelid";

const CONSTRAINTS: &str = "
    SELECT k.conname::text AS name, k.conkey AS columns,
           nullif(n.nspname, current_schema())::text AS parent_schema, parent.relname::text AS parent
    FROM pg_constraint k LEFT JOIN pg_class parent ON parent.oid = k.confrelid
    LEFT JOIN pg_namespace n ON n.oid = parent.relnamespace
    WHERE k.conrelid = $1 ORDER BY k.oid";

/// A function of the user's may read other rows, and a value that is sent has no column's collation.
const CHECKS: &str = "
    SELECT conname::text AS name, conkey AS columns, pg_get_expr(conbin, conrelid) AS condition
    FROM pg_constraint k WHERE conrelid = $1 AND contype = 'c' AND 0 < ALL(conkey) AND pg_get_constraintdef(oid) !~ 'NOT ENFORCED'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_constraint'::regclass AND objid = k.oid
                      AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))
      AND NOT EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum = ANY(conkey)
                      AND (attcollation <> typcollation OR attgenerated <> ''))
    ORDER BY conname";

/// The triggers of foreign keys are internal. A partition may have its own.
const IS_PREDICTABLE: &str = "
    SELECT relkind = 'r' AND NOT relhasrules AND NOT relhassubclass AND NOT row_security_active(oid)
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal)
    FROM pg_class WHERE oid = $1";

/// Both ways: a table that refers to itself has a row for each.
const RELATIONS: &str = "
    SELECT side.is_child, nullif(n.nspname, current_schema())::text AS schema, other.relname::text AS name,
           k.confdeltype IN ('c', 'n', 'd') AS cascades,
           ARRAY(SELECT attname::text FROM unnest(side.own) WITH ORDINALITY AS part(number, place)
                 JOIN pg_attribute ON attrelid = $1 AND attnum = number ORDER BY place) AS columns,
           ARRAY(SELECT attname::text FROM unnest(side.others) WITH ORDINALITY AS part(number, place)
                 JOIN pg_attribute ON attrelid = other.oid AND attnum = number ORDER BY place) AS other_columns
    FROM pg_constraint k,
         LATERAL (VALUES (true, conrelid, confrelid, conkey, confkey), (false, confrelid, conrelid, confkey, conkey))
             AS side(is_child, this, that, own, others)
    JOIN pg_class other ON other.oid = side.that JOIN pg_namespace n ON n.oid = other.relnamespace
    WHERE k.contype = 'f' AND k.conparentid = 0 AND side.this = $1
      AND has_table_privilege(other.oid, 'SELECT') AND NOT row_security_active(other.oid)
    ORDER BY k.oid, side.is_child";

pub async fn list(client: &Client) -> Result<Vec<TableName>, Error> {
    let rows = client.query_typed(TABLES, &[]).await?;
    Ok(rows.iter().map(|row| TableName { schema: row.get(0), name: row.get(1) }).collect())
}

pub async fn has_schema(client: &Client, schema: &str) -> Result<bool, Error> {
    let sql = "SELECT FROM pg_namespace WHERE nspname = $1";
    Ok(client.query_typed_opt(sql, &[(&schema, Parameter::TEXT)]).await?.is_some())
}

pub async fn may_use(client: &Client, name: &TableName) -> Result<Option<bool>, Error> {
    let Some(oid) = identify(client, &[name]).await?.remove(0).get::<_, Option<u32>>(0) else {
        return Ok(None);
    };
    let sql = "SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'DELETE')
        AND (SELECT bool_and(has_any_column_privilege($1, verb)) FROM unnest('{SELECT,INSERT,UPDATE}'::text[]) AS verb)
        FROM pg_class WHERE oid = $1";
    Ok(client.query_typed_opt(sql, &[(&oid, Parameter::OID)]).await?.map(|row| row.get(0)))
}

pub async fn may_create(client: &Client, name: &TableName) -> Result<bool, Error> {
    let sql = "SELECT coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = coalesce($1, current_schema())),
        $1 IS NOT NULL AND has_database_privilege(current_database(), 'CREATE'))";
    Ok(client.query_typed_one(sql, &[(&name.schema, Parameter::TEXT)]).await?.get(0))
}

/// What must follow a column's new type for it to keep its collation. `None` if its type is a domain.
pub async fn collation_clause(client: &Client, table: &str, column: &str) -> Result<Option<String>, Error> {
    let sql = "SELECT CASE attcollation WHEN typcollation THEN '' ELSE ' COLLATE ' || attcollation::regcollation END
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1::regclass AND attname = $2
        AND NOT EXISTS (SELECT FROM pg_type WHERE oid IN (t.oid, t.typelem) AND typtype = 'd')";
    Ok(client
        .query_typed_opt(sql, &[(&table, Parameter::TEXT), (&column, Parameter::TEXT)])
        .await?
        .map(|row| row.get(0)))
}

/// `None` for a table that does not exist.
pub async fn versions(client: &Client, names: &[&TableName]) -> Result<Vec<Option<String>>, Error> {
    Ok(identify(client, names).await?.iter().map(|row| row.get(1)).collect())
}

async fn identify(client: &Client, names: &[&TableName]) -> Result<Vec<Row>, Error> {
    let (schemas, names): (Vec<_>, Vec<_>) = names.iter().map(|name| (&name.schema, &name.name)).unzip();
    client.query_typed(VERSIONS, &[(&schemas, Parameter::TEXT_ARRAY), (&names, Parameter::TEXT_ARRAY)]).await
}

pub async fn describe(client: &Client, name: &TableName) -> Result<Option<Table>, Error> {
    // The version is read first, so that a change meanwhile makes this description stale.
    let identity = identify(client, &[name]).await?.remove(0);
    let Some(oid) = identity.get::<_, Option<u32>>(0) else { return Ok(None) };
    let ask = |sql| async move { client.query_typed(sql, &[(&oid, Parameter::OID)]).await };
    let (columns, uniques, constraints, relations, checks, predictable) = tokio::try_join!(
        ask(COLUMNS),
        ask(UNIQUES),
        ask(CONSTRAINTS),
        ask(RELATIONS),
        ask(CHECKS),
        ask(IS_PREDICTABLE)
    )?;
    let indexes = |numbers: Vec<i16>| -> Vec<usize> {
        let index = |number| columns.iter().position(|column| column.get::<_, i16>("attnum") == number);
        numbers.into_iter().filter_map(index).collect()
    };

    let mut table = Table::new(name.clone(), columns.iter().map(column).collect(), Vec::new());
    table.version = identity.get(1);
    table.is_predictable = predictable.first().is_some_and(|row| row.get(0));
    let check = |row: &Row| Check {
        name: row.get("name"),
        columns: indexes(row.get("columns")),
        condition: row.get("condition"),
    };
    table.checks = checks.iter().map(check).collect();
    for row in uniques {
        let mut columns = indexes(row.get("parts"));
        if row.get("is_primary") {
            table.primary_key = columns;
            continue;
        }
        let plain: bool = row.get("plain");
        if !plain {
            columns.extend(indexes(row.get("read")));
        }
        let (expressions, condition) = (row.get("expressions"), row.get("condition"));
        table.uniques.push(Unique {
            name: row.get("name"),
            columns,
            expressions,
            condition,
            plain,
            deferrable: row.get("deferrable"),
        });
    }
    for row in constraints {
        if let [column] = indexes(row.get::<_, Option<_>>("columns").unwrap_or_default())[..] {
            table.constraint_columns.push((row.get("name"), column));
        }
        let parent = row.get::<_, Option<_>>("parent");
        table.parents.extend(parent.map(|name| TableName { schema: row.get("parent_schema"), name }));
    }
    for row in relations {
        let other = TableName { schema: row.get("schema"), name: row.get("name") };
        let relation = Relation {
            other,
            columns: row.get("columns"),
            other_columns: row.get("other_columns"),
            cascades: row.get("cascades"),
        };
        if row.get("is_child") { &mut table.foreign_keys } else { &mut table.referrers }.push(relation);
    }
    Ok(Some(table))
}

fn column(row: &Row) -> Column {
    let base = match row.get::<_, Option<Vec<String>>>("labels") {
        Some(labels) => Type::Enum(labels.into()),
        None => base_type(row.get("base"), u32::try_from(row.get::<_, i32>("modifier")).ok()),
    };
    Column {
        name: row.get("name"),
        kind: if row.get("is_array") { Type::Array(base.into()) } else { base },
        declared: row.get::<_, &str>("declared").replace("character varying", "varchar"),
        unlimited: row.get("unlimited"),
        nullable: !row.get::<_, bool>("not_null"),
        generated: row.get("generated"),
        immutable: row.get("immutable"),
    }
}

fn base_type(name: &str, modifier: Option<u32>) -> Type {
    // The modifiers of text and numeric count a header of four bytes.
    let limit = modifier.map(|modifier| modifier.saturating_sub(4));
    let digits = modifier.map_or(6, |modifier| (modifier & 0xffff).min(6) as u8);
    let text = |length, padded| Type::Text { length, padded, case: Case::Matters };
    match name {
        "bool" => Type::Bool,
        "int2" => Type::Int { bits: 16 },
        "int4" => Type::Int { bits: 32 },
        "int8" => Type::BIGINT,
        "float4" => Type::Float32,
        "float8" => Type::Float64,
        // The scale is a signed number of eleven bits.
        "numeric" => {
            Type::Decimal { limits: limit.map(|both| ((both >> 16) as i32, (both as i32) << 21 >> 21)) }
        }
        "money" => Type::Decimal { limits: Some((19, 2)) },
        "text" | "varchar" => text(limit, false),
        "bpchar" => text(limit, true),
        "char" => Type::ShortText { bytes: 1 },
        "name" => Type::ShortText { bytes: 63 },
        "citext" => Type::Text { length: None, padded: false, case: Case::Ignored },
        "bytea" => Type::Bytes,
        "uuid" => Type::Uuid,
        "json" | "jsonb" => Type::Json { parsed: name == "jsonb" },
        "bit" | "varbit" => Type::Bits { length: modifier, varying: name == "varbit" || modifier.is_none() },
        "point" => Type::Point,
        "geometry" | "geography" => Type::Geometry { text: true },
        "date" => Type::Date,
        "time" => Type::Time { digits },
        "timestamp" => Type::Timestamp { digits, zone: Zone::Without },
        "timestamptz" => Type::Timestamp { digits, zone: Zone::With },
        "timetz" => Type::ZonedTime { digits },
        // The modifier's upper half has a bit for each field that is kept: 12 for seconds, 11 and 10 above it.
        "interval" => match modifier.map_or(12, |modifier| (modifier >> 16).max(1).ilog2()) {
            12.. => Type::interval(digits),
            11 => Type::Interval { grain: 60 * time::SECOND },
            10 => Type::Interval { grain: 3600 * time::SECOND },
            _ => Type::Interval { grain: i128::MAX },
        },
        _ => Type::Other,
    }
}
