fn main() -> std::process::ExitCode {
    hsm_secrets_operator::cli::main()
}
