//! The program `tfgraph-serve`.

fn main() -> std::process::ExitCode {
    tfgraph_serve::main()
}
