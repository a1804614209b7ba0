//! The operations outside the core, with their shape rules. Expanders rewrite each into the core.

use super::shape::{ShapeError, operands};
use super::{ArrayType, Body};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extended {
    Real,
    Imag,
}

impl Extended {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Real => "real",
            Self::Imag => "imag",
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Body> {
        Vec::new()
    }

    pub(super) fn result_types(&self, types: &[&ArrayType]) -> Result<Vec<ArrayType>, ShapeError> {
        let [x] = operands(types)?;
        Ok(vec![x.with_element(x.element.real())])
    }
}
