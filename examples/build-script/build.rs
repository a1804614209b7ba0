fn main() {
    hlolift::build::Build::new("../classify.mlir").compile();
}
