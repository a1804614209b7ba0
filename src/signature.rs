//! What a compiled function takes and gives.

use std::fmt;

use hlolift_frontend::Module;

use crate::error::printable;
use crate::{Array, ArrayType, Arrays, Error, Result};

/// The arrays of a compiled function, with tuples flattened and without the parameters that weights have bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// In the order of the arguments.
    pub parameters: Vec<Parameter>,
    /// The results' types.
    pub results: Vec<ArrayType>,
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
        f.write_str(&if self.is_seed { "the seed".to_owned() } else { describe(self.number, self.name.as_deref()) })
    }
}

impl Signature {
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
            });
        }
        Signature { parameters, results: module.results.clone() }
    }

    /// Puts keyed arrays in the order of the arguments, with `seed` last if one is needed. Arrays without a key go to
    /// the parameters that remain, in order. A missing, extra or misshapen array is an error.
    pub fn arrange(&self, arrays: &Arrays, seed: u64) -> Result<Vec<Array>> {
        let mut matcher = arrays.matcher();
        let (mut arguments, mut faults) = (Vec::new(), Vec::new());
        for parameter in &self.parameters {
            if parameter.is_seed {
                arguments.push(Array::new(&[], &[seed])?);
                continue;
            }
            match matcher.take(parameter.number, parameter.name.as_deref()) {
                Ok(Some(entry)) => match entry.as_type(&parameter.ty, &parameter.to_string()) {
                    Ok(literal) => arguments.push(Array(literal).aligned()?),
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
