//! Several programs in one library, weights in a file of their own, and weights that are stored once.

use std::path::Path;
use std::process::Command;

use hlolift::build::Build;
use hlolift::{Array, Arrays, ErrorKind, Graph, Options};

use crate::build_script::{link, rustc};
use crate::{array, output_of, program, test_program};

/// `x @ w` for this many rows.
fn product(rows: usize) -> String {
    format!(
        r#"ENTRY main {{
             x = f32[{rows},128] parameter(0), metadata={{op_name="x"}}
             w = f32[128,128] parameter(1), metadata={{op_name="w"}}
             ROOT y = f32[{rows},128] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
           }}"#
    )
}

/// Column `n` is `n + offset`.
fn matrix(offset: usize) -> Array {
    Array::new(&[128, 128], &(0..128 * 128).map(|i| (i % 128 + offset) as f32).collect::<Vec<_>>()).unwrap()
}

/// Writes the programs `one` and `many`, and the weights `w0.npz` and `w1.npz`.
fn write_inputs(folder: &Path) {
    for (name, rows) in [("one.hlo", 1), ("many.hlo", 20)] {
        std::fs::write(folder.join(name), product(rows)).unwrap();
    }
    for offset in 0..2 {
        let mut zip = zip::ZipWriter::new(std::fs::File::create(folder.join(format!("w{offset}.npz"))).unwrap());
        Arrays::write(folder.join("w.npy"), &[matrix(offset)]).unwrap();
        zip.start_file("w.npy", zip::write::SimpleFileOptions::default()).unwrap();
        std::io::copy(&mut std::fs::File::open(folder.join("w.npy")).unwrap(), &mut zip).unwrap();
        zip.finish().unwrap();
    }
}

#[test]
fn c_hands_two_programs_their_weights_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    write_inputs(folder.path());
    let run = |command: &str, words: &str| output_of(Command::new(command).args(words.split(' ')).current_dir(&folder));
    for (weights, file) in [("w1.npz", "other"), ("w0.npz", "own")] {
        let words =
            format!("one.hlo many.hlo --weights {weights} --external-weights {file} -o libboth.a --header both.h");
        run(env!("CARGO_BIN_EXE_aot-compile"), &words);
    }
    let size = folder.path().join("own").metadata().unwrap().len();
    assert!((65536..66000).contains(&size), "the matrix is stored once, not in {size} bytes");
    std::fs::copy(test_program("both.c"), folder.path().join("both.c")).unwrap();
    run("cc", "-Wall -Wextra -Werror both.c libboth.a -pthread -o both");
    assert_eq!(
        run(folder.path().join("both").to_str().unwrap(), "own other"),
        "-1004\n-1005 -1005 -1005 -1005 0\n384 640\n"
    );
}

#[test]
fn a_build_script_makes_a_module_for_each_program() {
    let folder = tempfile::tempdir().unwrap();
    write_inputs(folder.path());
    let (path, mut options) = (|name: &str| folder.path().join(name), Options::native());
    options.external_weights = true;
    let build = Build::new(path("one.hlo")).program(path("many.hlo")).weights(path("w1.npz")).options(options);
    build.out_dir(folder.path()).try_compile().unwrap();
    output_of(rustc(&test_program("both.rs"), folder.path()).arg(link(folder.path())));
    assert_eq!(output_of(&mut Command::new(path("both"))), "Err(Status(-1004)) Err(Status(-1005)) 512 768\n");
}

#[test]
fn a_library_loads_with_external_weights_too() {
    let graph = |rows: usize, name: &str| {
        let mut options = Options::native();
        (options.name, options.external_weights) = (Some(name.to_owned()), true);
        options.weights.insert("w", matrix(0));
        program(&product(rows)).import(&options).unwrap()
    };
    let functions =
        Graph::join("both", [graph(20, "a"), graph(1, "b")]).unwrap().compile().unwrap().load_sizes().unwrap();
    let y = functions[1].instance(1).unwrap().run(&[Array::new(&[1, 128], &[1f32; 128]).unwrap()]).unwrap();
    assert_eq!(y[0].to_vec::<f32>().unwrap()[3], 384.0);

    let refusal = |graphs: [Graph; 2]| Graph::join("both", graphs).err().map(|error| error.kind());
    assert_eq!(refusal([graph(1, "a"), graph(2, "A")]), Some(ErrorKind::Usage));
    assert_eq!(
        refusal([graph(1, "a"), program(&product(1)).import(&Options::native()).unwrap()]),
        Some(ErrorKind::Usage)
    );
}

/// The bytes of constants, and the first elements of the first result, for a table whose entries count up modulo 16.
fn with_table(element: &str, uses: &str) -> (u64, Vec<f32>) {
    let text = format!(
        "table = {element}[1024,256] parameter(0)  i = s32[1] parameter(1)
         found = {element}[1,256] gather(table, i), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
             index_vector_dim=1, slice_sizes={{1,256}}
         row = f32[1,256] convert(found)  {uses}"
    );
    let mut options = Options::native();
    let codes = (0..1024 * 256).map(|i| (i + i / 256) % 16).map(|n| (n - if n < 8 { 0 } else { 16 }).to_string());
    options.weights.push(array(&format!("1024x256x{element}={}", codes.collect::<Vec<_>>().join(","))));
    let compiled = program(&text).compile(&options).unwrap();
    let explained: serde_json::Value = serde_json::from_str(&compiled.explain_json()).unwrap();
    let results = compiled.load().unwrap().instance(1).unwrap().run(&[array("1xs32=6")]).unwrap();
    (explained["constant_bytes"].as_u64().unwrap(), results[0].to_vec().unwrap()[..3].to_vec())
}

#[test]
fn a_tied_embedding_is_stored_once_in_its_own_bits() {
    let tied = "all = f32[1024,256] convert(table)  wide = f32[40,256] broadcast(f32[256] reshape(row)), dimensions={1}
                y = f32[40,1024] dot(wide, all), lhs_contracting_dims={1}, rhs_contracting_dims={1}
                ROOT both = (f32[1,256], f32[40,1024]) tuple(row, y)";
    for (element, uses, bits) in
        [("s4", tied, 4), ("s4", "", 4), ("s8", tied, 4), ("bf16", tied, 16), ("f32", tied, 32)]
    {
        let (bytes, row) = with_table(element, uses);
        assert_eq!(row, [6.0, 7.0, -8.0], "{element}");
        assert!(bytes < 1024 * 256 * bits / 8 * 11 / 10, "{element} takes {bytes} bytes");
    }
}
