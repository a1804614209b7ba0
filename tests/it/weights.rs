//! Weights reach the right parameters, or are refused.

use std::path::Path;

use hlolift::{Array, Arrays, Options, Program, Result, ShapeCache};

use crate::{array, program};

/// Returns its scalar parameters, which have these attributes and locations.
fn identity(annotations: &[String]) -> Program {
    let each = |text: &dyn Fn(usize) -> String| (0..annotations.len()).map(text).collect::<Vec<_>>().join(", ");
    let (parameters, values) =
        (each(&|i| format!("%arg{i}: tensor<i32> {}", annotations[i])), each(&|i| format!("%arg{i}")));
    let types = each(&|_| "tensor<i32>".to_owned());
    program(&format!("func.func @main({parameters}) -> ({types}) {{ return {values} : {types} }}"))
}

fn named(names: &[&str]) -> Program {
    identity(&names.iter().map(|name| format!("loc(\"{name}\")")).collect::<Vec<_>>())
}

/// The first key's weight is 1, and so on.
fn with_keys(keys: &[&str]) -> Options {
    let mut options = Options::native();
    keys.iter().zip(1..).for_each(|(&key, value)| options.weights.insert(key, array(&format!("s32={value}"))));
    options
}

/// Each parameter's weight, or 0 if it stays an argument.
fn bound(program: &Program, options: &Options) -> Result<Vec<i32>> {
    let function = program.compile(options)?.load()?;
    let results = function.instance(1)?.run(&vec![array("s32=0"); function.signature().parameters.len()])?;
    results.iter().map(|result| Ok(result.to_vec()?[0])).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn keys_are_spelt_as_in_checkpoints() {
    let flax = named(&["v['params']['Dense_0']['kernel']", "v['params']['Dense_1']['kernel']", "v['layers'][2].w"]);
    for keys in [
        ["params/Dense_1/kernel", "params/Dense_0/kernel", "layers/2/w"],
        ["v.params.Dense_1.kernel", "Dense_0.kernel", "w"],
        ["arr_1", "['Dense_0']['kernel']", "v['layers'][2].w"],
    ] {
        assert_eq!(bound(&flax, &with_keys(&keys)).unwrap(), [2, 1, 3], "{keys:?}");
    }
    assert_refused(bound(&flax, &with_keys(&["kernel", "Dense_1/kernel"])), &["`kernel` fits both", "arr_0", "arr_1"]);
    assert_refused(bound(&flax, &with_keys(&["w", "2.w"])), &["are both for arr_2"]);
    assert_refused(bound(&flax, &with_keys(&["0/kernel"])), &["no weight"]);
}

#[test]
fn a_tail_of_several_paths_starts_where_the_others_do() {
    let torch = named(&["w['layer.conv.weight']", "w['conv.weight']"]);
    assert_eq!(bound(&torch, &with_keys(&["conv.weight", "layer.conv.weight"])).unwrap(), [2, 1]);
    assert_refused(bound(&torch, &with_keys(&["conv.weight"])), &["fits both"]);
    let twins = named(&["online['w']", "target['w']", "online['b']"]);
    assert_refused(bound(&twins, &with_keys(&["w", "b"])), &["fits both"]);
}

#[test]
fn a_bare_number_is_only_an_index_into_an_argument() {
    assert_eq!(bound(&named(&["w[0]", "w[1]"]), &with_keys(&["1"])).unwrap(), [0, 1]);
    assert_refused(bound(&named(&["Arg_0.1", "w[0][1]"]), &with_keys(&["1"])), &["no weight"]);
}

#[test]
fn a_surplus_weight_is_a_fault_if_it_goes_by_position() {
    let program = named(&["x", "a", "b"]);
    assert_refused(bound(&program, &with_keys(&["arr_1", "arr_2", "arr_3"])), &["`arr_3`", "keep_unused"]);
    let mut unkeyed = with_keys(&["x", "a"]);
    (0..2).for_each(|_| unkeyed.weights.push(array("s32=7")));
    assert_refused(bound(&program, &unkeyed), &["keep_unused"]);
    let graph = program.import(&with_keys(&["a", "step"])).unwrap();
    assert_eq!(graph.warnings(), ["`step` is for no parameter, and is left out"]);
}

#[test]
fn a_hoisted_constant_is_not_taken_for_the_first_weight() {
    const SETTING: &str = "jax_embedded_constants_max_bytes";
    let program = identity(&["{jax.const = true}", "loc(\"w\")", "loc(\"x\")"].map(String::from));
    assert_refused(bound(&program, &with_keys(&["arr_0"])), &["`arr_0`", SETTING]);
    assert_eq!(bound(&program, &with_keys(&["arg0", "arr_1"])).unwrap(), [1, 2, 0]);
    assert_eq!(bound(&program, &with_keys(&["arr_0", "arr_1", "arr_2"])).unwrap(), [1, 2, 3]);

    let compiled = program.compile(&with_keys(&["w"])).unwrap();
    assert!(compiled.warnings()[0].contains(SETTING));
    assert!(compiled.explain().contains("hoisted") && compiled.header().contains("hoisted"));
    assert_refused(compiled.signature().arrange(&with_keys(&["x"]).weights, 0), &["arr_0", SETTING]);
}

#[test]
fn a_symbolic_export_keeps_its_names() {
    let program = program(
        r#"func.func public @main(%arg0: tensor<?xf32> loc(unknown)) -> tensor<?xf32> {
          %0 = stablehlo.get_dimension_size %arg0, dim = 0 : (tensor<?xf32>) -> tensor<i32>
          %1 = call @_wrapped_jax_export_main(%0, %arg0) : (tensor<i32>, tensor<?xf32>) -> tensor<?xf32>
          return %1 : tensor<?xf32>
        }
        func.func private @_wrapped_jax_export_main(%arg0: tensor<i32> {jax.global_constant = "n"} loc(unknown),
            %arg1: tensor<?xf32> loc("batch['tokens']")) -> tensor<?xf32> {
          return %arg1 : tensor<?xf32>
        }"#,
    );
    let with_shape = |key: &str| {
        let mut options = Options::native();
        options.shapes.push((key.to_owned(), vec![3]));
        program.import(&options).map(|graph| graph.signature().parameters[0].to_string())
    };
    assert_eq!(with_shape("tokens").unwrap(), "arr_0 (`batch['tokens']`)");
    assert_refused(with_shape("tokns"), &["`tokns`", "batch['tokens']"]);
}

/// A `.safetensors` file of one s32 scalar.
fn write_shard(path: &Path, key: &str, value: i32) {
    let header = format!(r#"{{"{key}":{{"dtype":"I32","shape":[],"data_offsets":[0,4]}}}}"#);
    std::fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &value.to_le_bytes()].concat())
        .unwrap();
}

#[test]
fn a_sharded_checkpoint_is_read_by_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let [index, first, second] = ["index.json", "1.safetensors", "2.safetensors"].map(|name| folder.path().join(name));
    write_shard(&first, "b", 5);
    write_shard(&second, "a", 6);
    let read = |shard_of_a: &str| {
        let text = format!(r#"{{"meta":{{}}, "weight_map": {{"a": "{shard_of_a}", "b": "1.safetensors"}}}}"#);
        std::fs::write(&index, text).unwrap();
        Arrays::read(&index)
    };
    let mut options = Options::native();
    options.weights = read("2.safetensors").unwrap();
    assert_eq!(bound(&named(&["w.a", "w.b"]), &options).unwrap(), [6, 5]);
    assert!(options.weights.files().eq([&index, &first, &second]));
    assert_refused(read("1.safetensors"), &["1.safetensors lacks `a`"]);
    assert_refused(read("3.safetensors"), &["3.safetensors", "index.json"]);
    assert_refused(read("../2.safetensors"), &["no file in its folder"]);
    assert_refused(read("index.json"), &["another index"]);
}

#[test]
fn weights_outlive_their_file() {
    const COUNT: usize = 1 << 19;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights.npy");
    Arrays::write(&path, &[Array::new(&[COUNT], &vec![7; COUNT]).unwrap()]).unwrap();
    let mut options = Options::native();
    options.weights = Arrays::read(&path).unwrap();
    let text = format!(
        "func.func @main(%w: tensor<{COUNT}xi32>, %x: tensor<?xi32>) -> tensor<{COUNT}xi32> {{
           return %w : tensor<{COUNT}xi32>
         }}"
    );
    let cache = ShapeCache::new(program(&text), options, 2);
    std::fs::write(&path, []).unwrap();
    assert!(cache.run(&[array("2xs32=0")]).unwrap()[0].to_vec::<i32>().unwrap() == vec![7; COUNT]);
}
