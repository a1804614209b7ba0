//! One array of a set, as a file gives it, and its check against the type that is wanted.

use std::fmt;
use std::sync::Arc;

use hlolift_frontend::Literal;

use super::{canonical, numpy};
use crate::error::printable;
use crate::keys::number_in;
use crate::{ArrayType, ElementType, Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(super) key: Option<String>,
    /// The file that it came from.
    pub(super) origin: Option<Arc<str>>,
    pub(super) contents: Contents,
}

#[derive(Clone, Debug)]
pub(super) enum Contents {
    Typed(Literal),
    /// NumPy's void, for any type of its width that NumPy lacks. It is held as unsigned integers.
    Void(Literal),
    /// An array of a type that no program has, such as strings. That is a fault only if a parameter takes it.
    Foreign(String),
}

impl Entry {
    /// The N of its key `arr_N`.
    pub fn number(&self) -> Option<usize> {
        number_in(self.key.as_ref()?)
    }

    /// Whether it goes by its position, and not by a name.
    pub fn is_positional(&self) -> bool {
        self.key.is_none() || self.number().is_some()
    }

    pub fn shape(&self) -> &[usize] {
        match &self.contents {
            Contents::Typed(literal) | Contents::Void(literal) => &literal.ty().shape,
            Contents::Foreign(_) => &[],
        }
    }

    /// The array, if it has this type. `taker` is what wants it.
    pub fn as_type(&self, wanted: &ArrayType, taker: &str) -> Result<Literal> {
        let given = match &self.contents {
            Contents::Typed(literal) if literal.ty() == wanted => return Ok(canonical(literal.clone())),
            Contents::Void(literal)
                if numpy::is_void(wanted.element)
                    && literal.ty().shape == wanted.shape
                    && literal.ty().element.bytes() == wanted.element.bytes() =>
            {
                return Ok(canonical(literal.reinterpreted(wanted.clone())));
            }
            Contents::Typed(literal) => literal.ty().to_string(),
            Contents::Void(literal) => {
                format!("void of {} bytes, with the shape {:?}", literal.ty().element.bytes(), self.shape())
            }
            Contents::Foreign(name) => format!("of the type {}", printable(name)),
        };
        let remedy = match &self.contents {
            Contents::Typed(literal) if literal.ty().shape == wanted.shape => {
                remedy(literal.ty().element, wanted.element)
            }
            _ => String::new(),
        };
        Err(Error::invalid(format!("{self} is {given}, but {taker} is {wanted}{remedy}")))
    }
}

/// How Python turns one element type into the other. A narrow float is often saved as integers of its width.
fn remedy(given: ElementType, wanted: ElementType) -> String {
    let (name, is_narrow_float) = (python_name(wanted), wanted.float_format().is_some() && wanted.bytes() <= 2);
    if is_narrow_float && given.is_integer() && given.bytes() == wanted.bytes() {
        format!("; if it holds the floats' bits, save it with `.view({name})`, as a cast would change them")
    } else {
        format!("; cast it with `.astype({name})`")
    }
}

fn python_name(element: ElementType) -> String {
    let (name, bits) = (element.name(), element.bits());
    let module = if numpy::is_void(element) { "ml_dtypes" } else { "np" };
    match element {
        ElementType::Pred => "bool".to_owned(),
        ElementType::Bf16 => "ml_dtypes.bfloat16".to_owned(),
        _ if element.is_signed() => format!("{module}.int{bits}"),
        _ if element.is_unsigned() => format!("{module}.uint{bits}"),
        _ if element.is_complex() => format!("np.complex{bits}"),
        _ if bits <= 8 => format!("ml_dtypes.float{bits}_{}", &name[2..]),
        _ => format!("np.float{bits}"),
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "`{}`", printable(key))?,
            None => f.write_str("an array")?,
        }
        self.origin.iter().try_for_each(|origin| write!(f, " in {origin}"))
    }
}
