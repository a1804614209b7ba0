//! The operations of an artifact, written in MLIR's generic form.
//!
//! The file numbers values afresh in each isolated region, and the listing gives each a name of its own. A cast between
//! a type of VHLO's and the same type of MLIR's, as stands around Shardy's operations, is left out.

use std::fmt::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attributes::Attribute;
use super::container::{AttributeId, Container, Feature, Section, TypeId};
use super::operations::{Property, Role, Schema, Use};
use super::reader::Reader;
use super::spelling::Speller;
use super::types::Type;
use super::{Decoded, damaged, past_limit, unsupported};
use crate::syntax::literal::Stored;
use crate::{MAX_NESTING, Storage};

/// The parts that an operation has, in the order of their bits.
const HAS_ATTRIBUTES: u8 = 1;
const HAS_RESULTS: u8 = 1 << 1;
const HAS_OPERANDS: u8 = 1 << 2;
const HAS_SUCCESSORS: u8 = 1 << 3;
const HAS_REGIONS: u8 = 1 << 4;
const HAS_USE_LIST_ORDERS: u8 = 1 << 5;
const HAS_PROPERTIES: u8 = 1 << 6;
const UNASSIGNED: u8 = 1 << 7;

#[derive(Default)]
pub(super) struct Listing {
    pub text: String,
    /// What `stored<N>` stands for.
    pub constants: Vec<Stored>,
    /// In the order of the text. An operation with regions has a second one for what follows them.
    pub places: Vec<Place>,
}

/// Where a stretch of the listing comes from.
#[derive(Clone)]
pub(super) struct Place {
    pub in_listing: usize,
    pub in_file: usize,
    pub operation: Arc<str>,
    /// The file, in quotes, and the line.
    pub source: Option<(Arc<str>, u64)>,
}

impl Listing {
    pub fn of(container: &Container, file: Storage) -> Decoded<Self> {
        let mut lister = Lister {
            container,
            speller: Speller::new(container, file),
            schemas: container.operation_names.iter().map(|_| None).collect(),
            listing: Listing::default(),
            constant_numbers: FxHashMap::default(),
            scopes: Vec::new(),
            value_count: 0,
        };
        let reader = &mut { container.operations };
        if reader.flagged()? != (1, false) {
            return damaged(container.operations.offset(), "it must hold one module");
        }
        lister.operation(reader)?;
        reader.finish("the module").map(|()| lister.listing)
    }
}

#[derive(Clone, Copy)]
enum Name {
    /// A function's argument, which goes by its position as in MLIR's text.
    Argument(usize),
    Numbered(usize),
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Name::Argument(position) => write!(f, "%arg{position}"),
            Name::Numbered(number) => write!(f, "%{number}"),
        }
    }
}

#[derive(Clone, Copy)]
struct Value {
    name: Name,
    ty: TypeId,
}

fn names(values: &[Value]) -> String {
    values.iter().map(|value| value.name.to_string()).collect::<Vec<_>>().join(", ")
}

/// The values of a region that is being read.
struct Scope {
    /// The file's number for the first of them. It is 0 in an isolated region, which hides those around it.
    first: usize,
    /// How many it has in all. A region inside it numbers its own from there.
    count: usize,
    defined: Vec<Value>,
}

struct Lister<'c, 'f> {
    container: &'c Container<'f>,
    speller: Speller<'c, 'f>,
    /// For each of the container's names that has been used.
    schemas: Vec<Option<Arc<Schema>>>,
    listing: Listing,
    /// Positions in `listing.constants`, by attribute.
    constant_numbers: FxHashMap<usize, usize>,
    scopes: Vec<Scope>,
    value_count: usize,
}

impl<'f> Lister<'_, 'f> {
    fn write(&mut self, text: std::fmt::Arguments) {
        self.listing.text.write_fmt(text).expect("a string takes any text");
    }

    fn mark(&mut self, place: &Place) {
        self.listing.places.push(Place { in_listing: self.listing.text.len(), ..place.clone() });
    }

    fn operation(&mut self, reader: &mut Reader<'f>) -> Decoded<()> {
        let (container, at) = (self.container, reader.offset());
        let schema = self.schema(reader)?;
        self.speller.spend(schema.name.len() + size_of::<Place>(), at)?;
        let parts = reader.byte()?;
        let has = |part| parts & part != 0;
        let is_early = |part, feature| has(part) && !container.format.has(feature);
        if has(HAS_SUCCESSORS | UNASSIGNED)
            || is_early(HAS_PROPERTIES, Feature::Properties)
            || is_early(HAS_USE_LIST_ORDERS, Feature::UseListOrders)
        {
            return damaged(at, format!("`{}` claims a part that it cannot have", schema.name));
        }
        if self.scopes.is_empty() && schema.role != Role::Module {
            return damaged(at, format!("`{}` stands outside a module", schema.name));
        }
        let source = container.source_line(container.read_attribute(reader)?, |file| self.speller.string(file))?;
        let dictionary = has(HAS_ATTRIBUTES).then(|| container.read_attribute(reader)).transpose()?;
        let properties =
            has(HAS_PROPERTIES).then(|| reader.pick(&container.properties, "property list")).transpose()?;
        let types = if has(HAS_RESULTS) { container.read_types(reader)? } else { Vec::new() };
        let operands = if has(HAS_OPERANDS) { reader.list(|reader| self.operand(reader))? } else { Vec::new() };
        if has(HAS_USE_LIST_ORDERS) {
            skip_use_list_orders(reader, types.len())?;
        }
        if schema.role == Role::Cast {
            return match (&operands[..], &types[..]) {
                (&[value], &[ty]) if !has(HAS_REGIONS) && self.speller.ty(value.ty)? == self.speller.ty(ty)? => {
                    self.define(Value { ty, ..value }, at).map(drop)
                }
                _ => damaged(at, "a cast must take one value, and keep its type"),
            };
        }

        let place = Place { in_listing: 0, in_file: at, operation: schema.name.clone(), source };
        self.mark(&place);
        let results = types.iter().map(|&ty| self.numbered(ty, at)).collect::<Decoded<Vec<_>>>()?;
        if !results.is_empty() {
            self.write(format_args!("{} = ", names(&results)));
        }
        let attributes = self.attributes(&schema, properties.copied(), dictionary, at)?;
        self.write(format_args!("\"{}\"({})", schema.name, names(&operands)));
        if !attributes.is_empty() {
            self.write(format_args!(" <{{{}}}>", attributes.join(", ")));
        }
        if has(HAS_REGIONS) {
            self.regions(reader, schema.role)?;
            self.mark(&place);
        }
        // The parser has no use for the operands' types.
        let types = self.speller.types(&types)?;
        self.write(format_args!(" : () -> ({types})"));
        if let Some((file, line)) = place.source {
            self.write(format_args!(" loc({file}:{line}:0)"));
        }
        self.listing.text.push('\n');
        Ok(())
    }

    fn schema(&mut self, reader: &mut Reader) -> Decoded<Arc<Schema>> {
        let (at, index) = (reader.offset(), reader.number()?);
        let index = reader.within(index, self.schemas.len(), "operation name")?;
        if let Some(known) = &self.schemas[index] {
            return Ok(known.clone());
        }
        let schema = Schema::of(&self.container.operation_names[index], at)?;
        Ok(self.schemas[index].insert(Arc::new(schema)).clone())
    }

    fn operand(&mut self, reader: &mut Reader) -> Decoded<Value> {
        let (at, number) = (reader.offset(), reader.number()?);
        self.speller.spend(0, at)?;
        let scope = self.scopes.iter().rfind(|scope| scope.first as u64 <= number);
        let value = scope.and_then(|scope| scope.defined.get(usize::try_from(number).ok()? - scope.first));
        value.map_or_else(|| damaged(at, format!("value {number} is not defined before this use")), |&value| Ok(value))
    }

    fn define(&mut self, value: Value, at: usize) -> Decoded<Value> {
        match self.scopes.last_mut() {
            Some(scope) if scope.defined.len() < scope.count => scope.defined.push(value),
            _ => return damaged(at, "a region defines more values than it says"),
        }
        Ok(value)
    }

    fn numbered(&mut self, ty: TypeId, at: usize) -> Decoded<Value> {
        self.value_count += 1;
        self.define(Value { name: Name::Numbered(self.value_count - 1), ty }, at)
    }

    /// An operation's own attributes, and then any others. Before there were properties, its dictionary held them all.
    fn attributes(
        &mut self,
        schema: &Schema,
        properties: Option<Reader>,
        dictionary: Option<AttributeId>,
        at: usize,
    ) -> Decoded<Vec<String>> {
        let container = self.container;
        let mut own = vec![None; schema.properties.len()];
        if let Some(mut reader) = properties {
            for (value, property) in own.iter_mut().zip(&schema.properties) {
                *value = match property.usage {
                    // Shardy has added such properties at the end.
                    Use::Optional if reader.is_empty() => None,
                    Use::Optional => container.read_optional_attribute(&mut reader)?,
                    _ => Some(container.read_attribute(&mut reader)?),
                };
            }
            reader.finish(&format!("the properties of `{}`", schema.name))?;
        }
        let entries = match dictionary.map(|id| container.attribute(id)).transpose()? {
            Some(Attribute::Dictionary(entries)) => &entries[..],
            Some(_) => return damaged(at, format!("the attributes of `{}` are no dictionary", schema.name)),
            None => &[],
        };
        let mut others = Vec::new();
        for &(name, value) in entries {
            let text = if let Attribute::String(text) = container.attribute(name)? { *text } else { &[] };
            match schema.properties.iter().position(|property| property.name.as_bytes() == text) {
                Some(position) if own[position].is_none() => own[position] = Some(value),
                Some(_) => return damaged(at, format!("`{}` has an attribute twice", schema.name)),
                None => others.push(self.speller.entry(name, value)?),
            }
        }
        Ok([self.own_attributes(schema, &own, at)?, others].concat())
    }

    fn own_attributes(&mut self, schema: &Schema, values: &[Option<AttributeId>], at: usize) -> Decoded<Vec<String>> {
        let (mut attributes, mut layout, mut algorithm) = (Vec::new(), Vec::new(), Vec::new());
        for (&Property { name, usage }, &value) in schema.properties.iter().zip(values) {
            self.speller.spend(name.len(), at)?;
            let Some(value) = value else {
                if usage == Use::Optional {
                    continue;
                }
                return damaged(at, format!("`{}` lacks its attribute `{name}`", schema.name));
            };
            let list = match usage {
                Use::UnlessEmpty | Use::Algorithm if self.is_empty(value)? => continue,
                Use::Constant => {
                    attributes.push(format!("{name} = stored<{}>", self.constant(value, at)?));
                    continue;
                }
                Use::Layout => &mut layout,
                Use::Algorithm => &mut algorithm,
                Use::Plain | Use::Optional | Use::UnlessEmpty => &mut attributes,
            };
            list.push(format!("{name} = {}", self.speller.attribute(value)?));
        }
        if !layout.is_empty() {
            attributes.push(format!("dimension_numbers = #stablehlo.conv<raw {}>", layout.join(", ")));
        }
        if !algorithm.is_empty() {
            attributes.push(format!("algorithm = #stablehlo.dot_algorithm<{}>", algorithm.join(", ")));
        }
        Ok(attributes)
    }

    /// Whether a value is one that VHLO gives an attribute which the program leaves out.
    fn is_empty(&self, id: AttributeId) -> Decoded<bool> {
        Ok(match self.container.attribute(id)? {
            Attribute::String(bytes) => bytes.is_empty(),
            Attribute::Array(items) => items.is_empty(),
            Attribute::Dictionary(entries) => entries.is_empty(),
            Attribute::Tensor { ty, .. } => {
                matches!(self.container.ty(*ty)?, Type::Tensor { shape, .. } if shape.len() <= 2 && shape.contains(&0))
            }
            Attribute::Type(ty) => matches!(self.container.ty(*ty)?, Type::Named(name) if name == "none"),
            _ => false,
        })
    }

    fn constant(&mut self, id: AttributeId, at: usize) -> Decoded<usize> {
        if let Some(&number) = self.constant_numbers.get(&id.0) {
            return Ok(number);
        }
        self.speller.spend(size_of::<Stored>(), at)?;
        let number = self.listing.constants.len();
        self.listing.constants.push(self.speller.stored(id)?);
        self.constant_numbers.insert(id.0, number);
        Ok(number)
    }

    fn regions(&mut self, outer: &mut Reader<'f>, owner: Role) -> Decoded<()> {
        let (count, is_isolated) = outer.flagged()?;
        if self.scopes.len() == MAX_NESTING {
            return past_limit(outer.offset(), format!("regions nest more than {MAX_NESTING} deep"));
        }
        let has_section = is_isolated && self.container.format.has(Feature::RegionsInSections);
        let mut section = has_section.then(|| Section::Operations.nested(outer)).transpose()?;
        let reader = section.as_mut().unwrap_or(outer);
        let first = self.scopes.last().filter(|_| !is_isolated).map_or(0, |scope| scope.first + scope.count);
        let mut written = 0;
        for _ in 0..reader.plausible(count)? {
            let (at, blocks) = (reader.offset(), reader.number()?);
            match blocks {
                // It is only declared.
                0 if owner == Role::Function => continue,
                1 => {}
                _ => return unsupported(at, format!("a region of {blocks} blocks is not supported")),
            }
            self.listing.text += if written == 0 { " ({\n" } else { "}, {\n" };
            written += 1;
            self.scopes.push(Scope { first, count: reader.count()?, defined: Vec::new() });
            self.block(reader, owner)?;
            self.scopes.pop();
        }
        self.listing.text += if written == 0 { "" } else { "})" };
        section.map_or(Ok(()), |section| section.finish("an operation's regions"))
    }

    fn block(&mut self, reader: &mut Reader<'f>, owner: Role) -> Decoded<()> {
        let (operations, has_arguments) = reader.flagged()?;
        if has_arguments {
            let arguments = (0..reader.count()?).map(|position| self.argument(reader, position, owner));
            let arguments = arguments.collect::<Decoded<Vec<_>>>()?;
            self.write(format_args!("^entry({}):\n", arguments.join(", ")));
            if self.container.format.has(Feature::UseListOrders) && reader.byte()? != 0 {
                skip_use_list_orders(reader, arguments.len())?;
            }
        }
        (0..reader.plausible(operations)?).try_for_each(|_| self.operation(reader))
    }

    fn argument(&mut self, reader: &mut Reader, position: usize, owner: Role) -> Decoded<String> {
        let (container, at) = (self.container, reader.offset());
        let (index, has_location) = match container.format.has(Feature::OptionalArgumentLocations) {
            true => reader.flagged()?,
            false => (reader.number()?, true),
        };
        let ty = TypeId(reader.within(index, container.types.len(), "type")?);
        let value = match owner {
            Role::Function => self.define(Value { name: Name::Argument(position), ty }, at)?,
            _ => self.numbered(ty, at)?,
        };
        let mut text = format!("{}: {}", value.name, self.speller.ty(ty)?);
        if has_location && let Some(name) = container.location_name(container.read_attribute(reader)?)? {
            text += &format!(" loc({})", self.speller.string(name)?);
        }
        Ok(text)
    }
}

/// The order in which MLIR keeps each value's uses, which means nothing.
fn skip_use_list_orders(reader: &mut Reader, values: usize) -> Decoded<()> {
    let is_listed = values > 1;
    for _ in 0..if is_listed { reader.count()? } else { 1 } {
        if is_listed {
            reader.number()?;
        }
        let (length, _are_pairs) = reader.flagged()?;
        (0..reader.plausible(length)?).try_for_each(|_| reader.number().map(drop))?;
    }
    Ok(())
}
