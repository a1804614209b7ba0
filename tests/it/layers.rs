//! No stage of the compiler imports a later one. The stages are the groups of modules in each `lib.rs`.

use std::fs;
use std::path::{Path, PathBuf};

/// A module's source files, but for its tests.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The first name of each path that starts with `crate::`, outside the tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("mod tests {").next().unwrap();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn imports_point_to_earlier_stages() {
    for folder in ["passes/src", "codegen/src"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)) {
        let root = fs::read_to_string(folder.join("lib.rs")).unwrap();
        let modules = |group: &str| -> Vec<String> {
            group.lines().filter_map(|line| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_owned())).collect()
        };
        let stages: Vec<_> = root.replace('\r', "").split("\n\n").map(modules).filter(|m| !m.is_empty()).collect();
        assert!(stages.len() > 5, "{folder:?} lists its stages");
        for (number, stage) in stages.iter().enumerate() {
            let later = stages[number + 1..].concat();
            for file in stage.iter().flat_map(|module| files(&folder.join(module))) {
                let source = fs::read_to_string(&file).unwrap();
                let found = imports(&source).into_iter().find(|&name| later.iter().any(|module| module == name));
                assert_eq!(found, None, "{file:?} imports a later stage");
            }
        }
    }
}

#[test]
fn a_sorted_segment_sum_is_right_in_any_order() {
    const COUNT: usize = 40_001;
    let text = format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
         ENTRY main {{ t = f32[1001,2] parameter(0)  i = s32[{COUNT},1] parameter(1)  u = f32[{COUNT},2] parameter(2)
           ROOT s = f32[1001,2] scatter(t, i, u), update_window_dims={{1}}, inserted_window_dims={{0}},
             scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, indices_are_sorted=true, to_apply=add }}"
    );
    let compiled = crate::program(&text).compile(&hlolift::Options::native()).unwrap();
    assert!(compiled.explain().contains("8 tasks"));
    let (function, updates) = (compiled.load().unwrap(), (0..2 * COUNT).map(|i| (i % 7) as f32).collect::<Vec<_>>());
    let orders: [fn(i32) -> i32; 3] = [|i| i / 39 - 9, |i| i * 31 % 1003 - 1, |i| if i < 5 { i32::MIN } else { 1000 }];
    for order in orders {
        let (indices, mut wanted) = ((0..COUNT as i32).map(order).collect::<Vec<_>>(), vec![1.0f32; 2002]);
        let arguments = [
            hlolift::Array::new(&[1001, 2], &wanted),
            hlolift::Array::new(&[COUNT, 1], &indices),
            hlolift::Array::new(&[COUNT, 2], &updates),
        ];
        for (&index, row) in indices.iter().zip(updates.chunks(2)).filter(|(index, _)| (0..1001).contains(*index)) {
            (0..2).for_each(|column| wanted[2 * index as usize + column] += row[column]);
        }
        let got = function.instance(2).unwrap().run(&arguments.map(Result::unwrap)).unwrap();
        assert_eq!(got[0].to_vec::<f32>().unwrap(), wanted);
    }
}
