//! The header for C99 and C++.

use std::fmt::Write;

use super::parameter_words;
use crate::{ArrayType, Compiled, ElementType};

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

pub(crate) fn c_header(compiled: &Compiled) -> String {
    let (name, signature) = (compiled.name(), compiled.signature());
    let upper = name.to_ascii_uppercase();
    let (mut arrays, mut typed, mut arguments, mut results) =
        (String::new(), String::new(), String::new(), String::new());
    for (position, (parameter, word)) in signature.parameters.iter().zip(parameter_words(signature)).enumerate() {
        let key = parameter
            .name
            .clone()
            .unwrap_or_else(|| if parameter.is_seed { "seed".to_owned() } else { format!("arr_{}", parameter.number) });
        describe(&mut arrays, &format!("{upper}_ARG{position}"), &key, &parameter.ty);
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
        let _ = writeln!(typed, "    const {} *in_{word}, /* {} */", c_type(parameter.ty.element), parameter.ty);
        let _ = write!(arguments, "in_{word}, ");
    }
    for (position, ty) in signature.results.iter().enumerate() {
        describe(&mut arrays, &format!("{upper}_RESULT{position}"), &format!("arr_{position}"), ty);
        arrays.extend(
            signature.result_sizes[position]
                .map(|d| format!("#define {upper}_RESULT{position}_SIZE_OF_DIM {d} /* Of the array before it. */\n")),
        );
        let _ = writeln!(typed, "    {} *out_{position}, /* {ty} */", c_type(ty.element));
        let _ = write!(results, "out_{position}, ");
    }
    let (arena_bytes, argument_count, result_count) =
        (compiled.program.exported_arena_bytes(), signature.parameters.len(), signature.results.len());
    format!(
        r#"/* Written by hlolift. Arrays are dense and row-major, and need only their element's alignment. */
#ifndef HLOLIFT_{name}_H
#define HLOLIFT_{name}_H

#include <stddef.h>
#include <stdint.h>

/* The arena is scratch memory for one call at a time. It may hold garbage. */
#define {upper}_ARENA_BYTES {arena_bytes}
#define {upper}_ARENA_ALIGNMENT 64

#define {upper}_ARG_COUNT {argument_count}
#define {upper}_RESULT_COUNT {result_count}
{arrays}
#ifdef __cplusplus
extern "C" {{
#endif

#ifndef HLOLIFT_CONTEXT_DECLARED
#define HLOLIFT_CONTEXT_DECLARED
#define HLOLIFT_OK 0

/* A pool of threads, in the runtime. 0 threads means one for each core. */
typedef struct hlolift_context hlolift_context;
hlolift_context *hlolift_context_new(uint32_t threads);
void hlolift_context_free(hlolift_context *context);
#endif

/* Returns HLOLIFT_OK, or a status. With a null context it runs on the calling thread. */
int32_t {name}(const void *const *args, void *const *results, void *arena, hlolift_context *context);
extern const size_t {name}_arena_bytes;

/* 1 if this CPU can run the function, and 0 if a call would crash. */
int32_t {name}_cpu_supported(void);

/* The same call, with a parameter for each array. */
static inline int32_t {name}_call(
{typed}    void *{name}_arena, hlolift_context *{name}_context) {{
    const void *const {name}_args[] = {{{arguments}NULL}};
    void *const {name}_results[] = {{{results}NULL}};
    return {name}({name}_args, {name}_results, {name}_arena, {name}_context);
}}

#ifdef __cplusplus
}}
#endif
#endif
"#
    )
}
