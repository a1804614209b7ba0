//! Calls out of the program, which may also stop it.
//!
//! The effects of a function run in the order of its instructions, each exactly once, whether or not anything reads
//! their results. So no pass may remove, repeat, merge or reorder instructions for which [`Op::has_effects`] holds.

use std::sync::Arc;

use super::{ArrayType, Exchange, Op, ShapeError};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipient {
    /// The C function of this name.
    Function(String),
    /// The handler of the Python callback with this index.
    Callback(u64),
    Infeed,
    Outfeed,
    /// The host, on this channel.
    Send(u64),
    Receive(u64),
    /// The transport between devices.
    Devices(Arc<Exchange>),
    /// Nobody: the program stops unless the one operand, a pred, says that a size is within its bound.
    SizeCheck,
    /// Nobody: the program stops, as it has reached a branch for another platform.
    OtherPlatform,
}

impl Recipient {
    /// The target of the custom call that stands for [`Self::OtherPlatform`] in text.
    pub const OTHER_PLATFORM_TARGET: &str = "hlolift_other_platform";

    /// Whether it is outside the program, and not a way for the program to stop itself.
    pub fn is_outside(&self) -> bool {
        !matches!(self, Self::SizeCheck | Self::OtherPlatform)
    }

    /// The HLO operation that it stands for.
    pub(super) fn opcode(&self) -> &'static str {
        match self {
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
            Self::Send(_) => "send",
            Self::Receive(_) => "recv",
            Self::Devices(exchange) => exchange.name(),
            Self::SizeCheck => "set-dimension-size",
            _ => "custom-call",
        }
    }
}

/// A call as its recipient sees it. Expanders may give the instruction other types of the same bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Effect {
    pub recipient: Recipient,
    pub config: Vec<u8>,
    pub operands: Vec<ArrayType>,
    pub results: Vec<ArrayType>,
    /// Pairs of a result and the operand that it starts as. The recipient gets one buffer for both.
    pub aliases: Vec<(usize, usize)>,
}

impl Effect {
    /// One without a configuration or aliases.
    pub fn new(recipient: Recipient, operands: Vec<ArrayType>, results: Vec<ArrayType>) -> Self {
        Effect { recipient, config: Vec::new(), operands, results, aliases: Vec::new() }
    }

    pub fn aliased_operand(&self, result: usize) -> Option<usize> {
        self.aliases.iter().find(|alias| alias.0 == result).map(|alias| alias.1)
    }

    /// The shape rule, for an instruction that holds its arrays as these types.
    pub(super) fn check(&self, operands: &[&ArrayType], results: &[ArrayType]) -> Result<(), ShapeError> {
        let bytes = |types: &[ArrayType]| types.iter().map(ArrayType::bytes).collect::<Vec<_>>();
        if !self.results.iter().all(ArrayType::is_within_limits) {
            return Err(ShapeError("a result is too large".to_owned()));
        }
        if !operands.iter().map(|ty| ty.bytes()).eq(bytes(&self.operands)) || bytes(results) != bytes(&self.results) {
            return Err(ShapeError("the arrays are not those that the recipient takes".to_owned()));
        }
        for (position, &(result, operand)) in self.aliases.iter().enumerate() {
            let is_alike = self.results.get(result).is_some_and(|ty| self.operands.get(operand) == Some(ty));
            if !is_alike || self.aliases[..position].iter().any(|other| other.0 == result || other.1 == operand) {
                return Err(ShapeError("an alias needs an operand and a result of its own, of one type".to_owned()));
            }
        }
        Ok(())
    }
}

impl From<Effect> for Op {
    fn from(effect: Effect) -> Self {
        Op::Effect { results: effect.results.clone(), effect: Arc::new(effect) }
    }
}

impl Op {
    /// Whether it is an effect, or runs a function that has one. No reducer or comparator has.
    pub fn has_effects(&self) -> bool {
        match self {
            Self::Effect { .. } => true,
            Self::Call(body) | Self::Fusion { body, .. } => body.has_effects(),
            Self::While { condition, body } => condition.has_effects() || body.has_effects(),
            Self::Case(branches) => branches.iter().any(|branch| branch.has_effects()),
            _ => false,
        }
    }
}
