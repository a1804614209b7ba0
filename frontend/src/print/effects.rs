//! Effects in HLO text. Each takes the token of the one before it, where HLO has one for it.

use super::{Lines, joined, quoted, tuple_type};
use crate::{Effect, Instruction, Recipient, Value};

impl Lines<'_> {
    pub(super) fn effect(&mut self, effect: &Effect, Instruction { operands, results, .. }: &Instruction) {
        let (operand_type, result_type) = (tuple_type(self.function, operands), tuple_type(self.function, results));
        let config = |name: &str| format!(", {name}={}", quoted(&effect.config));
        let on_host = |channel: &u64| format!(", channel_id={channel}, is_host_transfer=true");
        let received = match &effect.recipient {
            Recipient::Function(target) => {
                self.custom_call(effect, target, &config("backend_config"), operands, results)
            }
            Recipient::Callback(index) => {
                let config = format!(", api_version=API_VERSION_TYPED_FFI, backend_config={{index = {index} : ui64}}");
                self.custom_call(effect, "xla_ffi_python_cpu_callback", &config, operands, results)
            }
            Recipient::OtherPlatform => {
                self.custom_call(effect, Recipient::OTHER_PLATFORM_TARGET, "", operands, results)
            }
            Recipient::Devices(exchange) => return self.exchange(exchange, operands, results),
            Recipient::Infeed => {
                let token = self.token();
                let pair = self.line(format!("({result_type}, token[])"), "infeed", &token, &config("infeed_config"));
                self.without_token(&pair, &result_type)
            }
            Recipient::Receive(channel) => {
                let token = self.token();
                let start = self.line(format!("({result_type}, u32[], token[])"), "recv", &token, &on_host(channel));
                let pair = self.line(format!("({result_type}, token[])"), "recv-done", &start, &on_host(channel));
                self.without_token(&pair, &result_type)
            }
            Recipient::Outfeed => {
                let arguments = format!("{}, {}", self.pack(operands), self.token());
                let attributes = format!(", outfeed_shape={operand_type}{}", config("outfeed_config"));
                self.token = Some(self.line("token[]", "outfeed", &arguments, &attributes));
                return;
            }
            Recipient::Send(channel) => {
                let arguments = format!("{}, {}", self.pack(operands), self.token());
                let start =
                    self.line(format!("({operand_type}, u32[], token[])"), "send", &arguments, &on_host(channel));
                self.token = Some(self.line("token[]", "send-done", &start, &on_host(channel)));
                return;
            }
            Recipient::SizeCheck => {
                // A size of 1 or 2 for an array of one element, which nothing reads.
                let [within, past] = ["1", "2"].map(|size| self.line("s32[]", "constant", size, ""));
                let size = self.line("s32[]", "select", &format!("{}, {within}, {past}", self.list(operands)), "");
                let array = self.line("s32[1]", "constant", "{0}", "");
                self.line("s32[<=1]", "set-dimension-size", &format!("{array}, {size}"), ", dimensions={0}");
                return;
            }
        };
        self.unpack(&received, results);
    }

    fn custom_call(
        &mut self,
        effect: &Effect,
        target: &str,
        config: &str,
        operands: &[Value],
        results: &[Value],
    ) -> String {
        let mut attributes =
            format!(", custom_call_target={}, custom_call_has_side_effect=true{config}", quoted(target));
        if !effect.aliases.is_empty() {
            let aliases = effect.aliases.iter().map(|(result, operand)| format!("{{{result}}}: ({operand}, {{}})"));
            attributes += &format!(", output_to_operand_aliasing={{{}}}", joined(aliases, ", "));
        }
        self.line(tuple_type(self.function, results), "custom-call", &self.list(operands), &attributes)
    }

    pub(super) fn token(&mut self) -> String {
        self.token.take().unwrap_or_else(|| self.line("token[]", "after-all", "", ""))
    }

    /// The first of a pair, whose second becomes the next effect's token.
    pub(super) fn without_token(&mut self, pair: &str, ty: &str) -> String {
        self.token = Some(self.line("token[]", "get-tuple-element", pair, ", index=1"));
        self.line(ty, "get-tuple-element", pair, ", index=0")
    }
}
