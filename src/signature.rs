//! What a compiled function takes and gives.

use std::fmt;

use hlolift_frontend::{ElementType, Literal, Module, Op, PadDim, SliceDim};
use hlolift_passes::evaluate::evaluate_op;

use crate::arrays::Entry;
use crate::error::printable;
use crate::{Array, ArrayType, Arrays, Error, Result, Shards};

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
}

/// Whether a key stands for the parameter of this number and name.
pub(crate) fn is_key(key: &str, number: usize, name: Option<&str>) -> bool {
    match key.strip_prefix("arr_").and_then(|digits| digits.parse::<usize>().ok()) {
        Some(keyed) => keyed == number,
        None => name == Some(key),
    }
}

/// A parameter's keys, for a message.
pub(crate) fn describe(number: usize, name: Option<&str>) -> String {
    name.map_or(format!("arr_{number}"), |name| format!("arr_{number} (`{}`)", printable(name)))
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.size_of.iter().try_for_each(|dimension| write!(f, "the size of dimension {dimension} of "))?;
        f.write_str(&if self.is_seed { "the seed".to_owned() } else { describe(self.number, self.name.as_deref()) })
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
        let mut parameters = Vec::new();
        for (parameter, alias) in module.parameters.iter().zip(hlolift_passes::plan::aliases(module)) {
            let is_seed = module.is_seeded && parameters.len() + 1 == module.parameters.len();
            parameters.push(Parameter {
                number: parameter.number,
                name: parameter.name.clone(),
                ty: parameter.ty.clone(),
                alias,
                is_seed,
                size_of: parameter.size_of,
            });
        }
        let spread = module.devices.clone().unwrap_or_default();
        let devices = spread.count.max(1);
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
            devices,
        }
    }

    /// Puts keyed arrays in the order of the arguments, with `seed` last if one is needed. Arrays without a key go to
    /// the parameters that remain, in order. A missing, extra or misshapen array is an error. A bounded array is
    /// padded, and its sizes are added.
    pub fn arrange(&self, arrays: &Arrays, seed: u64) -> Result<Vec<Array>> {
        let mut matcher = arrays.matcher();
        let (mut arguments, mut faults) = (Vec::new(), Vec::new());
        for group in self.parameters.chunk_by(|_, next| next.size_of.is_some()) {
            let (parameter, bounded): (_, Vec<_>) = (&group[0], group.iter().filter_map(|size| size.size_of).collect());
            if parameter.is_seed {
                arguments.push(Array::new(&[], &[seed])?);
                continue;
            }
            match matcher.take(parameter.number, parameter.name.as_deref()) {
                Ok(Some(entry)) => match padded(entry, &parameter.ty, &bounded, &parameter.to_string()) {
                    Ok(literals) => arguments.append(
                        &mut literals.into_iter().map(|literal| Array(literal).aligned()).collect::<Result<_>>()?,
                    ),
                    Err(error) => faults.push(error.to_string()),
                },
                Ok(None) => faults.push(format!("no array is given for {parameter}, which is {}", parameter.ty)),
                Err(error) => faults.push(error.to_string()),
            }
        }
        faults.extend(matcher.unused().map(|entry| format!("{entry} is for no parameter of the function")));
        if faults.len() > 20 {
            let more = faults.split_off(20).len();
            faults.push(format!("and {more} more arrays are wrong"));
        }
        if faults.is_empty() { Ok(arguments) } else { Err(Error::invalid(faults.join("\nerror: "))) }
    }
}
