//! The header for C99 and C++.

mod structs;

use std::fmt::Write;

use hlolift_runtime::status::{
    self, MISSING_ARRAY, NO_HANDLER, NO_WEIGHTS, OTHER_PLATFORM, SIZE_OUT_OF_BOUNDS, WRONG_WEIGHTS,
};

use super::interface::{Interface, Side};
use super::{parameter_words, sizes, words};
use crate::compiled::Export;
use crate::weights::HOISTED;
use crate::{ArrayType, Compiled, ElementType, Shards, Signature};

/// A type that C lacks is given as its bits, and a complex number as its two parts.
fn c_type(element: ElementType) -> String {
    match element.real() {
        ElementType::F32 => "float".to_owned(),
        ElementType::F64 => "double".to_owned(),
        _ if element.is_signed() && element.is_core() => format!("int{}_t", element.bits()),
        _ => format!("uint{}_t", 8 * element.bytes()),
    }
}

/// A string literal in which nothing can end the literal, start a trigraph or continue the line.
fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

fn describe(header: &mut String, prefix: &str, name: &str, ty: &ArrayType) {
    let _ = writeln!(
        header,
        "\n/* {ty} */\n#define {prefix}_NAME {}\n#define {prefix}_TYPE \"{}\"",
        c_string(name),
        ty.element
    );
    let _ = writeln!(header, "#define {prefix}_RANK {}", ty.rank());
    for (dimension, size) in ty.shape.iter().enumerate() {
        let _ = writeln!(header, "#define {prefix}_DIM{dimension} {size}");
    }
    let _ = writeln!(header, "#define {prefix}_ELEMENTS {}\n#define {prefix}_BYTES {}", ty.count(), ty.bytes());
}

/// The whole array of which a device's is a block, and the index at which each device's starts.
fn describe_whole(prefix: &str, shards: &Shards) -> String {
    let whole = shards.whole();
    let mut text = format!("#define {prefix}_WHOLE_RANK {} /* {whole} over all devices */\n", whole.rank());
    for (dimension, size) in whole.shape.iter().enumerate() {
        let _ = writeln!(text, "#define {prefix}_WHOLE_DIM{dimension} {size}");
    }
    let start =
        |device| format!("{{{}}}", shards.start(device).iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
    let starts = (0..shards.devices).map(start).collect::<Vec<_>>().join(", ");
    text.extend((whole.rank() > 0).then(|| format!("#define {prefix}_STARTS {{{starts}}} /* By device. */\n")));
    text
}

/// What a sharded program needs of its caller.
fn devices(upper: &str, count: usize) -> String {
    let statuses = [
        ("WRONG_DEVICE_COUNT", status::WRONG_DEVICE_COUNT, "The context is for another number of devices."),
        ("OTHER_DEVICE_FAILED", status::OTHER_DEVICE_FAILED, "Another device has failed, or is gone."),
        ("DEVICES_OUT_OF_STEP", status::DEVICES_OUT_OF_STEP, "Exchanges do not match, or all wait for each other."),
        ("TRANSPORT_FAILED", status::TRANSPORT_FAILED, "MPI cannot make an exchange."),
    ];
    let statuses = statuses.map(|(name, value, meaning)| format!("#define HLOLIFT_{name} ({value}) /* {meaning} */\n"));
    format!(
        "{}\n/* The model is one device's function on its own shards, and needs that device's context. */\n#define {upper}_DEVICES {count}\n\n{}",
        statuses.concat(),
        include_str!("devices.h")
    )
}

/// The macros for the arrays of one function, its declaration, and its typed wrapper.
fn function(name: &str, signature: &Signature) -> String {
    let upper = name.to_ascii_uppercase();
    let (mut arrays, mut typed, mut arguments, mut results) =
        (String::new(), String::new(), String::new(), String::new());
    for (position, (parameter, word)) in signature.parameters.iter().zip(parameter_words(signature)).enumerate() {
        let key = Side::Arguments.name(signature, position);
        describe(&mut arrays, &format!("{upper}_ARG{position}"), &key, &parameter.ty);
        arrays.extend(
            signature
                .parameter_shards
                .get(position)
                .map(|shards| describe_whole(&format!("{upper}_ARG{position}"), shards)),
        );
        arrays.extend(
            parameter
                .size_of
                .map(|d| format!("#define {upper}_ARG{position}_SIZE_OF_DIM {d} /* Of the array before it. */\n")),
        );
        if let Some(result) = parameter.alias {
            let _ = writeln!(
                arrays,
                "#define {upper}_ARG{position}_ALIAS {result} /* This result may share its buffer. */"
            );
        }
        let (ty, hoisted) = (&parameter.ty, if parameter.is_hoisted { format!(", {HOISTED}") } else { String::new() });
        let _ = writeln!(typed, "    const {} *in_{word}, /* {ty}{hoisted} */", c_type(ty.element));
        let _ = write!(arguments, "in_{word}, ");
    }
    let mut taken = std::collections::HashSet::new();
    for (position, ty) in signature.results.iter().enumerate() {
        describe(&mut arrays, &format!("{upper}_RESULT{position}"), &Side::Results.name(signature, position), ty);
        arrays.extend(
            signature
                .result_shards
                .get(position)
                .map(|shards| describe_whole(&format!("{upper}_RESULT{position}"), shards)),
        );
        arrays.extend(
            signature.result_sizes[position]
                .map(|d| format!("#define {upper}_RESULT{position}_SIZE_OF_DIM {d} /* Of the array before it. */\n")),
        );
        let steps = signature.result_names[position].as_deref().map(crate::paths::result_steps).unwrap_or_default();
        let mut word = words(&steps.join("_")).to_ascii_lowercase();
        while word.is_empty() || !taken.insert(word.clone()) {
            word = words(&format!("{word} {position}"));
        }
        let _ = writeln!(typed, "    {} *out_{word}, /* {ty} */", c_type(ty.element));
        let _ = write!(results, "out_{word}, ");
    }
    let context = match signature.devices {
        1 => "With a null context it runs on the calling thread.",
        _ => "All devices call it together.",
    };
    format!(
        r#"{arrays}
/* Returns HLOLIFT_OK, or a status. {context} */
int32_t {name}(const void *const *args, void *const *results, void *arena, hlolift_context *context);

/* The same call, with a parameter for each array. */
static inline int32_t {name}_call(
{typed}    void *{name}_arena, hlolift_context *{name}_context) {{
    const void *const {name}_in[] = {{{arguments}NULL}};
    void *const {name}_out[] = {{{results}NULL}};
    return {name}({name}_in, {name}_out, {name}_arena, {name}_context);
}}
"#
    )
}

/// The table of a program's sizes, and the functions that pick from it.
fn picker(Export { name, signatures, symbols, .. }: &Export) -> String {
    let (upper, axes, count) = (name.to_ascii_uppercase(), sizes::axes(signatures), signatures.len());
    let each_axis = |text: &dyn Fn(&str) -> String, separator| {
        axes.iter().map(|axis| text(&axis.word)).collect::<Vec<_>>().join(separator)
    };
    let row = |size: usize| {
        let list = |numbers: Vec<usize>| numbers.iter().map(|number| format!("{number}, ")).collect::<String>();
        format!(
            "    {{{}, {}{{{}0}}, {{{}0}}}},\n",
            symbols[size],
            list(axes.iter().map(|axis| axis.lengths[size]).collect()),
            list(signatures[size].parameters.iter().map(|parameter| parameter.ty.bytes()).collect()),
            list(signatures[size].results.iter().map(ArrayType::bytes).collect()),
        )
    };
    let rows: String = sizes::smallest_first(signatures).into_iter().map(row).collect();
    let (fields, parameters) =
        (each_axis(&|word| format!("    size_t {word};\n"), ""), each_axis(&|word| format!("size_t {word}"), ", "));
    let [exact, at_least] = [("pick", "=="), ("pick_at_least", ">=")].map(|(verb, comparison)| {
        let test = each_axis(&|word| format!("{name}_sizes[i].{word} {comparison} {word}"), " && ");
        format!(
            r#"static inline const {name}_size *{name}_{verb}({parameters}) {{
    for (size_t i = 0; i < {upper}_SIZE_COUNT; i++)
        if ({test}) return &{name}_sizes[i];
    return NULL;
}}"#
        )
    });
    format!(
        r#"
/* One of the sizes that the model is compiled for. All share one arena. */
typedef struct {name}_size {{
    int32_t (*call)(const void *const *args, void *const *results, void *arena, hlolift_context *context);
{fields}    size_t arg_bytes[{upper}_ARG_COUNT + 1];
    size_t result_bytes[{upper}_RESULT_COUNT + 1];
}} {name}_size;

/* The smallest comes first. */
#define {upper}_SIZE_COUNT {count}
static const {name}_size {name}_sizes[{upper}_SIZE_COUNT] = {{
{rows}}};

/* The size with just these lengths, or NULL. */
{exact}

/* The smallest size with at least these lengths, or NULL. The caller pads the arrays to it. */
{at_least}
"#
    )
}

/// What a program that calls out needs of its caller.
fn calls_out(compiled: &Compiled) -> String {
    let calls: String = compiled.calls_out().iter().map(|call| format!("    {},\n", c_string(call))).collect();
    if calls.is_empty() {
        return String::new();
    }
    let declaration = |target: &String| {
        format!(
            "int32_t {target}(const void *const *args, void *const *results, const char *config, size_t config_bytes);\n"
        )
    };
    let declarations: String = compiled.custom_calls().iter().map(declaration).collect();
    let (name, count, (lowest, highest)) = (compiled.name(), compiled.calls_out.len(), status::OWN.into_inner());
    format!(
        r#"
{}
/* Where the model calls out. */
static const char *const {name}_calls_out[{count}] = {{
{calls}}};
{declarations}
/* Which of those stopped a call that has just returned this status, from its arena. NULL if it was none of them. */
static inline const char *{name}_failed_call(int32_t status, const void *arena) {{
    const unsigned char *bytes = (const unsigned char *)arena;
    uint32_t number = 0;
    if (status == HLOLIFT_OK || (status >= {lowest} && status <= {highest})) return NULL;
    for (int i = 0; i < 4; i++) number |= (uint32_t)bytes[i] << 8 * i;
    return number < {count} ? {name}_calls_out[number] : NULL;
}}
"#,
        include_str!("requests.h")
    )
}

/// The functions of one program's sizes. `owner` is the first program with the same state.
fn program(export: &Export, interface: &Interface, owner: &str) -> String {
    let (upper, Signature { parameters, results, .. }) = (export.name.to_ascii_uppercase(), &export.signatures[0]);
    let mut text =
        format!("\n#define {upper}_ARG_COUNT {}\n#define {upper}_RESULT_COUNT {}\n", parameters.len(), results.len());
    text.extend(export.symbols.iter().zip(export.signatures).map(|(symbol, signature)| function(symbol, signature)));
    text.extend((export.signatures.len() > 1).then(|| picker(export)));
    text + &structs::declarations(export, interface, owner)
}

fn external_weights(compiled: &Compiled) -> String {
    let Some(external) = compiled.program.external else { return String::new() };
    let (name, bytes) = (compiled.name(), size_of_val(&external.header) + compiled.program.constant_bytes());
    format!(
        r#"
#define HLOLIFT_NO_WEIGHTS ({NO_WEIGHTS}) /* The model has not been given its weights. */
#define HLOLIFT_WRONG_WEIGHTS ({WRONG_WEIGHTS}) /* They are not this model's whole file, or are not aligned. */

/* Checks the file of weights, mapped or read, and keeps a pointer to it for all later calls. It must be aligned to
 * 16 bytes, and 64 are faster. Returns HLOLIFT_OK, or HLOLIFT_WRONG_WEIGHTS with nothing changed. */
#define {}_WEIGHTS_BYTES {bytes}
int32_t {name}_set_weights(const void *file, size_t bytes);
"#,
        name.to_ascii_uppercase()
    )
}

pub(crate) fn c_header(compiled: &Compiled) -> String {
    let (name, signatures) = (compiled.name(), compiled.signatures());
    let (upper, arena_bytes) = (name.to_ascii_uppercase(), compiled.program.exported_arena_bytes());
    let (exports, stack_bytes, shared) = (compiled.exports(None), compiled.stack_bytes(), include_str!("shared.h"));
    let programs: String = Interface::of_all(&exports)
        .map(|(export, interface, owner)| program(export, &interface, &owner.name))
        .collect();
    let weights = external_weights(compiled);
    let devices = if signatures[0].devices > 1 { devices(&upper, signatures[0].devices) } else { String::new() };
    let calls_out = calls_out(compiled);
    format!(
        r#"/* Written by hlolift. Arrays are dense and row-major, and need only their element's alignment. */
#ifndef HLOLIFT_{name}_H
#define HLOLIFT_{name}_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{shared}
/* Any other status is that of a handler or a custom call. */
#define HLOLIFT_NO_HANDLER ({NO_HANDLER}) /* The context has no handler for a request. */
#define HLOLIFT_SIZE_OUT_OF_BOUNDS ({SIZE_OUT_OF_BOUNDS}) /* A bounded dimension's size is negative or too large. */
#define HLOLIFT_OTHER_PLATFORM ({OTHER_PLATFORM}) /* The platform index selects a branch for a GPU or a TPU. */
#define HLOLIFT_MISSING_ARRAY ({MISSING_ARRAY}) /* A pointer in a struct is null. Nothing has run. */
{devices}{calls_out}
/* The arena is scratch memory for one call at a time. It may hold garbage. */
#define {upper}_ARENA_BYTES {arena_bytes}
#define {upper}_ARENA_ALIGNMENT 64
extern const size_t {name}_arena_bytes;

/* The stack of a thread that calls the model or runs its tasks. Your own frames and handlers are extra. */
#define {upper}_STACK_BYTES {stack_bytes}

/* 1 if this CPU can run the function, and 0 if a call would crash. */
int32_t {name}_cpu_supported(void);
{weights}{programs}
#ifdef __cplusplus
}}
#endif
#endif
"#
    )
}
