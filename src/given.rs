//! Matches the keys of the options to the parameters of a text, as soon as those have their names.

use hlolift_frontend::{Dims, Module};

use crate::keys::{self, Label};
use crate::options::Size;
use crate::weights::Weights;
use crate::{Error, Options, Result};

/// What the options and a call's arguments say of the parameters of the text, for one size.
pub(crate) struct Given<'o> {
    pub weights: Weights<'o>,
    /// By number: the size's shape, or else that of the weight or the argument.
    pub shapes: Vec<Option<Dims>>,
    /// The shapes of the size, with their parameters' numbers.
    demanded: Vec<(usize, &'o [usize])>,
    /// Whether the weights and the arguments have those.
    pub suits_size: bool,
    /// Whether each parameter has a weight or an argument.
    pub are_all_given: bool,
}

impl<'o> Given<'o> {
    pub fn new(labels: &[Label], options: &'o Options, size: &Size<'o>, arguments: &[&[usize]]) -> Result<Self> {
        let demanded = size.iter().map(|&(key, shape)| Ok((keys::position_of(key, labels)?, shape)));
        let demanded = demanded.collect::<Result<Vec<_>>>()?;
        let weights = Weights::matched(&options.weights, labels)?;
        let unbound: Vec<_> = labels.iter().copied().filter(|label| weights.get(label.number).is_none()).collect();
        let (mut like, mut arguments) = (options.shapes_like.matched(&unbound)?.taken.into_iter(), arguments.iter());
        let shape = |label: &Label| {
            let array = weights.get(label.number).or_else(|| like.next().flatten());
            array.map(|array| array.shape()).or_else(|| arguments.next().copied()).map(Dims::from)
        };
        let mut shapes: Vec<_> = labels.iter().map(shape).collect();
        let are_all_given = shapes.iter().all(Option::is_some);
        let suits_size =
            demanded.iter().all(|&(number, shape)| shapes[number].as_deref().is_none_or(|own| own == shape));
        demanded.iter().for_each(|&(number, shape)| shapes[number] = Some(shape.into()));
        Ok(Given { weights, shapes, demanded, suits_size, are_all_given })
    }

    /// Refuses a shape for a parameter whose own is fixed, and is another.
    pub fn check_shapes(&self, module: &Module) -> Result<()> {
        let arrays: Vec<_> = module.parameters.iter().filter(|parameter| parameter.size_of.is_none()).collect();
        match self.demanded.iter().find(|&&(number, shape)| arrays[number].ty.shape[..] != *shape) {
            Some(&(number, shape)) => Err(Error::invalid(format!(
                "{} is {}, and cannot have the shape {shape:?}",
                Label::from(arrays[number]),
                arrays[number].ty
            ))),
            None => Ok(()),
        }
    }
}
