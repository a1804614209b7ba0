//! Calls and symbols, which only functions of at most 128 bits have.

use cranelift_codegen::ir::{
    ExtFuncData, ExternalName, FuncRef, GlobalValueData, Inst, InstBuilder, Opcode, UserExternalName, Value, types,
};

use super::{Emitter, Signature, Word};
use crate::code::{FunctionId, Symbol};

const FUNCTIONS: u32 = 0;
const EXTERNALS: u32 = 1;
const CONSTANTS: u32 = 2;

/// What a name in a function's IR stands for.
pub(crate) fn symbol_named(name: &UserExternalName, externals: &[String]) -> Symbol {
    match name.namespace {
        FUNCTIONS => Symbol::Function(FunctionId(name.index)),
        EXTERNALS => Symbol::External(externals[name.index as usize].clone()),
        _ => Symbol::Constants,
    }
}

impl Emitter {
    /// Calls a function of the program. Returns its status, if its signature has one.
    pub fn call(&mut self, function: FunctionId, signature: Signature, arguments: &[Word]) -> Option<Word> {
        let callee = self.import(function, signature);
        let arguments: Vec<Value> = arguments.iter().map(|word| word.0).collect();
        let call = self.cursor().ins().call(callee, &arguments);
        self.status_of(call)
    }

    pub fn call_indirect(&mut self, address: Word, signature: Signature, arguments: &[Word]) -> Option<Word> {
        let signature = self.function.import_signature(signature.to_cranelift(&self.target));
        let arguments: Vec<Value> = arguments.iter().map(|word| word.0).collect();
        let call = self.cursor().ins().call_indirect(signature, address.0, &arguments);
        self.status_of(call)
    }

    /// Calls a C function that the linker, or the JIT's user, supplies.
    pub fn call_external(&mut self, name: &str, signature: Signature, arguments: &[Word]) -> Option<Word> {
        let index = self.externals.iter().position(|known| known == name).unwrap_or_else(|| {
            self.externals.push(name.to_owned());
            self.externals.len() - 1
        });
        let address = self.far_address(EXTERNALS, index as u32);
        self.call_indirect(address, signature, arguments)
    }

    pub fn function_address(&mut self, function: FunctionId) -> Word {
        let callee = self.import(function, Signature { words: 0, status: false });
        let address = self.cursor().ins().func_addr(types::I64, callee);
        self.defined_here(address)
    }

    /// The address of the program's constants, which is aligned to 64 bytes. Each call of this is one load, here.
    pub fn constants_address(&mut self) -> Word {
        self.far_address(CONSTANTS, 0)
    }

    fn name(&mut self, namespace: u32, index: u32) -> ExternalName {
        assert!(!self.is_wide(), "a wide function is a leaf");
        ExternalName::user(self.function.declare_imported_user_function(UserExternalName { namespace, index }))
    }

    fn import(&mut self, function: FunctionId, signature: Signature) -> FuncRef {
        let name = self.name(FUNCTIONS, function.0);
        let signature = self.function.import_signature(signature.to_cranelift(&self.target));
        self.function.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
    }

    /// The address of something that may lie anywhere in memory.
    fn far_address(&mut self, namespace: u32, index: u32) -> Word {
        let name = self.name(namespace, index);
        let symbol = GlobalValueData::Symbol { name, offset: 0.into(), colocated: false, tls: false };
        let symbol = self.function.create_global_value(symbol);
        let address = self.cursor().ins().symbol_value(types::I64, symbol);
        self.defined_here(address)
    }

    pub(super) fn defined_here(&mut self, value: Value) -> Word {
        self.levels[value] = self.depth();
        Word(value)
    }

    fn status_of(&mut self, call: Inst) -> Option<Word> {
        let status = *self.function.dfg.inst_results(call).first()?;
        self.levels[status] = self.depth();
        Some(Word(self.op_to(Opcode::Sextend, types::I64, status)))
    }
}
