//! The arrays that a function in this process updates in place.

use std::ops::Range;

use memmap2::MmapMut;

use crate::jit::allocate;
use crate::keys::{self, Label};
use crate::{Array, Element, Error, Function, Parameter, Result};

/// A function's [state](Parameter::is_state), for [`Instance::step`](crate::Instance::step). It serves every function
/// whose state has the same names and types. Its keys are those of [`Arrays`](crate::Arrays).
pub struct State {
    parameters: Vec<Parameter>,
    places: Vec<Range<usize>>,
    memory: MmapMut,
}

impl Function {
    /// A new state, with the values of [`Options::state`](crate::Options::state) and otherwise zeros.
    pub fn state(&self) -> Result<State> {
        let parameters: Vec<_> = self.signature().parameters.iter().filter(|each| each.is_state).cloned().collect();
        let mut end = 0_usize;
        let place = |parameter: &Parameter| {
            let start = end.next_multiple_of(hlolift_passes::machine::LINE);
            end = start + parameter.ty.bytes();
            start..end
        };
        let places = parameters.iter().map(place).collect();
        let mut state = State { memory: allocate(end, &"the state")?, parameters, places };
        state.copy_initial_values();
        Ok(state)
    }
}

impl State {
    /// Its arrays, in the order of the function's arguments.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Sets it to its initial value.
    pub fn reset(&mut self) {
        self.memory.fill(0);
        self.copy_initial_values();
    }

    fn copy_initial_values(&mut self) {
        for (parameter, place) in self.parameters.iter().zip(&self.places) {
            parameter.initial.iter().for_each(|array| self.memory[place.clone()].copy_from_slice(array.bytes()));
        }
    }

    fn position(&self, key: &str) -> Result<usize> {
        keys::position_of(key, &self.parameters.iter().map(Label::from).collect::<Vec<_>>())
    }

    fn place_of<T: Element>(&self, key: &str) -> Result<Range<usize>> {
        let position = self.position(key)?;
        match &self.parameters[position] {
            parameter if parameter.ty.element == T::TYPE => Ok(self.places[position].clone()),
            parameter => {
                Err(Error::invalid(format!("{parameter} is {}, and has no {} elements", parameter.ty, T::TYPE)))
            }
        }
    }

    /// An array's elements, in row-major order.
    pub fn get<T: Element>(&self, key: &str) -> Result<&[T]> {
        // SAFETY: the place is aligned to a line and holds elements of this type, of which a pred is 0 or 1.
        Ok(unsafe { self.memory[self.place_of::<T>(key)?].align_to() }.1)
    }

    /// As [`get`](Self::get), to change them.
    pub fn get_mut<T: Element>(&mut self, key: &str) -> Result<&mut [T]> {
        let place = self.place_of::<T>(key)?;
        // SAFETY: as in `get`, and any `T` is a valid element.
        Ok(unsafe { self.memory[place].align_to_mut() }.1)
    }

    /// A copy of an array of any type.
    pub fn array(&self, key: &str) -> Result<Array> {
        let position = self.position(key)?;
        let ty = &self.parameters[position].ty;
        Array::from_bytes(ty.element, &ty.shape, self.memory[self.places[position].clone()].to_vec())
    }

    /// Overwrites an array of any type.
    pub fn set(&mut self, key: &str, array: &Array) -> Result<()> {
        let position = self.position(key)?;
        let parameter = &self.parameters[position];
        if parameter.ty != *array.ty() {
            return Err(Error::invalid(format!("{parameter} is {}, but is given {}", parameter.ty, array.ty())));
        }
        self.memory[self.places[position].clone()].copy_from_slice(array.bytes());
        Ok(())
    }

    /// Each array's address, if these parameters are its own.
    pub(crate) fn addresses<'p>(
        &mut self,
        wanted: impl Iterator<Item = &'p Parameter>,
    ) -> Result<impl Iterator<Item = usize>> {
        if !wanted.map(|each| (&each.name, &each.ty)).eq(self.parameters.iter().map(|each| (&each.name, &each.ty))) {
            return Err(Error::invalid("the state's arrays are not those of this function's"));
        }
        let start = self.memory.as_mut_ptr().expose_provenance();
        Ok(self.places.iter().map(move |place| start + place.start))
    }
}
