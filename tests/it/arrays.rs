//! Array files, and how their arrays find their parameters.

use hlolift::{Arrays, Options, Result};

use crate::{array, program};

fn npy(descriptor: &str, is_fortran: &str, shape: &str, data: &[u8]) -> Result<Arrays> {
    let header = format!("{{'descr': '{descriptor}', 'fortran_order': {is_fortran}, 'shape': ({shape}), }}\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat(),
    )
    .unwrap();
    Arrays::read(&file)
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let common =
        ["2x2xf32=1,-0,inf,1e-45", "bf16=1.5", "0x3xs64=", "2xpred=true,false", "1xc64=(1,2)", "2xf8e4m3fn=448,-1"]
            .map(array);
    for (name, arrays) in [("a.npz", &common[..]), ("a.safetensors", &common), ("a.npy", &[array("3xs4=-8,0,7")])] {
        Arrays::write(folder.path().join(name), arrays).unwrap();
        let types: Vec<_> = arrays.iter().map(|array| array.ty().clone()).collect();
        assert_eq!(Arrays::read(folder.path().join(name)).unwrap().as_results(&types).unwrap(), arrays, "{name}");
    }
}

#[test]
fn byte_order_and_fortran_order_change_nothing() {
    let wanted = array("2x3xs16=1,2,3,4,5,6");
    let read = npy(">i2", "True", "2, 3", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]).unwrap();
    assert_eq!(read.as_results(&[wanted.ty().clone()]).unwrap(), [wanted]);
}

#[test]
fn float8_e5m2_loads_as_ml_dtypes_saves_it() {
    let wanted = array("2xf8e5m2=1,-2");
    let read = npy("<f1", "False", "2,", &[0x3C, 0xC0]).unwrap();
    assert_eq!(read.as_results(&[wanted.ty().clone()]).unwrap(), [wanted]);
    assert!(read.as_results(&[array("2xf8e4m3fn=0").ty().clone()]).is_err());
}

#[test]
fn the_bits_of_a_narrow_float_need_a_view_and_no_cast() {
    for (descriptor, wanted, remedy) in [
        ("<u2", "bf16=0", ".view(ml_dtypes.bfloat16)"),
        ("<i2", "f16=0", ".view(np.float16)"),
        ("<f2", "bf16=0", ".astype(ml_dtypes.bfloat16)"),
    ] {
        let error =
            npy(descriptor, "False", "", &[0; 2]).unwrap().as_results(&[array(wanted).ty().clone()]).unwrap_err();
        assert!(error.to_string().contains(remedy), "{error}");
    }
}

#[test]
fn a_header_that_lies_is_refused() {
    for shape in ["3,", "1099511627776, 3", "4294967296, 4294967296"] {
        assert!(npy("<f4", "False", shape, &[0; 8]).is_err(), "{shape}");
    }
}

#[test]
fn wrong_arguments_are_all_named() {
    let signature = program("a = f32[2] parameter(0)  b = s32[] parameter(1)  c = f32[] parameter(2)")
        .import(&Options::native())
        .unwrap()
        .signature();
    let mut arrays = Arrays::default();
    arrays.insert("a", array("2xf64=0"));
    arrays.insert("arr_2", array("f32=0"));
    arrays.insert("arr_3", array("f32=0"));
    let wanted = "`a` is f64[2], but arr_0 (`a`) is f32[2]; cast it with `.astype(np.float32)`\n\
        error: no array is given for arr_1 (`b`), which is s32[]\n\
        error: `arr_3` is for no parameter of the function\n\
        note: JAX drops an argument that goes unused, and the later ones move up; export with `jax.jit(f, keep_unused=True)`";
    assert_eq!(signature.arrange(&arrays, 0).unwrap_err().to_string(), wanted);
}

#[test]
fn large_arrays_print_their_edges() {
    assert_eq!(array("2x2xf32=1,-2.5,3,4").to_string(), "[[   1 -2.5]\n [   3    4]]");
    assert_eq!(array("2000xs32=7").to_string(), "[7 7 7 ... 7 7 7]");
}
