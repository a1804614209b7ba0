//! Exports for several platforms.

use hlolift::{ErrorKind, Options, Program, status};

use crate::{array, program};

/// As JAX writes it for a GPU and then a CPU, whose branch has this operation.
fn export(for_cpu: &str) -> Program {
    program(&format!(
        r#"func.func public @main(%p: tensor<i32> {{jax.global_constant = "_platform_index"}}, %x: tensor<2xf32>) -> tensor<2xf32> {{
          %first = stablehlo.constant dense<0> : tensor<i32>
          %second = stablehlo.constant dense<1> : tensor<i32>
          %branch = "stablehlo.case"(%p) ({{ stablehlo.return %first : tensor<i32> }}, {{ stablehlo.return %second : tensor<i32> }})
            : (tensor<i32>) -> tensor<i32>
          %y = "stablehlo.case"(%branch) ({{
            %a = func.call @on_gpu(%x) : (tensor<2xf32>) -> tensor<2xf32>
            stablehlo.return %a : tensor<2xf32>
          }}, {{
            %a = {for_cpu} : (tensor<2xf32>) -> tensor<2xf32>
            stablehlo.return %a : tensor<2xf32>
          }}) : (tensor<i32>) -> tensor<2xf32>
          return %y : tensor<2xf32>
        }}
        func.func private @on_gpu(%x: tensor<2xf32>) -> tensor<2xf32> {{
          %y = stablehlo.custom_call @cu_lgamma_ffi(%x) : (tensor<2xf32>) -> tensor<2xf32>
          return %y : tensor<2xf32>
        }}"#
    ))
}

const NEGATE: &str = r#""stablehlo.negate"(%x)"#;

#[test]
fn a_branch_for_another_platform_is_a_status() {
    let printed = Program::from_text(export(NEGATE).import(&Options::native()).unwrap().to_hlo());
    for program in [export(NEGATE), printed] {
        let function = program.compile(&Options::native()).unwrap().load().unwrap();
        let call = |index| function.instance(1).unwrap().run(&[index, "2xf32=1,2"].map(array));
        assert_eq!(call("s32=1").unwrap(), [array("2xf32=-1,-2")]);
        assert_eq!(call("s32=0").unwrap_err().kind(), ErrorKind::Status(status::OTHER_PLATFORM));
    }
}

#[test]
fn a_bound_index_is_checked_when_compiling() {
    let compile = |index| {
        let mut options = Options::native();
        options.weights.push(array(index));
        export(NEGATE).compile(&options)
    };
    let function = compile("s32=1").unwrap().load().unwrap();
    assert_eq!(function.instance(1).unwrap().run(&[array("2xf32=1,2")]).unwrap(), [array("2xf32=-1,-2")]);
    let error = compile("s32=0").err().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("platform index"), "{error}");
}

#[test]
fn some_branch_must_run_here() {
    let error = export("stablehlo.custom_call @tpu_custom_call(%x)").import(&Options::native()).err().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("for the CPU"), "{error}");
}

#[test]
fn a_branch_that_data_selects_must_be_supported() {
    let text = r#"keep { x = f32[] parameter(0) }
        mine { y = f32[] custom-call(f32[] parameter(0)), custom_call_target="mine" }
        ENTRY m { x = f32[] parameter(0)  y = f32[] conditional(s32[] parameter(1), x, x), branch_computations={keep, mine} }"#;
    let error = program(text).import(&Options::native()).err().unwrap();
    assert!(error.to_string().contains("--extern mine"), "{error}");
}
