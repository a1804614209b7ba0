//! Calls out of compiled code: of a custom call's C function, or of a handler by way of the context.
//!
//! Each fills a request in the launch table. A buffer's description follows for each array, then the request's own
//! address, and then each array's: the last are a C function's `args` and `results`.
//!
//! A call that stops the program leaves its number among the [`CallOut`]s in the arena's first word.

use std::mem::offset_of;
use std::sync::Arc;

use hlolift_frontend::{ArrayType, Comparison, Effect, ElementType, Literal, Recipient};
use hlolift_runtime::{Kind, REQUEST_TAG, RawBuffer, RawRequest, status};

use super::driver::Driver;
use crate::code::FunctionId;
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Signature, Word};
use crate::kernel;

/// A place where the program calls a handler or a function of the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallOut {
    pub effect: Arc<Effect>,
    /// The trail to it through the exporter's source.
    pub source: Option<Arc<str>>,
}

impl CallOut {
    /// Where it is made, for people. Equinox calls back only from a check that has failed, to raise its exception.
    pub fn place(&self) -> Option<String> {
        let trail = hlolift_frontend::trail_text(self.source.as_deref()?);
        let is_check = trail.replace('\\', "/").contains("equinox/_errors.py");
        Some(format!("{}at {trail}", if is_check { "for a failed check " } else { "" }))
    }
}

/// Where the description of the array at this position starts.
fn buffer_offset(position: usize) -> usize {
    size_of::<RawRequest>() + position * size_of::<RawBuffer>()
}

/// The words of the table that an effect with so many operands and results takes.
pub fn table_words(arrays: usize) -> usize {
    buffer_offset(arrays) / 8 + 1 + arrays
}

impl Driver<'_, '_> {
    /// Stops the program unless the recipient answers 0. `arrays` are the operands' addresses, and then the results'.
    pub fn effect(&mut self, call: CallOut, arrays: Vec<Word>) {
        let effect = &*call.effect;
        let address = match &effect.recipient {
            Recipient::SizeCheck => return self.check_size(arrays[0]),
            Recipient::OtherPlatform => {
                let (always, status) = (self.number(1), self.e.word(status::OTHER_PLATFORM.into()));
                return self.e.return_if(always, status);
            }
            Recipient::Function(name) => (Kind::Function, 0, name.as_str()),
            Recipient::Callback(index) => (Kind::Callback, *index, ""),
            Recipient::Infeed => (Kind::Infeed, 0, ""),
            Recipient::Outfeed => (Kind::Outfeed, 0, ""),
            Recipient::Send(channel) => (Kind::Send, *channel, ""),
            Recipient::Receive(channel) => (Kind::Receive, *channel, ""),
            Recipient::Devices(exchange) => {
                let (index, config) = super::devices::request(exchange, self.assembly.devices);
                let status = self.request(effect, (Kind::Devices, index, ""), &config, arrays);
                return self.e.return_if(status, status);
            }
        };
        let status = self.request(effect, address, &effect.config, arrays);
        let calls = &mut self.assembly.functions.calls_out;
        let number = calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            calls.push(call);
            calls.len() - 1
        });
        self.stop_on_failed_call(status, |e| e.word(number as i64));
    }

    /// Returns any status but 0, with the number of the call that gave it.
    pub fn stop_on_failed_call(&mut self, status: Word, number: impl FnOnce(&mut Emitter) -> Word) {
        let has_failed = self.e.begin_if(status, Likelihood::Cold);
        let (number, arena) = (number(&mut self.e), self.e.parameter(2));
        self.e.store_word(ElementType::U32, number, arena.into());
        self.e.end_if(has_failed, &Carried::default());
        self.e.return_if(status, status);
    }

    /// Sends an effect's arrays to the recipient of this kind, index and target, and gives its status.
    pub fn request(
        &mut self,
        effect: &Effect,
        (kind, index, target): (Kind, u64, &str),
        config: &[u8],
        mut arrays: Vec<Word>,
    ) -> Word {
        let (operands, context) = (effect.operands.len(), self.context.expect("a tile has no effects"));
        effect.aliases.iter().for_each(|&(result, operand)| arrays[operand] = arrays[operands + result]);
        for (position, ty) in effect.operands.iter().chain(&effect.results).enumerate() {
            let is_aliased = effect.aliases.iter().any(|alias| alias.1 == position);
            self.describe(position, ty, arrays[position], if is_aliased { 0 } else { ty.bytes() });
        }
        let (config, config_bytes) = (self.c_string(config), self.number(config.len()));
        // The two narrower fields are followed by padding, and every target is little-endian.
        let fields = [
            (offset_of!(RawRequest, kind), self.number(kind as usize)),
            (offset_of!(RawRequest, index), self.e.word(index as i64)),
            (offset_of!(RawRequest, arguments), self.in_table(buffer_offset(0))),
            (offset_of!(RawRequest, argument_count), self.number(operands)),
            (offset_of!(RawRequest, results), self.in_table(buffer_offset(operands))),
            (offset_of!(RawRequest, result_count), self.number(effect.results.len())),
            (offset_of!(RawRequest, config), config),
            (offset_of!(RawRequest, config_bytes), config_bytes),
            (offset_of!(RawRequest, target), self.c_string(target.as_bytes())),
            (offset_of!(RawRequest, context), context),
            (offset_of!(RawRequest, status), self.e.word(status::NO_HANDLER.into())),
        ];
        self.store_fields(0, fields);

        if kind == Kind::Function {
            let list = buffer_offset(arrays.len());
            self.store_fields(list, (0..).step_by(8).zip([self.table].into_iter().chain(arrays)));
            let arguments = [self.in_table(list + 8), self.in_table(list + 8 * (1 + operands)), config, config_bytes];
            self.e
                .call_external(target, Signature { words: 4, status: true }, &arguments)
                .expect("the signature has a status")
        } else {
            let has_context = self.e.begin_if(context, Likelihood::Even);
            let (nothing, request, no_tasks) = (self.empty_kernel(), self.in_table(REQUEST_TAG), self.number(0));
            self.call_parallel(context, nothing, request, no_tasks);
            self.e.end_if(has_context, &Carried::default());
            let field = Address::from(self.table).plus(offset_of!(RawRequest, status) as i64);
            self.e.load_word(ElementType::S32, field, Access::Ordered)
        }
    }

    fn check_size(&mut self, fits: Word) {
        let (fits, zero) = (self.e.load_word(ElementType::U8, fits.into(), Access::Ordered), self.number(0));
        let (fails, status) =
            (self.e.compare_words(Comparison::Eq, fits, zero), self.e.word(status::SIZE_OUT_OF_BOUNDS.into()));
        self.e.return_if(fails, status);
    }

    fn describe(&mut self, position: usize, ty: &ArrayType, data: Word, bytes: usize) {
        let sizes = ty.shape.iter().map(|&size| size as u64).chain([0]);
        let shape = Literal::from_bits(ArrayType::new(ElementType::U64, &[ty.rank() + 1]), sizes);
        let fields = [
            (offset_of!(RawBuffer, data), data),
            (offset_of!(RawBuffer, bytes), self.number(bytes)),
            (offset_of!(RawBuffer, element), self.c_string(ty.element.name().as_bytes())),
            (offset_of!(RawBuffer, rank), self.number(ty.rank())),
            (offset_of!(RawBuffer, shape), self.constant_word(&shape)),
        ];
        self.store_fields(buffer_offset(position), fields);
    }

    fn store_fields(&mut self, start: usize, fields: impl IntoIterator<Item = (usize, Word)>) {
        for (offset, word) in fields {
            self.e.store_word(ElementType::U64, word, Address::from(self.table).plus((start + offset) as i64));
        }
    }

    fn number(&mut self, number: usize) -> Word {
        self.e.word(number as i64)
    }

    fn in_table(&mut self, offset: usize) -> Word {
        self.e.add_constant(self.table, offset as i64)
    }

    fn c_string(&mut self, bytes: &[u8]) -> Word {
        self.constant_word(&Literal::new(ArrayType::new(ElementType::U8, &[bytes.len() + 1]), [bytes, &[0]].concat()))
    }

    fn constant_word(&mut self, literal: &Literal) -> Word {
        let address = self.constant_address(literal);
        self.e.address_word(address)
    }

    /// What a context that knows nothing of requests runs for one.
    fn empty_kernel(&mut self) -> FunctionId {
        let id = self.assembly.empty_kernel.unwrap_or_else(|| {
            let function = Emitter::new(self.assembly.target, 0, kernel::SIGNATURE).finish();
            self.assembly.define("nothing", function)
        });
        *self.assembly.empty_kernel.insert(id)
    }
}
