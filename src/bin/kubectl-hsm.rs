fn main() -> std::process::ExitCode {
    hsm_secrets_operator::plugin::main()
}
