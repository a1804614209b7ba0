//! What a compiled function takes and gives.

use std::fmt;

use hlolift_frontend::{ElementType, Literal, Module, Op, PadDim, SliceDim};
use hlolift_passes::evaluate::evaluate_op;

use crate::arrays::{Entry, Matched};
use crate::keys::Label;
use crate::weights::{DROPPED, HOISTED, KEEP_EMBEDDED};
use crate::{Array, ArrayType, Arrays, Error, Result, Shards, paths};

/// The arrays of a compiled function, with tuples flattened and without the parameters that weights have bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// In the order of the arguments.
    pub parameters: Vec<Parameter>,
    /// The results' types.
    pub results: Vec<ArrayType>,
    /// For each result that is the size of a bounded dimension of the array before it, that dimension.
    pub result_sizes: Vec<Option<usize>>,
    /// For each result, the exporter's name for it, such as `result.qpos`. One that only has a position has none.
    pub result_names: Vec<Option<String>>,
    /// The positions of the tokens among the program's own arguments, which the function does not take.
    pub token_arguments: Vec<usize>,
    /// The positions of the tokens among the program's own results, which the function does not give.
    pub token_results: Vec<usize>,
    /// How many devices run the function together. With more than one, the types here are those of one device's shards.
    pub devices: usize,
    /// How each argument lies over the devices. Empty for one device.
    pub parameter_shards: Vec<Shards>,
    /// How each result lies over the devices. Empty for one device.
    pub result_shards: Vec<Shards>,
}

/// One argument of a compiled function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its position in the text, which makes its key `arr_N`.
    pub number: usize,
    /// Its name, if that is unique.
    pub name: Option<String>,
    /// Its element type and shape.
    pub ty: ArrayType,
    /// The result that may share its buffer.
    pub alias: Option<usize>,
    /// Whether it is the seed that a program with unseeded random numbers gains.
    pub is_seed: bool,
    /// Set if it is the size of this bounded dimension of the array before it, which is padded to its bounds.
    pub size_of: Option<usize>,
    /// Whether it is no argument of the exported function, but a closed-over array that JAX has made a parameter.
    pub is_hoisted: bool,
    /// Whether a step updates it in place, from its `alias`. That is so for a donated array of a fixed shape whose result
    /// has its type, on one device.
    pub is_state: bool,
    /// What it holds before the first step, unless that is zero.
    pub(crate) initial: Option<Array>,
}

impl<'p> From<&'p Parameter> for Label<'p> {
    fn from(parameter: &'p Parameter) -> Self {
        Label { number: parameter.number, name: parameter.name.as_deref() }
    }
}

impl<'p> From<&'p hlolift_frontend::Parameter> for Label<'p> {
    fn from(parameter: &'p hlolift_frontend::Parameter) -> Self {
        Label { number: parameter.number, name: parameter.name.as_deref() }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.size_of.iter().try_for_each(|dimension| write!(f, "the size of dimension {dimension} of "))?;
        if self.is_seed { f.write_str("the seed") } else { Label::from(self).fmt(f) }
    }
}

/// An array that may be shorter than `ty` along the bounded dimensions, padded to it, and then its sizes along those.
pub(crate) fn padded(entry: &Entry, ty: &ArrayType, bounded: &[usize], taker: &str) -> Result<Vec<Literal>> {
    let mut actual = ty.clone();
    bounded
        .iter()
        .for_each(|&d| actual.shape[d] = entry.shape().get(d).map_or(ty.shape[d], |&size| size.min(ty.shape[d])));
    let mut literals = vec![entry.as_type(&actual, taker)?];
    if actual != *ty {
        let pads = ty
            .shape
            .iter()
            .zip(&actual.shape)
            .map(|(bound, size)| PadDim { high: (bound - size) as i64, ..PadDim::default() });
        literals.push(Literal::new(ArrayType::scalar(ty.element), vec![0; ty.element.bytes()]));
        literals = evaluate_op(&Op::Pad(pads.collect()), &literals)
            .map_err(|_| Error::invalid(format!("{ty} is too large to pad to")))?;
    }
    literals.extend(
        bounded.iter().map(|&d| Literal::from_bits(ArrayType::scalar(ElementType::S32), [actual.shape[d] as u64])),
    );
    Ok(literals)
}

impl Signature {
    /// A call's results without their sizes, and with each bounded array cut to those.
    pub fn trim(&self, results: &[Array]) -> Result<Vec<Array>> {
        if !results.iter().map(Array::ty).eq(&self.results) {
            return Err(Error::invalid("these are not the function's results"));
        }
        let mut trimmed: Vec<Array> = Vec::new();
        for (result, size_of) in results.iter().zip(&self.result_sizes) {
            let (Some(d), Some(array)) = (*size_of, trimmed.last_mut()) else {
                trimmed.push(result.clone());
                continue;
            };
            let mut slices: Vec<_> =
                array.ty().shape.iter().map(|&limit| SliceDim { start: 0, limit, stride: 1 }).collect();
            slices[d].limit = slices[d].limit.min(result.0.bits(0) as usize);
            let cut = evaluate_op(&Op::Slice(slices), std::slice::from_ref(&array.0));
            array.0 = cut.map_err(|_| Error::invalid(format!("{} is too large to cut", array.ty())))?.remove(0);
        }
        Ok(trimmed)
    }

    pub(crate) fn of(module: &Module) -> Self {
        let (mut parameters, spread) = (Vec::new(), module.devices.clone().unwrap_or_default());
        let devices = spread.count.max(1);
        for (parameter, alias) in module.parameters.iter().zip(hlolift_passes::plan::aliases(module)) {
            let is_seed = module.is_seeded && parameters.len() + 1 == module.parameters.len();
            let is_bounded = module.parameters.get(parameters.len() + 1).is_some_and(|next| next.size_of.is_some());
            let is_alike = alias.is_some_and(|result| module.results[result] == parameter.ty);
            parameters.push(Parameter {
                number: parameter.number,
                name: parameter.name.clone(),
                ty: parameter.ty.clone(),
                alias,
                is_seed,
                size_of: parameter.size_of,
                is_hoisted: parameter.is_hoisted,
                is_state: is_alike && !is_bounded && devices == 1,
                initial: parameter.initial.clone().map(Array),
            });
        }
        let has_name = |name: &String| paths::has_name(&paths::result_steps(name));
        let shards = |(placement, shard)| Shards { placement, shard, devices };
        Signature {
            parameter_shards: spread
                .parameters
                .into_iter()
                .zip(parameters.iter().map(|p| p.ty.clone()))
                .map(shards)
                .collect(),
            result_shards: spread.results.into_iter().zip(module.results.clone()).map(shards).collect(),
            parameters,
            results: module.results.clone(),
            result_sizes: module.result_sizes.clone(),
            result_names: module.result_names.iter().map(|name| name.clone().filter(has_name)).collect(),
            token_arguments: module.token_arguments.clone(),
            token_results: module.token_results.clone(),
            devices,
        }
    }

    /// Puts keyed arrays in the order of the arguments, with `seed` last if one is needed. Arrays without a key go to
    /// the parameters that remain, in order. A missing, extra or misshapen array is an error. A bounded array is
    /// padded, and its sizes are added.
    pub fn arrange(&self, arrays: &Arrays, seed: u64) -> Result<Vec<Array>> {
        let keyed = self.parameters.iter().filter(|parameter| !parameter.is_seed && parameter.size_of.is_none());
        let labels: Vec<_> = keyed.map(Label::from).collect();
        let Matched { taken, unused } = arrays.matched(&labels)?;
        let mut taken = taken.into_iter();
        let (mut arguments, mut faults) = (Vec::new(), Vec::new());
        for group in self.parameters.chunk_by(|_, next| next.size_of.is_some()) {
            let (parameter, bounded): (_, Vec<_>) = (&group[0], group.iter().filter_map(|size| size.size_of).collect());
            if parameter.is_seed {
                arguments.push(Array::new(&[], &[seed])?);
                continue;
            }
            match taken.next().flatten() {
                Some(entry) => match padded(entry, &parameter.ty, &bounded, &parameter.to_string()) {
                    Ok(literals) => arguments.append(
                        &mut literals.into_iter().map(|literal| Array(literal).aligned()).collect::<Result<_>>()?,
                    ),
                    Err(error) => faults.push(error.to_string()),
                },
                None => faults.push(format!("no array is given for {parameter}, which is {}", parameter.ty)),
            }
        }
        faults.extend(unused.iter().map(|entry| format!("{entry} is for no parameter of the function")));
        if faults.len() > 20 {
            let more = faults.split_off(20).len();
            faults.push(format!("and {more} more arrays are wrong"));
        }
        if faults.is_empty() {
            return Ok(arguments);
        }
        let mut message = faults.join("\nerror: ");
        let is_past_last = |entry: &Entry| entry.number().is_none_or(|n| labels.iter().all(|label| label.number < n));
        if unused.iter().any(|entry| entry.is_positional() && is_past_last(entry)) {
            message += &format!("\nnote: {DROPPED}");
        }
        if let Some(parameter) = self.parameters.iter().find(|parameter| parameter.is_hoisted) {
            message += &format!("\nnote: {parameter} is {HOISTED}; {KEEP_EMBEDDED}");
        }
        Err(Error::invalid(message))
    }
}
