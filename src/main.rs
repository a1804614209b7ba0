//! `aot-compile`.

fn main() -> std::process::ExitCode {
    hlolift::cli::main(std::env::args_os()).into()
}
