//! The HLO printer. It puts tuples back, and writes text that XLA and the importer both read.
//!
//! The few operations that XLA has no opcode for, such as `erfc` and `lgamma`, are written under their own names,
//! and so are calls of the runtime's linear algebra. Only the importer reads those.

mod attributes;
mod constants;
mod devices;
mod effects;
mod interface;

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

pub use constants::element_text;

use crate::{
    ArrayType, BinaryOp, Body, Builder, Dims, Donation, Extended, Function, Instruction, LinearAlgebra, Module, Op,
    PadDim, Sliding, Value, WindowDim, pick,
};

/// The module as HLO text.
pub fn print(module: &Module) -> String {
    let mut printer = Printer::default();
    let entry = interface::entry(module);
    let has_bounds = module.devices.is_none()
        && module.parameters.iter().map(|p| &p.size_of).chain(&module.result_sizes).any(Option::is_some);
    // The sizes of bounded arrays are part of those arrays in the text.
    let is_written = |size_of: &Option<usize>| !has_bounds || size_of.is_none();
    let written_before = |end: usize| module.result_sizes[..end].iter().filter(|size_of| is_written(size_of)).count();
    let result_path = |result| match written_before(module.results.len()) {
        1 => String::new(),
        _ => written_before(result).to_string(),
    };
    let (mut aliases, mut donors) = (Vec::new(), Vec::new());
    for (position, parameter) in module.parameters.iter().filter(|p| is_written(&p.size_of)).enumerate() {
        match parameter.donation {
            Donation::None => {}
            Donation::Donor => donors.push(format!("({position}, {{}})")),
            Donation::Result(result) => {
                aliases.push(format!("{{{}}}: ({position}, {{}}, may-alias)", result_path(result)))
            }
        }
    }
    printer.text = format!("HloModule {}", identifier(&module.name));
    for (name, list) in [("input_output_alias", aliases), ("buffer_donor", donors)] {
        if !list.is_empty() {
            printer.text += &format!(", {name}={{ {} }}", list.join(", "));
        }
    }
    printer.text.extend(module.devices.as_ref().map(|devices| format!(", num_partitions={}", devices.count)));
    let named = module.result_names.iter().enumerate().filter_map(|(result, name)| Some((result, name.as_ref()?)));
    let named = joined(named.map(|(result, name)| format!("{}={}", Module::name_key(result), quoted(name))), ",");
    printer.text.extend((!named.is_empty()).then(|| format!(", frontend_attributes={{{named}}}")));
    printer.text += "\n";
    let mut seen = FxHashSet::default();
    let names = module.parameters.iter().map(|parameter| parameter.name.as_deref().filter(|name| seen.insert(*name)));
    let mut metadata: Vec<_> = names
        .map(|name| name.map_or(String::new(), |name| format!(", metadata={{op_name={}}}", quoted(name))))
        .collect();
    if let Some(seed) = metadata.last_mut().filter(|_| module.is_seeded) {
        *seed = format!(", frontend_attributes={}", Module::SEED_MARK);
    }
    let body = if module.devices.is_some() || has_bounds {
        let (callee, mut lines) = (printer.function(&entry, Convention::Plain), Lines::new(&entry));
        let root = match &module.devices {
            Some(devices) => lines.over_devices(devices, &callee, &metadata),
            None => lines.over_bounds(module, &callee, &metadata),
        };
        lines.with_root(&root)
    } else {
        printer.instructions(&entry, Convention::Plain, &metadata)
    };
    printer.text + "\nENTRY main {\n" + &body + "}\n"
}

fn identifier(name: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') { name } else { format!("_{name}") }
}

/// A string with C's escapes.
fn quoted(text: impl AsRef<[u8]>) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.as_ref().iter().copied().map(escape).collect::<String>())
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn tuple_type(function: &Function, values: &[Value]) -> String {
    format!("({})", joined(function.types(values), ", "))
}

/// How a function's parameters and results are packed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Convention {
    /// Separate parameters, and a tuple of results unless there is one.
    Plain,
    /// As `Plain`, but the parameters are one tuple.
    TupleParameter,
    /// A tuple in and a tuple out.
    LoopBody,
}

#[derive(Default)]
struct Printer {
    text: String,
    names: FxHashMap<(Body, Convention), String>,
}

/// The instructions of one function, as they are written.
struct Lines<'f> {
    function: &'f Function,
    text: String,
    names: Vec<String>,
    count: usize,
    /// The token of the last effect that has one.
    token: Option<String>,
}

impl<'f> Lines<'f> {
    fn new(function: &'f Function) -> Self {
        Lines {
            function,
            text: String::new(),
            names: vec![String::new(); function.value_count()],
            count: 0,
            token: None,
        }
    }

    fn with_root(mut self, root: &str) -> String {
        let position = self.text.rfind(&format!("\n  {root} = ")).map_or(0, |newline| newline + 1);
        self.text.insert_str(position + 2, "ROOT ");
        self.text
    }

    /// Writes one instruction, and returns its name.
    fn line(&mut self, ty: impl std::fmt::Display, opcode: &str, operands: &str, attributes: &str) -> String {
        self.count += 1;
        let name = format!("v{}", self.count);
        let _ = writeln!(self.text, "  {name} = {ty} {opcode}({operands}){attributes}");
        name
    }

    fn list(&self, values: &[Value]) -> String {
        joined(values.iter().map(|value| &self.names[value.index()]), ", ")
    }

    fn pack(&mut self, values: &[Value]) -> String {
        self.line(tuple_type(self.function, values), "tuple", &self.list(values), "")
    }

    fn unpack(&mut self, tuple: &str, values: &[Value]) {
        for (index, &value) in values.iter().enumerate() {
            self.names[value.index()] = self.element(self.function.ty(value), tuple, index);
        }
    }

    fn element(&mut self, ty: impl std::fmt::Display, tuple: &str, index: usize) -> String {
        self.line(ty, "get-tuple-element", tuple, &format!(", index={index}"))
    }

    /// Calls a function of the plain convention, and returns the names of its results.
    fn call(&mut self, callee: &str, arguments: &str, results: &[ArrayType]) -> Vec<String> {
        let attributes = format!(", to_apply={callee}");
        if let [only] = results {
            return vec![self.line(only, "call", arguments, &attributes)];
        }
        let tuple = self.line(format!("({})", joined(results, ", ")), "call", arguments, &attributes);
        results.iter().enumerate().map(|(index, ty)| self.element(ty, &tuple, index)).collect()
    }

    /// The root that gives these results: a tuple, unless there is one.
    fn root(&mut self, types: &[impl std::fmt::Display], mut results: Vec<String>) -> String {
        match types {
            [_] => results.remove(0),
            _ => self.line(format!("({})", joined(types, ", ")), "tuple", &results.join(", "), ""),
        }
    }

    /// XLA's broadcast neither reorders nor stretches the operand's dimensions.
    fn plain_broadcast(&mut self, x: Value, shape: &[usize], dimensions: &[usize]) -> (String, Dims) {
        let (ty, mut name) = (self.function.ty(x), self.names[x.index()].clone());
        let kept: Dims = (0..ty.rank()).filter(|&d| ty.shape[d] == shape[dimensions[d]]).collect();
        let mut places = pick(dimensions, &kept);
        if kept.len() < ty.rank() {
            name = self.line(ArrayType::new(ty.element, &pick(shape, &places)), "reshape", &name, "");
        }
        if !places.is_sorted() {
            let mut order: Dims = (0..places.len()).collect();
            order.sort_by_key(|&d| places[d]);
            places.sort_unstable();
            let attributes = format!(", dimensions={{{}}}", joined(order, ","));
            name = self.line(ArrayType::new(ty.element, &pick(shape, &places)), "transpose", &name, &attributes);
        }
        (name, places)
    }
}

impl Printer {
    /// Writes a function, unless an equal one is written, and returns its name.
    fn function(&mut self, body: &Body, convention: Convention) -> String {
        if let Some(name) = self.names.get(&(body.clone(), convention)) {
            return name.clone();
        }
        let instructions = self.instructions(body, convention, &[]);
        let name = format!("{}.{}", identifier(body.name()), self.names.len() + 1);
        let _ = write!(self.text, "\n{name} {{\n{instructions}}}\n");
        self.names.insert((body.clone(), convention), name.clone());
        name
    }

    /// `metadata` has the attributes of the first parameters.
    fn instructions(&mut self, function: &Function, convention: Convention, metadata: &[String]) -> String {
        let mut lines = Lines::new(function);
        if convention == Convention::Plain {
            for (position, &parameter) in function.parameters().iter().enumerate() {
                let metadata = metadata.get(position).map_or("", String::as_str);
                lines.names[parameter.index()] =
                    lines.line(function.ty(parameter), "parameter", &position.to_string(), metadata);
            }
        } else {
            let tuple = lines.line(tuple_type(function, function.parameters()), "parameter", "0", "");
            lines.unpack(&tuple, function.parameters());
        }
        for instruction in function.instructions() {
            self.instruction(&mut lines, instruction);
        }
        let root = match function.results() {
            [only] if convention != Convention::LoopBody => lines.names[only.index()].clone(),
            results => lines.pack(results),
        };
        lines.with_root(&root)
    }

    fn instruction(&mut self, lines: &mut Lines, instruction: &Instruction) {
        let Instruction { op, operands, results, location } = instruction;
        let function = lines.function;
        let equivalent = match op {
            Op::Effect { effect, .. } => interface::call_out(function, instruction, effect),
            _ => in_xla_terms(function, instruction),
        };
        if let Some(equivalent) = equivalent {
            let callee = self.function(&equivalent, Convention::Plain);
            let names = lines.call(&callee, &lines.list(operands), &function.types(results));
            return results.iter().zip(names).for_each(|(result, name)| lines.names[result.index()] = name);
        }
        if let Op::Effect { effect, .. } = op {
            return lines.effect(effect, instruction);
        }
        let mut attributes = self.attributes(function, instruction);
        let operand_text = match op {
            Op::Constant(literal) => constants::literal_text(literal),
            Op::Broadcast { shape, dimensions } => {
                let (name, places) = lines.plain_broadcast(operands[0], shape, dimensions);
                attributes = format!(", dimensions={{{}}}", joined(places, ","));
                name
            }
            Op::While { .. } | Op::Barrier => lines.pack(operands),
            Op::Case(branches) => {
                let arguments = lines.pack(&operands[1..]);
                format!("{}, {}", lines.list(&operands[..1]), joined(branches.iter().map(|_| &arguments), ", "))
            }
            _ => lines.list(operands),
        };
        if let Some((file, line)) = location.source.as_ref().and_then(|source| source.rsplit_once(':')) {
            let _ = write!(attributes, ", metadata={{source_file={} source_line={line}}}", quoted(file));
        }
        let column_major_from = match op {
            Op::Extended(Extended::LinearAlgebra(operation))
                if let LinearAlgebra::Lapack { routine, .. } = **operation =>
            {
                Some(attributes::matrix_rank(routine, function.ty(operands[0])))
            }
            _ => None,
        };
        let type_text = |&result: &Value| match column_major_from {
            Some(rank) => attributes::lapack_type(function.ty(result), rank),
            None => function.ty(result).to_string(),
        };
        let types = joined(results.iter().map(type_text), ", ");
        if results.len() == 1 && !matches!(op, Op::While { .. } | Op::Barrier) {
            lines.names[results[0].index()] = lines.line(types, op.name(), &operand_text, &attributes);
        } else {
            let tuple = lines.line(format!("({types})"), op.name(), &operand_text, &attributes);
            lines.unpack(&tuple, results);
        }
    }
}

/// A function that does what an instruction does, where XLA lacks the operation but can spell it.
fn in_xla_terms(function: &Function, instruction: &Instruction) -> Option<Body> {
    let Op::Cumulative { op, dimension, reverse } = instruction.op else { return function.definition(instruction) };
    let ty = function.ty(instruction.operands[0]);
    let identity = if op == BinaryOp::Add { 0 } else { op.identity(ty.element)? };
    let mut window = vec![WindowDim { sliding: Sliding::UNIT, pad: PadDim::default() }; ty.rank()];
    let size = ty.shape[dimension].max(1);
    window[dimension].sliding.size = size;
    *if reverse { &mut window[dimension].pad.high } else { &mut window[dimension].pad.low } = size as i64 - 1;
    Some(Builder::function("cumulative", std::slice::from_ref(ty), |builder, x| {
        vec![builder.apply(
            Op::ReduceWindow { window, body: op.body(ty.element) },
            &[x[0], builder.scalar_bits(ty.element, identity)],
        )]
    }))
}
