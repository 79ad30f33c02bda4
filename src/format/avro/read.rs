//! Avro's binary data into cells, by a plan. Text and bytes share the record's memory.

use bytes::Bytes;
use bytestring::ByteString;

use super::plan::{Node, Plan, Wire};
use crate::format::connect::{self, Encoding, placeholder};
use crate::format::{Unreadable, allowance, json};
use crate::model::{Cell, Image};

const MAX_DEPTH: usize = 64;

type Result<T> = std::result::Result<T, Unreadable>;

pub struct Reader<'a> {
    plan: &'a Plan,
    data: &'a Bytes,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(plan: &'a Plan, data: &'a Bytes) -> Self {
        Self { plan, data, rest: data }
    }

    /// Bytes that are left over mean that the data was written with another schema.
    pub fn finish(self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.misfit()) }
    }

    /// The node of the value that comes next, past any union.
    #[inline(always)]
    pub fn branch(&mut self, node: usize) -> Result<&'a Node> {
        let Node::Union(branches) = &self.plan.nodes[node] else { return Ok(&self.plan.nodes[node]) };
        Ok(&self.plan.nodes[*self.choice(branches)?])
    }

    /// Of a record.
    pub fn image(&mut self, node: &Node) -> Result<Option<Image>> {
        let Node::Record { shape, fields, .. } = node else { return Ok(None) };
        let mut failed = None;
        let cell = |field: &usize| {
            let cell = self.branch(*field).and_then(|node| self.cell(node));
            cell.map_err(|unreadable| failed.get_or_insert(unreadable)).unwrap_or_default()
        };
        let cells = fields.iter().map(cell).collect();
        failed.map_or(Ok(Some(Image { shape: shape.clone(), cells })), Err)
    }

    /// A whole column's value, which may be Debezium's placeholder.
    #[inline(always)]
    pub fn cell(&mut self, node: &Node) -> Result<Cell> {
        match node {
            Node::Null => Ok(Cell::Null),
            Node::Scalar(Wire::Integer, Encoding::Plain(_)) => self.integer().map(Cell::Int),
            Node::Scalar(Wire::Integer, encoding) => Ok(encoding.decode_value(Cell::Int(self.integer()?))),
            Node::Scalar(wire, encoding) => Ok(encoding.decode(self.scalar(*wire)?)),
            _ => self.nested(node, 0).map(placeholder::recognise),
        }
    }

    /// The text of a string or an enum. Any other value is passed over.
    #[inline(always)]
    pub fn word(&mut self, node: usize) -> Result<Option<&'a [u8]>> {
        match self.branch(node)? {
            Node::Null => Ok(None),
            Node::Scalar(Wire::Integer, _) => self.integer().map(|_| None),
            Node::Scalar(Wire::String, _) => self.sized().map(Some),
            Node::Enum(labels) => Ok(Some(self.choice(labels)?.as_bytes())),
            other => self.nested(other, 0).map(|_| None),
        }
    }

    fn nested(&mut self, node: &Node, depth: usize) -> Result<Cell> {
        // A value may take no bytes, so the data's length does not bound their number.
        allowance::pay(size_of::<Cell>())?;
        let inner = |reader: &mut Self, node: usize| match reader.branch(node)? {
            _ if depth == MAX_DEPTH => Err(Unreadable(format!("is nested more than {MAX_DEPTH} deep"))),
            node => reader.nested(node, depth + 1),
        };
        Ok(match node {
            Node::Null => Cell::Null,
            Node::Scalar(wire, encoding) => json::paid_for(encoding.decode_value(self.scalar(*wire)?)),
            Node::Enum(labels) => json::paid_for(Cell::Text(self.choice(labels)?.clone())),
            Node::Array(items) => Cell::Array(self.blocks(|reader| inner(reader, *items))?.into()),
            Node::Map(values) => {
                let members = self.blocks(|reader| {
                    Ok((reader.text()?.ok_or_else(|| reader.misfit())?, inner(reader, *values)?))
                })?;
                json::object(members.iter().map(|(name, cell)| (&**name, cell.clone())))
            }
            Node::Record { shape, fields, encoding } => {
                let cells = fields.iter().map(|field| inner(self, *field)).collect::<Result<Vec<_>>>()?;
                encoding.decode_value(json::object(shape.fields.iter().map(|field| &*field.name).zip(cells)))
            }
            Node::Union(_) => return Err(self.misfit()),
        })
    }

    #[inline(always)]
    fn scalar(&mut self, wire: Wire) -> Result<Cell> {
        Ok(match wire {
            Wire::Boolean => Cell::Bool(self.take(1)? == [1]),
            Wire::Integer => Cell::Int(self.integer()?),
            Wire::Float => Cell::Float(connect::widened(f32::from_le_bytes(self.array()?))),
            Wire::Double => Cell::Float(f64::from_le_bytes(self.array()?)),
            Wire::String => self.text()?.map_or(Cell::Invalid("valid Unicode"), Cell::Text),
            Wire::Bytes => Cell::Bytes(self.data.slice_ref(self.sized()?)),
            Wire::Fixed(size) => Cell::Bytes(self.data.slice_ref(self.take(size)?)),
        })
    }

    /// Items come in counted blocks. A negative count is followed by the block's size in bytes.
    fn blocks<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = self.integer()?;
            match count {
                0 => return Ok(items),
                ..0 => _ = self.integer()?,
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                items.push(item(self)?);
            }
        }
    }

    /// Seven bits in each byte, the least first, with the sign in the lowest bit.
    #[inline(always)]
    fn integer(&mut self) -> Result<i64> {
        if let [byte @ ..0x80, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(i64::from(byte >> 1) ^ -i64::from(byte & 1));
        }
        let mut value = 0;
        for (index, byte) in self.rest.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.rest = &self.rest[index + 1..];
                return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        Err(self.misfit())
    }

    #[inline(always)]
    fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        usize::try_from(self.integer()?)
            .ok()
            .and_then(|index| choices.get(index))
            .ok_or_else(|| self.misfit())
    }

    fn text(&mut self) -> Result<Option<ByteString>> {
        Ok(self.data.slice_ref(self.sized()?).try_into().ok())
    }

    #[inline(always)]
    fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.integer()?;
        self.take(length.try_into().unwrap_or(usize::MAX))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| self.misfit())
    }

    #[cold]
    fn misfit(&self) -> Unreadable {
        Unreadable(format!(
            "is Avro that does not fit its schema (at byte {})",
            5 + self.data.len() - self.rest.len()
        ))
    }
}
